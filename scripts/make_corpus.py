"""Writes seeded text in English, Arabic, Chinese, code and emoji, as Parquet. Needs pyarrow.

`python3 scripts/make_corpus.py` makes `specs/assets/corpus.parquet`; give a path and a number of
documents for a larger one. Words follow Zipf's law, with real ones at the head and a long tail of
invented ones, so that a tokenizer's cache meets new words throughout, as in real text.
"""

import itertools
import random
import sys
from collections.abc import Callable
from pathlib import Path

import pyarrow
import pyarrow.parquet

ENGLISH = """the of and to a in is that for it as with was on be by at this not are from or have an
they which one you all their there been if more when will would who so no time people way water day
model world work number system river light house question answer city small large early measure
between through because another should under while found given often change result window garden"""
ARABIC = """في من على أن إلى عن مع هذا التي الذي كان ما لا بين كل بعد قبل يوم ماء مدينة كتاب مدرسة
عالم وقت عمل نظام سؤال جواب بيت طريق نور بحر لغة علم صغير كبير جديد يكتب يقرأ يعمل"""
CHINESE = """的一是不了在人有我他这中大来上国个到说们为子和你地出道也时年得就那要下以生会自着去之过家学对可里后
小么心多天而能好都然没日于起还发成事只作当想看文无开手十用主行方又如前所本见经头面公同三已老从动两长水山"""
EMOJI = ["😀", "🎉", "🚀", "👍🏽", "🌍", "❤️", "👩‍🔬", "🇯🇵", "🍵", "✨"]

rng = random.Random(0)


def lexicon(common: list[str], parts: list[str], most: int) -> Callable[[int], list[str]]:
    rare = ["".join(rng.choices(parts, k=rng.randint(2, most))) for _ in range(60_000)]
    words = common + rare
    weights = list(itertools.accumulate(rank**-1.1 for rank in range(2, len(words) + 2)))
    return lambda count: rng.choices(words, cum_weights=weights, k=count)


SYLLABLES = "re con in de pro ter man al ing tion er ly ment ble tra ver sta or en ic ous pla ed"
english = lexicon(ENGLISH.split(), SYLLABLES.split(), 4)
arabic = lexicon(ARABIC.split(), [*"ابتجحدرسشعفقكلمنهوي", "ال", "ات"], 6)
chinese = lexicon(list(CHINESE.replace("\n", "")), list(CHINESE.replace("\n", "")), 3)


def code() -> str:
    name, a, b, c = english(4)
    return (
        f"def {name}_{a}({b}, {c}=None):\n"
        f"    for i in range({rng.randint(2, 9999)}):\n"
        f"        {b}[i] += {rng.random():.3f} * len({c})  # {' '.join(english(4))}\n"
        f"    return {{'{a}': {b}}}\n"
    )


SENTENCES: list[Callable[[], str]] = [
    lambda: " ".join(english(rng.randint(5, 22))).capitalize() + rng.choice(".....?!"),
    lambda: " ".join(arabic(rng.randint(4, 14))) + rng.choice("..،؟"),
    lambda: "".join(chinese(rng.randint(5, 16))) + rng.choice("。。，？"),
    code,
    lambda: " ".join(english(rng.randint(2, 8)) + rng.choices(EMOJI, k=rng.randint(1, 3))),
]


def document() -> str:
    (sentence,) = rng.choices(SENTENCES, weights=[10, 3, 3, 3, 1])
    return " ".join(sentence() for _ in range(1 + int(rng.lognormvariate(0.7, 0.9))))


if __name__ == "__main__":
    default = Path(__file__).parent.parent / "specs/assets/corpus.parquet"
    path, count = (sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else (default, 10_000)
    table = pyarrow.table({"text": [document() for _ in range(count)]})
    pyarrow.parquet.write_table(table, path, compression="zstd", use_dictionary=False)
