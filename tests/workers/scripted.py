"""A worker that speaks the protocol by hand, and does what its `options` say.

Its timings are invented, so the figures that follow from them are exact.
"""

import array
import json
import os
import signal
import subprocess
import sys
import time
from itertools import chain

request = json.loads(sys.stdin.readline())
options = request["options"]
if "cases" in options:
    options |= options["cases"][int(options["case"])]


def send(event, **fields):
    print(json.dumps({"event": event, **fields}), flush=True)


def append(path, line):
    """Adds a line to a file, and returns how many it had."""
    with open(path, "a+") as file:
        file.seek(0)
        count = len(file.readlines())
        file.write(line + "\n")
    return count


if request["action"] == "describe":
    send("signature", inputs=[])
    sys.exit()

if request["action"] == "score":
    rows = options.get("scores")
    if options.get("scores_given_tokens"):
        values = [row[token] for row, token in zip(rows, request["tokens"], strict=True)]
        scores = {"name": "s", "dtype": "float64", "shape": [len(values)], "values": values}
        send("output", output={"logprobs": scores})
        sys.exit()
    scores = rows and {"name": "s", "dtype": "float64", "shape": [len(rows), len(rows[0])]}
    send("output", output={"logprobs": scores and {**scores, "values": [*chain(*rows)]}})
    sys.exit()

turn = 0
if "log" in options:
    seen = {"request": request, "env": dict(os.environ), "cpus": sorted(os.sched_getaffinity(0))}
    turn = append(options["log"], json.dumps(seen))


def pick(name, default):
    """An option, which `each_<name>` gives anew for each process."""
    each = options.get("each_" + name)
    return each[turn % len(each)] if each else options.get(name, default)


def write_ids(documents):
    """The output of `tokenize`, from a list of ids for each document."""
    columns = {"ids": chain(*documents), "lengths": map(len, documents)}
    paths = {name: os.path.join(request["output_folder"], name) for name in columns}
    for name, numbers in columns.items():
        with open(paths[name], "wb") as file:
            array.array("I", numbers).tofile(file)
    return paths


act = pick("act", "")
if "hang_at" in options and os.path.exists("may-hang"):
    act = "family hang" if append("may-hang", "") == options["hang_at"] else ""
if "family" in act:
    kin = [subprocess.Popen(["sleep", "300"], start_new_session="detached" in act)]
    append("pids", " ".join(str(pid) for pid in [os.getpid(), *(child.pid for child in kin)]))
if "flood" in act:
    for _ in range(20_000):
        sys.stderr.write("x" * 999 + "\n")
if "stderr" in options:
    print(os.path.expandvars(options["stderr"]), file=sys.stderr, flush=True)
if "hog" in act:
    held = bytearray(b"x") * (300 << 20)
if "hang" in act:
    time.sleep(300)
if act.startswith("SIG"):
    os.kill(os.getpid(), getattr(signal, act))
if "line" in options:
    print(options["line"] * options.get("repeat", 1), flush=True)
if "exit" in act:
    sys.exit(7)

ms = pick("ms", 1.0) / request["threads"] ** options.get("scaling", 0)
samples = [float(sample) for sample in pick("samples", [ms] * request["timed"])]
send("loaded", versions=options.get("versions", {}))
send(
    "samples",
    samples_ms=samples,
    load_ms=1,
    cpu_ms=abs(sum(samples)) * options.get("busy", request["threads"]),
    peak_rss_bytes=pick("rss", 1 << 20),
    cores=options.get("cores", 64),
    **options.get("figures", {}),
)
if "ids" in options:
    send("output", output=write_ids(options["ids"]))
elif "silent" not in act:
    values = pick("values", [1.0, 2.0])
    tensor = {"name": "y", "dtype": "float64", "shape": [len(values)], "values": values}
    tensors = [{**tensor, **changes} for changes in options.get("tensors", [{}])]
    send("output", output=pick("output", {"items": [tensors]}))
if "late" in act:
    os.kill(os.getpid(), signal.SIGSEGV)
