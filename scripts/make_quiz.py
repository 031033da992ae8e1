"""Writes `specs/assets/quiz.jsonl`: sentences to complete, each with four choices.

The facts below are model-labelled. They are easy enough for a model of 135M parameters to get
most right, and the sums are hard enough for it to get some wrong.
"""

import json
import random
from pathlib import Path

OUT = Path(__file__).resolve().parent.parent / "specs/assets/quiz.jsonl"

CAPITALS = """France:Paris Spain:Madrid Italy:Rome Germany:Berlin Portugal:Lisbon Greece:Athens
Norway:Oslo Sweden:Stockholm Finland:Helsinki Denmark:Copenhagen Poland:Warsaw Austria:Vienna
Hungary:Budapest Ireland:Dublin Belgium:Brussels Russia:Moscow Japan:Tokyo China:Beijing
Thailand:Bangkok Vietnam:Hanoi Iran:Tehran Iraq:Baghdad Egypt:Cairo Kenya:Nairobi Ghana:Accra
Peru:Lima Chile:Santiago Cuba:Havana Canada:Ottawa Australia:Canberra Turkey:Ankara Nepal:Kathmandu
Romania:Bucharest Bulgaria:Sofia Serbia:Belgrade Croatia:Zagreb Latvia:Riga Estonia:Tallinn
Lithuania:Vilnius Morocco:Rabat Senegal:Dakar Uganda:Kampala Ecuador:Quito Uruguay:Montevideo
Venezuela:Caracas Lebanon:Beirut Jordan:Amman Pakistan:Islamabad Nigeria:Abuja Angola:Luanda"""

OPPOSITES = """hot:cold up:down left:right day:night early:late fast:slow rich:poor wet:dry
open:closed full:empty strong:weak thick:thin wide:narrow deep:shallow loud:quiet clean:dirty
true:false first:last buy:sell push:pull win:lose give:take love:hate north:south east:west
inside:outside before:after above:below always:never remember:forget cheap:expensive
safe:dangerous smooth:rough tight:loose ancient:modern import:export maximum:minimum
success:failure friend:enemy question:answer"""

PAST = """go:went eat:ate see:saw take:took give:gave write:wrote speak:spoke drive:drove
swim:swam sing:sang drink:drank begin:began fly:flew grow:grew know:knew throw:threw draw:drew
buy:bought bring:brought think:thought teach:taught catch:caught fight:fought find:found
sleep:slept keep:kept feel:felt leave:left meet:met sit:sat stand:stood run:ran win:won
lose:lost build:built send:sent sell:sold tell:told wear:wore choose:chose"""

ELEMENTS = """hydrogen:H helium:He lithium:Li carbon:C nitrogen:N oxygen:O fluorine:F neon:Ne
sodium:Na magnesium:Mg aluminium:Al silicon:Si phosphorus:P sulfur:S chlorine:Cl argon:Ar
potassium:K calcium:Ca titanium:Ti chromium:Cr iron:Fe cobalt:Co nickel:Ni copper:Cu zinc:Zn
silver:Ag tin:Sn iodine:I gold:Au lead:Pb"""

FACTS = {
    "capitals": ("The capital of {} is", CAPITALS),
    "opposites": ("The opposite of {} is", OPPOSITES),
    "verbs": ("The past tense of {} is", PAST),
    "elements": ("The chemical symbol for {} is", ELEMENTS),
}


def main() -> None:
    rng = random.Random(0)
    rows: list[tuple[str, str, str, list[str]]] = []
    for topic, (sentence, table) in FACTS.items():
        answers = dict(pair.split(":") for pair in table.split())
        for subject, answer in answers.items():
            others = [other for other in answers.values() if other != answer]
            rows.append((topic, sentence.format(subject), answer, rng.sample(others, 3)))
    for topic, sign, top in ("sums", "+", 100), ("products", "x", 20):
        for one, other in rng.sample([(a, b) for a in range(2, top) for b in range(2, top)], 70):
            right = one + other if sign == "+" else one * other
            wrong = [str(right + step) for step in rng.sample([-3, -2, -1, 1, 2, 3], 3)]
            rows.append((topic, f"{one} {sign} {other} =", str(right), wrong))
    rng.shuffle(rows)
    with OUT.open("w") as out:
        for topic, question, answer, wrong in rows:
            choices = rng.sample([answer, *wrong], 4)
            row = {"question": question, "choices": choices, "answer": answer, "topic": topic}
            print(json.dumps(row), file=out)


if __name__ == "__main__":
    main()
