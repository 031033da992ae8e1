"""The worker's side of runner's protocol. Standard library only; tensors need NumPy.

    import runner_worker

    def load(cell):                  # untimed
        model = make(cell.files["weights"], threads=cell.threads)
        inputs = cell.tensors()
        return lambda: model(**inputs)   # timed; its result is the output

    runner_worker.serve(load)

It runs on Python 3.7 and later, because old accelerator stacks are tied to old Pythons.
"""

from __future__ import annotations

import array
import functools
import gc
import glob
import itertools
import json
import math
import os
import resource
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

PROTOCOL = 1

# Another worker's turn empties the caches, which costs the next call about a tenth of a
# millisecond. So a turn opens with an untimed call, unless calls are too long to feel that.
_TOO_LONG_FOR_A_LEAD_IN_NS = 10_000_000
# Very short calls are repeated, untimed, for this long.
_LEAD_IN_NS = 100_000
# A result may have a part for each of a million documents, and the first tell what all are.
_PARTS_LOOKED_AT = 100

_T = TypeVar("_T")

# Taken at import, so that a library imported after this one cannot print into the protocol.
_events = sys.stdout
if os.environ.pop("RUNNER_WORKER", None):
    _events = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)


class Unavailable(Exception):
    """A library or device is missing: an optional model is skipped, and any other fails."""


class Refusal(Exception):
    """Its message says all that the user needs, so it gets no traceback."""


def _reads_input(method: Callable[[Cell], _T]) -> Callable[[Cell], _T]:
    """Keeps a method's time out of `load_ms`, which is the time to load the model alone."""

    @functools.wraps(method)
    def counted(cell: Cell) -> _T:
        start = time.perf_counter_ns()
        try:
            return method(cell)
        finally:
            cell._input_ns += time.perf_counter_ns() - start

    return counted


class Cell:
    """What `load` is given, and where it notes what the report should say."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.task: str = request["task"]
        self.threads: int = request["threads"]
        self.seed: int = request["seed"]
        self.options: dict[str, Any] = request["options"]
        self.files: dict[str, str] = request["files"]
        self.input: dict[str, Any] = request["input"]
        self.versions: dict[str, str] = {"python": "{}.{}.{}".format(*sys.version_info)}
        self.notes: list[str] = []
        self.weight_bytes: int | None = None
        self.data: dict[str, Any] = {}
        if self.task == "speech-tokens":
            self.input = {"window": 30, "overlap": 4, "tail": "keep", **self.input}
        self._written_keys = set(self.input)
        # Messages by the name of their doubt. Users' own code raises none.
        self._doubts: dict[str, str] = {}
        self._input_ns = 0
        self._kept_by_worker: set[str] | None = None
        self._first_token: int | None = None
        self._untimed_ns = 0
        self._untimed_cpu_ns = 0
        self._prompt: Any = None
        self._first_seed = self.seed
        self._has_listed_prompts = False
        self._tensors: dict[str, Any] | None = None
        self._pristine: tuple[int, dict[str, Any]] | None = None
        self._take(request.get("data", {}))

    def _take(self, data: dict[str, Any]) -> None:
        self.data, self._pristine = data, None
        if self.task == "generate":
            self.input.update(data)
            self._prompt = data.get("prompt")
            if data.get("prompts"):
                self._turn_to(0)

    def _doubt_cached_words(self, lacking: str) -> None:
        self._doubts["cached-prompts"] = (
            "every call has the same texts, and a tokenizer that remembers words would read too "
            f"fast; give {lacking} that empties its caches, or accept this if it has none"
        )

    @_reads_input
    def tensors(self) -> dict[str, Any]:
        """For `infer`: NumPy arrays by name, refilled before each call with that call's item."""
        if self._tensors is None:
            self._tensors = {}
            self._refill(0)
            if not self._tensors:
                raise Refusal(
                    "nothing says what tensors this worker takes: set `like` on the model or "
                    "`shape` on the input, or pass `describe` to `serve`"
                )
        return self._tensors

    @_reads_input
    def documents(self) -> list[str]:
        """For `tokenize`: the corpus."""
        ends = array.array("Q")
        with open(self.data["ends"], "rb") as file:
            ends.frombytes(file.read())
        with open(self.data["text"], "rb") as file:
            return [file.read(end - file.tell()).decode() for end in ends]

    @_reads_input
    def mel(self) -> Any:
        """For `speech-tokens`: the whole recording's log-mel, a NumPy array of [128, frames]."""
        return _read_tensor(self.data["mel"])

    def prompt(self) -> str:
        """For `generate`: the prompt. `input` has the settings, with their defaults filled in."""
        if self.input["prompt"] is None:
            raise ValueError("this prompt is a chat of several messages: take `cell.messages()`")
        return str(self.input["prompt"])

    def messages(self) -> list[dict[str, str]] | None:
        """For `generate`: the prompt as a chat of `role` and `content`, or None for plain text."""
        if isinstance(self._prompt, list):
            # The caller may add to it, and the next call must not see that.
            return [dict(message) for message in self._prompt]
        return [{"role": "user", "content": self._prompt}] if self.input["chat"] else None

    def each_prompt(self) -> Iterator[None]:
        """For `generate`: makes each prompt of the input the current one, in turn."""
        self._has_listed_prompts = True
        for index in range(len(self.data.get("prompts") or [self._prompt])):
            if self.data.get("prompts"):
                self._turn_to(index)
            yield

    def has_stop(self, text: str) -> bool:
        """For `generate`: whether an answer so far has one of the texts that end it."""
        stops = () if self.input["ignore_eos"] else self.input.get("stop", ())
        return any(stop in text for stop in stops)

    def _turn_to(self, index: int) -> None:
        prompt = self._prompt = self.data["prompts"][index]
        if "first_item" in self.data:
            self.seed = (self._first_seed + self.data["first_item"] + index) % 2**64
        is_chat = isinstance(prompt, list)
        text = prompt if not is_chat else prompt[0]["content"] if len(prompt) == 1 else None
        self.input.update(prompt=text, chat=is_chat)

    def first_token(self) -> None:
        """For `generate`: call it when a call's first token exists. Later calls do nothing."""
        if self._first_token is None:
            self._first_token = time.perf_counter_ns()

    def _refill(self, call: int, row: int = 0) -> None:
        if self._tensors is None:
            return
        index = call % len(self.data["items"])
        if self._pristine is None or self._pristine[0] != index:
            item = self.data["items"][index]["tensors"]
            self._pristine = index, {raw["name"]: _read_tensor(raw) for raw in item}
        for name, fresh in self._pristine[1].items():
            if "count" in self.data["items"][index]:
                fresh = fresh[row, ...]
            held = self._tensors.get(name)
            # In place where possible, so that a worker may keep the arrays themselves.
            if held is not None and (held.shape, held.dtype) == (fresh.shape, fresh.dtype):
                held[...] = fresh
                continue
            self._tensors[name] = fresh.copy()
            if name in (self._kept_by_worker or ()):
                raise ValueError(
                    f"the items differ in the shape of `{name}`, and `load` has kept the first "
                    "one's array: keep the dict from `cell.tensors()`, and look the array up in "
                    "each call"
                )

    def _note_kept_arrays(self) -> None:
        """After `load`, finds the arrays that the worker holds on to, and not through the dict."""
        if self._kept_by_worker is not None:
            return
        tensors = self._tensors or {}
        unshared = {"array": object()}
        self._kept_by_worker = {
            name
            for name in tensors
            if sys.getrefcount(tensors[name]) > sys.getrefcount(unshared["array"])
        }


class Quantized:
    """An integer output that stands for `scale * (values - zero_point)`."""

    def __init__(self, values: Any, scale: float, zero_point: int) -> None:
        self.values = values
        self.quantization = {"scale": float(scale), "zero_point": int(zero_point)}


def refuse_other_options(cell: Cell, *known: str) -> None:
    """An option that is ignored would give one setting's figures under the name of another."""
    for name in cell.options:
        if name not in known:
            taken = f"it takes {', '.join(known)}" if known else "it takes no options"
            raise Refusal(f"this worker does not read options.{name}\nhelp: {taken}")


def shared_start(one: list[int], other: list[int]) -> int:
    """How many tokens two sequences start with alike."""
    pairs = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other))
    return sum(1 for _ in pairs)


def serve(load: Callable[[Cell], Any], describe: Callable[[Cell], Any] | None = None) -> None:
    """Answers the request on stdin, then exits.

    `load` returns the function to time, or an object with `call` and any of the other methods
    of docs/workers.md. `describe` returns `{"inputs": [...], "outputs": [...]}`.
    """
    try:
        request = json.loads(sys.stdin.buffer.readline())
        if request["protocol"] != PROTOCOL:
            raise ValueError(f"protocol {request['protocol']} is not {PROTOCOL}")
        cell = Cell(request)
        if request["action"] == "describe":
            _send("signature", **(describe(cell) if describe else {"inputs": []}))
        else:
            _answer(load, cell, request)
    except Unavailable as missing:
        _send("error", message=_readable(str(missing)), unavailable=True)
        sys.exit(1)
    except Refusal as refusal:
        _send("error", message=_readable(str(refusal)))
        sys.exit(1)
    except Exception:  # noqa: BLE001 - whatever the user's code raised goes to the report
        _send("error", message=_readable(traceback.format_exc().rstrip()))
        sys.exit(1)


class _Model:
    """What `load` returned, with every optional method filled in."""

    def __init__(self, loaded: Any) -> None:
        self.call: Callable[[], Any] = getattr(loaded, "call", loaded)
        if not callable(self.call):
            raise TypeError(f"`load` must return a function or an object with `call`: {loaded!r}")
        # A bare callable may be a model with methods of these names that mean something else.
        self._methods = loaded if hasattr(loaded, "call") else None
        self.reset = self.method("reset") or (lambda: None)

    def method(self, name: str) -> Callable[..., Any] | None:
        found = getattr(self._methods, name, None)
        return found if callable(found) else None

    def close(self) -> None:
        (self.method("close") or (lambda: None))()

    def output(self, result: Any) -> Any:
        """`output` may take the last call's result, or nothing."""
        method = self.method("output")
        _refuse_lazy_parts(result)
        if method is None:
            return result
        import inspect

        if not inspect.signature(method).parameters:
            return method()
        return method(iter(result) if isinstance(result, _Drained) else result)


class _Drained(list):  # type: ignore[type-arg]
    """All that an iterator gave."""


def _force(result: Any) -> tuple[Any, bool]:
    """Does the work that a lazy result has put off. Also returns whether there was any."""
    was_lazy = isinstance(result, Iterator)
    if was_lazy:
        result = _Drained(result)
    was_lazy |= _wait_for_arrays(result)
    was_lazy |= _wait_for_torch()
    return result, was_lazy


def _wait_for_torch() -> bool:
    """Waits for each GPU that PyTorch uses, and returns whether there are any."""
    has_waited = False
    for kind in ("cuda", "xpu"):
        devices: Any = sys.modules.get("torch." + kind)
        if not hasattr(devices, "is_initialized") or not devices.is_initialized():
            continue
        # Waiting for a CUDA device that was never used would take some of its memory.
        is_used = getattr(sys.modules.get("torch._C"), f"_{kind}_hasPrimaryContext", None)
        for index in range(devices.device_count()):
            if is_used is None or is_used(index):
                devices.synchronize(index)
        has_waited = True
    return has_waited


def _wait_for_arrays(result: Any) -> bool:
    """Waits for JAX's arrays, at any depth, and returns whether there were any."""
    if hasattr(result, "block_until_ready"):
        result.block_until_ready()
        return True
    # A list of ids is long, and holds nothing else.
    if isinstance(result, list) and result and isinstance(result[0], (int, float)):
        return False
    has_waited = False
    for index, part in enumerate(_parts(result)):
        if index == _PARTS_LOOKED_AT and not has_waited:
            break
        has_waited |= _wait_for_arrays(part)
    return has_waited


def _parts(result: Any) -> Iterable[Any]:
    if isinstance(result, Mapping):
        return result.values()
    return result if isinstance(result, (list, tuple)) else ()


def _refuse_lazy_parts(result: Any) -> None:
    first_parts = itertools.islice(_parts(result), _PARTS_LOOKED_AT)
    if any(isinstance(part, Iterator) for part in first_parts):
        raise TypeError(
            "the call's result holds iterators, whose work would be done off the clock: "
            "return lists"
        )


def _answer(load: Callable[[Cell], Any], cell: Cell, request: dict[str, Any] | None) -> None:
    """Loads the model once, for this request and any that it is asked to stay for."""
    start = time.perf_counter_ns()
    model = _Model(load(cell))
    load_ms = (time.perf_counter_ns() - start - cell._input_ns) / 1e6
    # A worker that reads `data` for itself would not see that of another request.
    can_refill = cell._tensors is not None
    can_refill |= "first_item" in cell.data and not cell._has_listed_prompts
    while request:
        question = _QUESTIONS.get(request["action"])
        stays = question is not None or can_refill
        if question:
            _send("output", output=question(model, request), stays=stays)
        else:
            _send("output", **_measure(model, cell, request, load_ms), stays=stays)
        is_staying = stays and request.get("stays")
        request = json.loads(sys.stdin.buffer.readline()) if is_staying else None
        if request:
            cell._take(request["data"])
    model.close()


def _measure(model: _Model, cell: Cell, request: dict[str, Any], load_ms: float) -> dict[str, Any]:
    if cell.task == "tokenize" and not model.method("reset"):
        cell._doubt_cached_words("the worker a `reset`")
    versions = {name: str(version) for name, version in cell.versions.items()}
    notices = [{"Doubt": {"name": name, "message": text}} for name, text in cell._doubts.items()]
    _send(
        "loaded",
        versions=versions,
        notes=cell.notes,
        weight_bytes=cell.weight_bytes,
        notices=notices,
    )

    timer = _Timer(model, cell, request)
    if request.get("turns"):
        _take_turns(timer)
    figures = timer.finish()
    figures.update(load_ms=load_ms, peak_rss_bytes=_peak_of_family(), cores=_usable_cores())
    figures.update(threads=_status("self", "Threads") or None)
    own = dict((model.method("metrics") or dict)())
    if own.get("peak_device_bytes") is not None:
        figures["peak_device_bytes"] = int(own["peak_device_bytes"])
    own.pop("peak_device_bytes", None)
    _send("samples", metrics={name: float(value) for name, value in own.items()}, **figures)

    write_output = _OUTPUTS.get(cell.task, _plain_output)
    output = write_output(model, cell, timer.result, request["output_folder"])
    earlier_outputs = timer.earlier_outputs(output)
    if cell.task == "tokenize" and model.method("decode"):
        round_trips = _round_trips(model, cell, output)
        for own in [output, *earlier_outputs]:
            own["round_trips"] = round_trips
    return {"output": output, "earlier_outputs": earlier_outputs, "code": _imported_files()}


def _score(model: _Model, request: dict[str, Any]) -> dict[str, Any]:
    score_next = model.method("score_next") if request.get("given_tokens_only") else None
    score = score_next or model.method("score")
    scores: list[dict[str, Any]] = []
    if score:
        for sequence in [request, *request.get("more", [])]:
            if not score_next:
                model.reset()
            scored = score(sequence["prompt_tokens"], sequence["tokens"])
            path = os.path.join(request["output_folder"], f"logprobs-{len(scores)}")
            scores.append(_write_tensor("logprobs", scored, path))
    return {"logprobs": scores[0] if scores else None, "more": scores[1:]}


def _tokenize(model: _Model, request: dict[str, Any]) -> dict[str, Any]:
    kind = request.get("kind", "literal")
    tokenize = model.method("tokenize") if kind != "chat" else None
    of_prompt = model.method("tokenize_prompt")
    if of_prompt and kind != "literal":
        tokenize = functools.partial(of_prompt, is_chat=kind == "chat")
    tokens = tokenize and [[int(id) for id in tokenize(text)] for text in request["texts"]]
    return {"tokens": tokens}


def _render(model: _Model, request: dict[str, Any]) -> dict[str, Any]:
    render = model.method("render")
    return {"texts": render and [render(chat) for chat in request["chats"]]}


_QUESTIONS = {"score": _score, "tokenize": _tokenize, "render": _render}


class _Answers(list):  # type: ignore[type-arg]
    """The output for each prompt of a corpus."""


def _answer_each(model: _Model, cell: Cell) -> _Answers:
    """One call on a corpus of prompts. Its wait for a first token is the sum of theirs."""
    clock = time.perf_counter_ns
    answers = _Answers()
    waits_ns: list[int] = []
    begun = last_end = clock()
    for _ in cell.each_prompt():
        if answers:
            cpu_start = time.process_time_ns()
            model.reset()
            cell._untimed_cpu_ns += time.process_time_ns() - cpu_start
        cell._first_token = None
        start = clock()
        cell._untimed_ns += start - last_end
        result, _ = _force(model.call())
        last_end = clock()
        if cell._first_token is not None:
            waits_ns.append(cell._first_token - start)
        cpu_start = time.process_time_ns()
        answers.append(_one_generation(model.output(result)))
        cell._untimed_cpu_ns += time.process_time_ns() - cpu_start
    cell._untimed_ns += clock() - last_end
    cell._first_token = begun + sum(waits_ns) if len(waits_ns) == len(answers) else None
    return answers


def _imported_files() -> list[str]:
    """Every module of the user's own, and the first file of each installed package."""
    standard_library = os.path.dirname(os.__file__) + os.sep
    paths = []
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(path, str) or name == __name__:
            continue
        is_installed = "-packages" in path
        is_own = not is_installed and not path.startswith(standard_library)
        if is_own or (is_installed and "." not in name):
            paths.append(_readable(os.path.abspath(path)))
    return paths


def _take_turns(timer: _Timer) -> None:
    while True:
        _send("waiting", done=timer.done(), total_ms=timer.total_ms())
        until = json.loads(sys.stdin.buffer.readline())["until"]
        if until is None:
            return
        timer.take_turn(until)


class _Timer:
    """The timing loop. It makes the warm-up calls at once, and the others when it is told."""

    def __init__(self, model: _Model, cell: Cell, request: dict[str, Any]) -> None:
        self.result: Any = None
        self._model = model
        self._cell = cell
        self._request = request
        self._samples_ms: list[float] = []
        self._first_token_ms: list[float] = []
        self._first_call_ms: float | None = None
        self._new_tokens = 0
        self._cpu_ns = 0
        # A lap is a call with all that surrounds it. `duration_ms` limits the timed laps' sum.
        self._lap_ns: int | None = None
        self._timed_ns = 0
        self._may_be_lazy = True
        self._kept: list[tuple[int, Any]] = []
        gc.collect()
        cell._note_kept_arrays()
        for index in range(request["warmup"]):
            self._call(index)

    def done(self) -> float:
        """The share of the timed calls, or of their duration, that is done."""
        duration_ms = self._request["duration_ms"]
        share: float = len(self._samples_ms) / self._request["timed"]
        if duration_ms is not None and share > 0:
            share = max(share, self._timed_ns / 1e6 / duration_ms if duration_ms else 1.0)
        return min(share, 1.0)

    def total_ms(self) -> float | None:
        if self._request["duration_ms"] is not None:
            return float(self._request["duration_ms"])
        return None if self._lap_ns is None else self._lap_ns * self._request["timed"] / 1e6

    def take_turn(self, until: float) -> None:
        warmup = self._request["warmup"]
        # A spec that asks for no warm-up gets no untimed call at all.
        if warmup and (self._lap_ns or 0) < _TOO_LONG_FOR_A_LEAD_IN_NS:
            # It repeats the call before, so that a timed call never follows one on its own item.
            index = (len(self._samples_ms) or warmup) - 1
            end = time.perf_counter_ns() + _LEAD_IN_NS
            self._call(index)
            while time.perf_counter_ns() < end:
                self._call(index)
        self._time_until(until)

    def finish(self) -> dict[str, Any]:
        """Makes the calls that are left, and returns the figures."""
        self._time_until(1.0)
        return {
            "samples_ms": self._samples_ms,
            "first_call_ms": self._first_call_ms,
            "first_token_ms": self._first_token_ms,
            "cpu_ms": self._cpu_ns / 1e6,
            "work_per_call": self._new_tokens / len(self._samples_ms) or None,
        }

    def earlier_outputs(self, last: Any) -> list[Any]:
        """The outputs of the checked calls. For `infer`, each has one item of its own."""
        if self._cell.task != "infer":
            return [kept for _, kept in self._kept]
        outputs = []
        for index, tensors in self._kept:
            items = list(last["items"])
            items[index % len(items)] = tensors
            outputs.append({"items": items})
        return outputs

    def _time_until(self, until: float) -> None:
        while self.done() < until:
            index = len(self._samples_ms)
            start, end, cpu_ns = self._call(index)
            self._samples_ms.append((end - start) / 1e6)
            self._cpu_ns += cpu_ns
            self._timed_ns += self._lap_ns or 0
            if self._cell._first_token is not None:
                self._first_token_ms.append((self._cell._first_token - start) / 1e6)
            if self._cell.task == "generate":
                output = _generate_output(self._model, self._cell, self.result, "")
                answers = [output, *output.get("others", [])]
                self._new_tokens += sum(len(answer["generated_tokens"]) for answer in answers)
            # The last call's output is sent anyway.
            if index in self._request.get("checked_calls", ()) and self.done() < 1:
                self._keep_output(index)

    def _call(self, index: int) -> tuple[int, int, int]:
        """Returns when the call started and ended, and the CPU time that it took."""
        clock = time.perf_counter_ns
        call = self._model.call
        if self._cell.task == "generate" and self._cell.data.get("prompts"):
            call = functools.partial(_answer_each, self._model, self._cell)
            # The `reset` below is the first prompt's, and may read it.
            self._cell._turn_to(0)
        before = clock()
        # The last result is freed here, so that the next call does not pay for it.
        self.result = None
        self._cell._refill(index)
        self._model.reset()
        self._cell._first_token = None
        self._cell._untimed_ns = 0
        self._cell._untimed_cpu_ns = 0
        may_be_lazy = self._may_be_lazy
        cpu_start = time.process_time_ns()
        start = clock()
        result = call()
        if may_be_lazy:
            result, self._may_be_lazy = _force(result)
        end = clock()
        cpu_ns = time.process_time_ns() - cpu_start - self._cell._untimed_cpu_ns
        self.result = result
        self._lap_ns = end - before
        end -= self._cell._untimed_ns
        if self._first_call_ms is None:
            self._first_call_ms = (end - start) / 1e6
        return start, end, cpu_ns

    def _keep_output(self, index: int) -> None:
        folder = os.path.join(self._request["output_folder"], f"call-{index}")
        os.mkdir(folder)
        kept: Any
        if self._cell.task == "infer":
            kept = _write_item(self._model.output(self.result), os.path.join(folder, "item"))
        else:
            write_output = _OUTPUTS.get(self._cell.task, _plain_output)
            kept = write_output(self._model, self._cell, self.result, folder)
        self._kept.append((index, kept))


def _infer_output(model: _Model, cell: Cell, result: Any, folder: str) -> dict[str, Any]:
    asked = cell.data["items"]
    calls = [(at, row) for at, item in enumerate(asked) for row in range(item.get("count", 1))]
    items = []
    for number, call in enumerate(calls):
        if len(calls) > 1:
            cell._refill(*call)
            model.reset()
            result, _ = _force(model.call())
        items.append(_write_item(model.output(result), os.path.join(folder, str(number))))
    if "count" not in asked[0]:
        return {"items": items}
    for tensor in itertools.chain.from_iterable(items):
        tensor["shape"] = [1, *tensor["shape"]]
    return {"items": items, "counts": [1] * len(items)}


def _write_item(output: Any, stem: str) -> list[dict[str, Any]]:
    return [
        _write_tensor(str(name), value, f"{stem}.{position}")
        for position, (name, value) in enumerate(_named_outputs(output).items())
    ]


def _named_outputs(result: Any) -> Mapping[Any, Any]:
    if result is None:
        return {}
    if isinstance(result, str):
        return {"text": result}
    if isinstance(result, Mapping):
        return result
    is_list = isinstance(result, (list, tuple))
    if is_list and all(isinstance(part, Quantized) or getattr(part, "ndim", 0) for part in result):
        return {f"output_{position}": part for position, part in enumerate(result)}
    return {"output_0": result}


def _read_tensor(raw: dict[str, Any]) -> Any:
    import numpy

    if raw["dtype"] == "bfloat16":
        import ml_dtypes  # noqa: F401 - importing it teaches NumPy the name
    return numpy.fromfile(raw["path"], dtype=raw["dtype"]).reshape(raw["shape"])


def _write_tensor(name: str, value: Any, path: str) -> dict[str, Any]:
    if name == "text" and isinstance(value, str):
        with open(path, "wb") as file:
            length = file.write(_readable(value).encode())
        return {"name": name, "dtype": "uint8", "shape": [length], "path": path}
    if isinstance(value, Quantized):
        return {**_write_tensor(name, value.values, path), "quantization": value.quantization}
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    if not hasattr(value, "__array__") and "numpy" not in sys.modules:
        return {"name": name, **_plain_tensor(value, path)}
    import numpy

    if getattr(value, "mask", None) is not None and numpy.ma.is_masked(value):
        raise Refusal(f"output `{name}` has a mask, which would be lost\nhelp: return `.filled(0)`")
    tensor = numpy.asarray(value)
    if tensor.dtype.kind not in "biuf" and tensor.dtype.name != "bfloat16":
        raise Refusal(
            f"output `{name}` is not numeric: {value!r:.200}\n"
            "help: return real numbers, such as a score for each class"
        )
    tensor.astype(tensor.dtype.newbyteorder("<"), copy=False).tofile(path)
    return {"name": name, "dtype": tensor.dtype.name, "shape": list(tensor.shape), "path": path}


def _plain_tensor(value: Any, path: str) -> dict[str, Any]:
    """A number or nested lists of them, for workers that have no NumPy."""
    shape, values = [], [value]
    while values and isinstance(values[0], (list, tuple)):
        shape.append(len(values[0]))
        if any(len(row) != shape[-1] for row in values):
            raise ValueError("an output's rows differ in length")
        values = [element for row in values for element in row]
    if not all(isinstance(element, (int, float)) for element in values):
        raise TypeError(f"an output is not numeric: {value!r:.200}")
    is_whole = all(isinstance(element, int) for element in values)
    with open(path, "wb") as file:
        array.array("q" if is_whole else "d", values).tofile(file)
    return {"dtype": "int64" if is_whole else "float64", "shape": shape, "path": path}


def _real(number: float) -> float | str:
    """JSON has no NaN or infinity, so they travel as the strings that Python writes for them."""
    return float(number) if math.isfinite(number) else json.dumps(float(number))


def _tokenize_output(model: _Model, cell: Cell, result: Any, folder: str) -> dict[str, Any]:
    paths = {name: os.path.join(folder, name) for name in ("ids", "lengths")}
    lengths = array.array("I")
    with open(paths["ids"], "wb") as file:
        for document in model.output(result):
            ids = array.array("I", _listed(getattr(document, "ids", document)))
            ids.tofile(file)
            lengths.append(len(ids))
    with open(paths["lengths"], "wb") as file:
        lengths.tofile(file)
    return paths


def _round_trips(model: _Model, cell: Cell, paths: dict[str, str]) -> int:
    """How many documents decode back to themselves."""
    decode: Any = model.method("decode")
    ids, lengths = array.array("I"), array.array("I")
    for numbers, name in [(ids, "ids"), (lengths, "lengths")]:
        with open(paths[name], "rb") as file:
            numbers.frombytes(file.read())
    each = zip(cell.documents(), lengths, itertools.accumulate(lengths))
    return sum(1 for text, size, end in each if decode(ids[end - size : end].tolist()) == text)


def _generate_output(model: _Model, cell: Cell, result: Any, folder: str) -> dict[str, Any]:
    if isinstance(result, _Answers):
        return {**result[0], "others": result[1:]}
    return _one_generation(model.output(result))


def _one_generation(given: Any) -> dict[str, Any]:
    if isinstance(given, str):
        given = {"generated_text": given}
    if not isinstance(given, Mapping):
        raise TypeError(f"the output must be a text or a dict, not {given!r:.200}")
    output: dict[str, Any] = {"generated_text": _readable(given.get("generated_text", ""))}
    for name in ("prompt_tokens", "generated_tokens"):
        output[name] = [int(token) for token in _listed(given.get(name, []))]
    for name in ("logprobs", "margins"):
        output[name] = [_real(number) for number in _listed(given.get(name, []))]
    if given.get("penalty"):
        output["penalty"] = given["penalty"]
    if given.get("cut") is not None:
        output["cut"] = bool(given["cut"])
    return output


def _speech_output(model: _Model, cell: Cell, result: Any, folder: str) -> dict[str, Any]:
    tokens = _listed(model.output(result))
    while len(tokens) == 1 and isinstance(tokens[0], (list, tuple)):
        tokens = list(tokens[0])
    return {"tokens": [int(token) for token in tokens]}


def _plain_output(model: _Model, cell: Cell, result: Any, folder: str) -> Any:
    """For a task with no form of its own here, the result is already what the task reads."""
    return model.output(result)


def _listed(values: Any) -> list[Any]:
    return list(values.tolist() if hasattr(values, "tolist") else values)


_OUTPUTS: dict[str, Callable[[_Model, Cell, Any, str], Any]] = {
    "infer": _infer_output,
    "tokenize": _tokenize_output,
    "generate": _generate_output,
    "speech-tokens": _speech_output,
}


def _send(event: str, **fields: Any) -> None:
    _events.write(json.dumps({"event": event, **fields}, allow_nan=False) + "\n")
    _events.flush()


def _readable(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _status(process: str, name: str) -> int:
    lines = _read(f"/proc/{process}/status").splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(name + ":")), 0)


def _peak_of_family() -> int:
    """The peaks of this process, its live descendants, and the largest child that has ended."""
    ended_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    # A child starts out with our own peak, so a figure that is no greater says nothing of it.
    if ended_kib <= _status("self", "VmHWM"):
        ended_kib = 0
    return _peak_bytes("self") + ended_kib * 1024


def _peak_bytes(process: str) -> int:
    lists = glob.glob(f"/proc/{process}/task/*/children")
    children = [child for path in lists for child in _read(path).split()]
    return _status(process, "VmHWM") * 1024 + sum(map(_peak_bytes, children))


def _usable_cores() -> int:
    """Affinity, and the tightest quota of this cgroup and those above it."""
    cores = len(os.sched_getaffinity(0))
    group = next((line[3:] for line in _read("/proc/self/cgroup").split() if line[:3] == "0::"), "")
    parts = group.split("/")
    quotas = [
        _read(f"/sys/fs/cgroup{'/'.join(parts[:depth])}/cpu.max").split()
        for depth in range(1, len(parts) + 1)
    ]
    quotas.append(
        [_read(f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us").strip() for name in ("quota", "period")]
    )
    for quota in quotas:
        if len(quota) == 2 and all(figure.isdigit() for figure in quota):
            cores = min(cores, max(1, int(quota[0]) // int(quota[1])))
    return cores
