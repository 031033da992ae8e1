"""Writes pairs.csv and many_pairs.csv in specs/assets: sentences, scored by the meaning they share.

A sentence says who, does what, and where, each in one of two wordings. The two of a pair never use
the same wording, so an encoder scores well only if it knows what the words mean.
"""

import csv
from pathlib import Path
from random import Random

ASSETS = Path(__file__).resolve().parent.parent / "specs/assets"

WHO = [("A child", "A kid"), ("A doctor", "A physician"), ("A dog", "A hound")]
WHAT = [("is sleeping", "takes a nap"), ("is eating", "has a meal"), ("is running", "sprints")]
WHERE = [("by the sea", "on the beach"), ("in the woods", "among the trees")]
PARTS = [WHO, WHAT, WHERE]
MORE_WHO = [("A cat", "A kitten"), ("A lawyer", "An attorney"), ("A pupil", "A student")]
MORE_WHAT = [("is talking", "speaks"), ("is crying", "weeps"), ("is jumping", "leaps")]
MORE_WHERE = [("in a shop", "at the store"), ("on a road", "in the street")]


def sentence(meanings: list[tuple[str, str]], wording: int) -> str:
    return " ".join(meaning[wording] for meaning in meanings) + "."


def write(name: str, count: int, parts: list[list[tuple[str, str]]]) -> None:
    rng = Random(0)
    rows: dict[tuple[str, str], int] = {}
    while len(rows) < count:
        first = [rng.choice(part) for part in parts]
        second = [rng.choice(part) for part in parts]
        shared = sum(one == other for one, other in zip(first, second, strict=True))
        rows[sentence(first, 0), sentence(second, 1)] = shared
    with (ASSETS / name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["first", "second", "shared"])
        writer.writerows([*pair, shared] for pair, shared in rows.items())


if __name__ == "__main__":
    write("pairs.csv", 100, PARTS)
    write("many_pairs.csv", 1500, [WHO + MORE_WHO, WHAT + MORE_WHAT, WHERE + MORE_WHERE])
