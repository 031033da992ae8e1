"""Writes specs/assets/pairs.csv: pairs of sentences, scored by how much of their meaning they share.

A sentence says who, does what, and where, each in one of two wordings. The two of a pair never use
the same wording, so an encoder scores well only if it knows what the words mean.
"""

import csv
from pathlib import Path
from random import Random

OUT = Path(__file__).resolve().parent.parent / "specs/assets/pairs.csv"
PAIRS = 100

WHO = [("A child", "A kid"), ("A doctor", "A physician"), ("A dog", "A hound")]
WHAT = [("is sleeping", "takes a nap"), ("is eating", "has a meal"), ("is running", "sprints")]
WHERE = [("by the sea", "on the beach"), ("in the woods", "among the trees")]
PARTS = [WHO, WHAT, WHERE]


def sentence(meanings: list[tuple[str, str]], wording: int) -> str:
    return " ".join(meaning[wording] for meaning in meanings) + "."


def main() -> None:
    rng = Random(0)
    rows: dict[tuple[str, str], int] = {}
    while len(rows) < PAIRS:
        first = [rng.choice(part) for part in PARTS]
        second = [rng.choice(part) for part in PARTS]
        shared = sum(one == other for one, other in zip(first, second, strict=True))
        rows[sentence(first, 0), sentence(second, 1)] = shared
    with OUT.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["first", "second", "shared"])
        writer.writerows([*pair, shared] for pair, shared in rows.items())


if __name__ == "__main__":
    main()
