"""A classifier of a table's rows, whose true speed and accuracy are known. Its timings are invented.

It is right on four rows in five. `options.loss` is the share of rows that it loses on top, and
`churn` the share that it loses and wins back elsewhere. A process takes `ms` for a call, give or
take the share `noise`. All draws follow from `seed`. Each process notes in `log` what it was given.
"""

import math
import posix
import sys
import zlib

# The simulations start this thousands of times, and importing `json` would double what that costs.
request = eval(sys.stdin.readline(), {"true": True, "false": False, "null": None})
options = request["options"]
name = str(options["name"])
if "cases" in options:
    options |= options["cases"][int(name)]


def send(event, **fields):
    print(repr({"event": event, **fields}).replace("'", '"'), flush=True)


def draw(*keys):
    """From 0 to 1. A checksum alone is linear, so its draws would not be independent."""
    state = zlib.crc32(repr((options.get("seed"), *keys)).encode())
    for _ in range(2):
        state = (state ^ state >> 15) * 0x9E3779B97F4A7C15 % 2**64
        state ^= state >> 32
    return (state + 0.5) / 2**64


def answer(row):
    churn, own = options.get("churn", 0), draw(name, row)
    is_right = (
        own >= (churn + options.get("loss", 0)) / 0.8 if draw(row) < 0.8 else own < churn / 0.2
    )
    best = (row + (not is_right)) % 2
    scores = [0.9 - row / 1e6 if index == best else 0.1 for index in range(2)]
    return [
        {"name": options.get("output", "y"), "dtype": "float64", "shape": [1, 2], "values": scores}
    ]


if request["action"] == "describe":
    send("signature", inputs=[])
    sys.exit()
if options.get("crashes"):
    sys.exit("no such operator")

rows = [int(item["name"].split()[-1]) - 1 for item in request["data"]["items"]]
is_timed = request["timed"] > 1
with open(f"log-{name}", "a+") as log:
    log.seek(0)
    earlier = sum(line.startswith("timed") for line in log)
    if is_timed and earlier == options.get("interrupts") and posix.access("interrupt", posix.F_OK):
        import signal

        posix.remove("interrupt")
        posix.kill(posix.getppid(), signal.SIGTERM)
        signal.pause()
    print("timed" if is_timed else "scored", *rows, file=log)

radius = math.sqrt(-2 * math.log(draw(name, earlier, "radius")))
normal = radius * math.cos(math.tau * draw(name, earlier, "angle"))
each = options.get("each_ms", [options.get("ms", 10)])
ms = each[min(earlier, len(each) - 1)] * math.exp(options.get("noise", 0) * normal)
send("loaded")
figures = {"load_ms": 1, "cpu_ms": 1, "peak_rss_bytes": options.get("rss", 1 << 20)}
figures["cores"] = 1 if earlier >= options.get("crowded_from", math.inf) else 64
send("samples", samples_ms=[ms] * request["timed"], **figures)
send("output", output={"items": [answer(row) for row in rows]})
