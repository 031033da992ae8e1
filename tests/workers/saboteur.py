"""A small model of each task, into which `options.defect` plants one defect. Timings are invented.

With that option, each timed process adds a byte to a file under `counts/`, and so knows its number.
The value `sound` plants nothing, but its third process interrupts the run if the file `interrupt`
exists.
"""

import math
import posix
import sys

# The tests start this thousands of times, and importing `json` and `os` would double what that
# costs. What it reads and writes is plain enough to be both JSON and Python.
request = eval(sys.stdin.readline(), {"true": True, "false": False, "null": None})
options = request["options"]
defect = options.get("defect", "")
CLASSES = 4


def send(event: str, **fields: object) -> None:
    print(repr({"event": event, **fields}).replace("'", '"'), flush=True)


def tensor(name: str, shape: list[int], values: list) -> dict:
    return {"name": name, "dtype": "float64", "shape": shape, "values": values}


def process_number() -> int:
    """From 0. A pass for quality makes one call, and is none of the timed processes: -1."""
    if request.get("timed", 1) == 1 or not defect:
        return -1
    # The settings tell a model's inputs apart.
    settings = sum(repr(request["input"]).encode())
    with open(f"counts/{options['name']}-{request['threads']}-{settings}", "ab") as file:
        file.write(b".")
        return file.tell() - 1


def interrupt() -> None:
    import signal

    posix.remove("interrupt")
    posix.kill(posix.getppid(), signal.SIGTERM)
    signal.pause()


def is_wrong(is_last: bool) -> bool:
    return (
        defect == "wrong"
        or (defect == "wrong-in-one-process" and process == 1)
        or (defect == "wrong-last-item" and is_last)
    )


def has_nan() -> bool:
    return defect == "nan" or (defect == "nan-in-one-process" and process == 1)


def cut(things: list) -> list:
    if defect == "empty":
        return []
    if defect == "stops-early":
        return things[: len(things) // 2]
    return things


def distribution(best: int) -> list:
    return [0.85 if index == best % CLASSES else 0.05 for index in range(CLASSES)]


def classify(item: dict) -> list[dict]:
    """A picture is named `<class>/<number>.bmp`, and the last one `last.bmp`."""
    truth, _, name = item["name"].rpartition("/")
    best = int(truth[-1]) if truth else sum(name.encode())
    scores = distribution(best + is_wrong(name == "last.bmp"))
    if has_nan():
        scores[-1] = "NaN"
    return [] if defect == "empty" else [tensor("scores", [1, CLASSES], scores)]


def infer() -> dict:
    items = [classify(item) for item in request["data"]["items"]]
    return {"items": cut(items) if defect == "stops-early" else items}


def tokenize() -> dict:
    count = request["data"]["documents"]
    documents = [cut([1, 2, 3, index + is_wrong(index == count - 1)]) for index in range(count)]
    if defect == "skips-documents":
        documents.pop()
    ids = [token for document in documents for token in document]
    columns = {"ids": ids, "lengths": map(len, documents)}
    paths = {name: f"{request['output_folder']}/{name}" for name in columns}
    for name, numbers in columns.items():
        with open(paths[name], "wb") as file:
            file.write(b"".join(number.to_bytes(4, "little") for number in numbers))
    return paths


def answer(index: int, is_last: bool) -> dict:
    """The model counts: it expects each token to be one more than the last."""
    step = 1 + is_wrong(is_last)
    tokens = cut([(index + step * place) % CLASSES for place in range(1, 9)])
    return {
        "prompt_tokens": [index],
        "generated_tokens": tokens,
        "logprobs": ["NaN" if has_nan() else math.log(0.85) for _ in tokens],
        "generated_text": "".join(map(str, tokens)),
    }


def generate() -> dict:
    count = len(request["data"].get("prompts") or [""])
    first, *others = [answer(index, index == count - 1) for index in range(count)]
    return {**first, "others": others}


def score(sequence: dict) -> dict:
    tokens = sequence["tokens"]
    earlier = [sequence["prompt_tokens"][-1], *tokens[:-1]]
    values = [math.log(p) for token in earlier for p in distribution(token + 1 + is_wrong(False))]
    if has_nan():
        values[-1] = "NaN"
    return tensor("logprobs", [len(tokens), CLASSES], values)


def speech_tokens() -> dict:
    count = request["data"]["frames"] // 4
    return {"tokens": cut([index + is_wrong(index == count - 1) for index in range(count)])}


def samples() -> list[float]:
    times = [options.get("ms", 10.0)] * request["timed"]
    if defect == "slow-calls":
        times[len(times) // 2] *= 10
    if defect == "slow" or (defect == "slow-process" and process % 5 == 1):
        return [3 * time for time in times]
    if defect == "stops-early":
        # At the sound model's rate, so that only the amount of work gives it away.
        return [time / 2 for time in times]
    return times


def measure() -> None:
    if defect == "sound" and process == 2 and posix.access("interrupt", posix.F_OK):
        interrupt()
    memory = (3 if defect == "more-memory" else 1) << 20
    send("loaded")
    # With next to no CPU time it counts as waiting, so its speed golden needs no probes.
    figures = {"cpu_ms": 0.01, "peak_rss_bytes": memory, "cores": options.get("cores", 64)}
    send("samples", samples_ms=samples(), load_ms=1, **figures)
    if defect != "missing":
        tasks = {"infer": infer, "tokenize": tokenize, "generate": generate}
        send("output", output=tasks.get(request["task"], speech_tokens)())


process = process_number()
if request["action"] == "describe":
    side = 2 if defect == "smaller-input" else 4
    send("signature", inputs=[{"name": "x", "dtype": "uint8", "shape": [1, side, side, 3]}])
elif request["action"] == "tokenize":
    tokens = [[int(digit) for digit in text if digit.isdigit()] for text in request["texts"]]
    send("output", output={"tokens": tokens})
elif request["action"] == "score":
    more = [score(sequence) for sequence in request.get("more", [])]
    send("output", output={"logprobs": score(request), "more": more})
else:
    measure()
