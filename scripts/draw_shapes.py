"""Draw labelled pictures of shapes, for make_classifier.py to train and test on.

Run on its own, it writes the labels and the sample pictures to specs/assets:

    pip install numpy==2.4.6 pillow==13.0.0
    python scripts/draw_shapes.py [--out DIR]
"""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

ASSETS = Path(__file__).resolve().parent.parent / "specs" / "assets"
LABELS = ("circle", "square", "triangle", "cross", "star", "ring")
SIDE = 224
SAMPLE_SEED = 1000
SAMPLES_PER_LABEL = 4
LABELLED_PER_LABEL = 20
# Least distance in RGB between a shape and its background.
MIN_CONTRAST = 110

Colour = tuple[int, int, int]
Point = tuple[float, float]


@dataclass(frozen=True)
class Shape:
    """A shape to draw. Lengths are fractions of the picture's side."""

    label: str
    centre: Point
    radius: float
    angle: float
    # Of the radius: a ring's hole, a star's notches, or the width of a cross's arms.
    inner: float
    colour: Colour


def corners(shape: Shape) -> list[Point]:
    """Return a polygon's corners as (distance, angle) on the unit disc."""
    if shape.label == "star":
        return [(shape.inner * 0.8 if i % 2 else 1.0, i * math.tau / 10) for i in range(10)]
    if shape.label == "cross":
        half_width = shape.inner / 2
        spread = math.asin(half_width)
        arm = [(1.0, -spread), (1.0, spread), (half_width * math.sqrt(2), math.tau / 8)]
        return [(distance, angle + i * math.tau / 4) for i in range(4) for distance, angle in arm]
    count = {"triangle": 3, "square": 4}[shape.label]
    return [(1.0, i * math.tau / count) for i in range(count)]


def paint(shape: Shape, background: Image.Image) -> Image.Image:
    """Paint the shape onto a square background, with smooth edges, and return it."""
    side = 2 * background.width
    mask = Image.new("L", (side, side))
    pen = ImageDraw.Draw(mask)
    x, y, radius = shape.centre[0] * side, shape.centre[1] * side, shape.radius * side
    if shape.label in ("circle", "ring"):
        pen.circle((x, y), radius, fill=255)
        if shape.label == "ring":
            pen.circle((x, y), radius * shape.inner * 1.15, fill=0)
    else:
        points = [
            (x + radius * d * math.cos(a + shape.angle), y + radius * d * math.sin(a + shape.angle))
            for d, a in corners(shape)
        ]
        pen.polygon(points, fill=255)
    background.paste(shape.colour, mask=mask.reduce(2))
    return background


def random_colour(rng: Random) -> Colour:
    """Return any colour, with pure channels, black and white more likely than the rest."""
    red, green, blue = (min(255, max(0, rng.randint(-25, 280))) for _ in range(3))
    return red, green, blue


def random_picture(rng: Random, label: str, side: int) -> Image.Image:
    """Draw one shape, wholly in view, on a plain or shaded background."""
    while True:
        colour, start, other = (random_colour(rng) for _ in range(3))
        shade = rng.choice((0.0, 0.2, 0.4))
        end = tuple(round(a + shade * (b - a)) for a, b in zip(start, other, strict=True))
        if min(math.dist(colour, start), math.dist(colour, end)) >= MIN_CONTRAST:
            break
    ends = Image.frombytes("RGB", rng.choice(((1, 2), (2, 1))), bytes(start + end))
    radius = rng.uniform(0.2, 0.45)
    shape = Shape(
        label=label,
        centre=(rng.uniform(radius, 1 - radius), rng.uniform(radius, 1 - radius)),
        radius=radius,
        angle=rng.uniform(0, math.tau),
        inner=rng.uniform(0.45, 0.62),
        colour=colour,
    )
    return paint(shape, ends.resize((side, side), Image.Resampling.BILINEAR))


def dataset(seed: int, count: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return NHWC pictures and their indices into LABELS, with the labels taking turns."""
    rng = Random(seed)
    labels = np.arange(count, dtype=np.int64) % len(LABELS)
    pictures = np.empty((count, SIDE, SIDE, 3), np.uint8)
    for i, label in enumerate(labels):
        # Some are enlarged from a smaller size, so that soft edges are familiar too.
        picture = random_picture(rng, LABELS[label], rng.choice((96, 160, SIDE)))
        pictures[i] = np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    return pictures, labels


def write_samples(out: Path) -> None:
    """Write shapes.txt, triangle.png, pictures/<label>-<n>.png and labelled/<label>/<n>.png."""
    (out / "pictures").mkdir(parents=True, exist_ok=True)
    (out / "shapes.txt").write_text("".join(f"{label}\n" for label in LABELS), encoding="utf-8")
    triangle = Shape("triangle", (0.5, 0.58), 0.4, -math.tau / 4, 0.0, (220, 70, 40))
    paint(triangle, Image.new("RGB", (320, 320), (235, 240, 245))).save(out / "triangle.png")
    rng = Random(SAMPLE_SEED)
    for label in LABELS:
        for n in range(1, SAMPLES_PER_LABEL + 1):
            random_picture(rng, label, 160).save(out / "pictures" / f"{label}-{n}.png")
    for label in LABELS:
        folder = out / "labelled" / label
        folder.mkdir(parents=True, exist_ok=True)
        for n in range(1, LABELLED_PER_LABEL + 1):
            random_picture(rng, label, 64).save(folder / f"{n:02}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the labels and the sample pictures.")
    parser.add_argument("--out", type=Path, default=ASSETS, help="default: specs/assets")
    write_samples(parser.parse_args().out)


if __name__ == "__main__":
    main()
