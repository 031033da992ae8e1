"""Makes a plain function a model: `python -m runner_function NAME FILE [MODULE]`."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from runner_worker import Cell, Refusal, serve

# A function may have a parameter for any of these.
SETTINGS = ("max_new_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "stop")


def find(name: str, file: str, module_name: str | None = None) -> Callable[..., Any]:
    is_of_file = module_name is None
    if module_name is None:
        sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
        module_name = os.path.basename(file)[: -len(".py")]
        if not os.path.isfile(file):
            raise Refusal(f"{file} is missing\nhelp: its path starts from the spec's folder")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as missing:
        if not (module_name + ".").startswith(f"{missing.name}."):
            raise
        raise Refusal(
            f"there is no module `{module_name}` beside the spec, or in {sys.executable}\n"
            "help: install it, or set `python`"
        ) from missing
    # Python has imported some modules already, and one of those would be measured in its place.
    origin = os.path.realpath(getattr(module, "__file__", None) or "")
    if (is_of_file or os.path.isfile(file)) and origin != os.path.realpath(file):
        raise Refusal(f"`{module_name}` is also the name of another module\nhelp: rename {file}")
    function: Any = module
    for part in name.split("."):
        function = getattr(function, part, None)
    if not callable(function):
        raise Refusal(f"`{module_name}` has no function `{name}`")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise Refusal(f"`{name}` is async\nhelp: give a function that calls it with `asyncio.run`")
    return function  # type: ignore[no-any-return]


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # a compiled function may not say
        return {}


def cache_clear_of(function: Callable[..., Any]) -> Callable[[], None] | None:
    if isinstance(function, functools.partial) and not hasattr(function, "cache_clear"):
        return cache_clear_of(function.func)
    return getattr(function, "cache_clear", None)


class Model:
    def __init__(self, function: Callable[..., Any], cell: Cell) -> None:
        self.cell = cell
        self.parameters = parameters_of(function)
        self.function = functools.partial(function, **cell.files, **cell.options)
        # A remembered answer would be timed in place of the work.
        self.forget = cache_clear_of(function)
        self.call: Callable[[], Any]

    def reset(self) -> None:
        if self.forget:
            self.forget()


class Infer(Model):
    def __init__(self, function: Callable[..., Any], cell: Cell) -> None:
        super().__init__(function, cell)
        tensors = cell.tensors()
        first, *others = tensors
        named = self.parameters.get(first)
        is_named = named is not None and named.kind in (
            named.POSITIONAL_OR_KEYWORD,
            named.KEYWORD_ONLY,
        )
        kinds = [parameter.kind for parameter in self.parameters.values()]
        if others or is_named or kinds == [inspect.Parameter.VAR_KEYWORD]:
            self.call = lambda: self.function(**tensors)
        else:
            self.call = lambda: self.function(tensors[first])


class Tokenize(Model):
    def __init__(self, function: Callable[..., Any], cell: Cell) -> None:
        super().__init__(function, cell)
        if not self.forget:
            cell._doubt_cached_words("the function a `cache_clear`")
        self.documents = cell.documents()
        self.call = lambda: self.function(self.texts)

    def reset(self) -> None:
        super().reset()
        # The function may change its argument.
        self.texts = list(self.documents)

    def output(self, result: Any) -> Any:
        each = list(result)
        if not all(hasattr(ids, "ids") or hasattr(ids, "__len__") for ids in each[:1]):
            raise Refusal(
                "the function gets a list of all texts, and must give a list of ids for each\n"
                "help: wrap one that takes a single text: `[encode(text) for text in texts]`"
            )
        return each


class Generate(Model):
    def __init__(self, function: Callable[..., Any], cell: Cell) -> None:
        super().__init__(function, cell)
        self.settings = {}
        for name in (*SETTINGS, "seed"):
            if name not in self.parameters or name in cell.options:
                continue
            is_written = name in cell._written_keys
            if is_written and isinstance(function, functools.partial) and name in function.keywords:
                raise Refusal(
                    f"the function has `{name}` bound, and the spec sets it too\nhelp: drop one"
                )
            # Its own default may be all that tells it from another model, so ours never replace that.
            if is_written or self.parameters[name].default is inspect.Parameter.empty:
                self.settings[name] = cell.input.get(name)
        self.call = self.answer

    def answer(self) -> Any:
        if "seed" in self.settings:
            self.settings["seed"] = self.cell.seed
        answer = self.function(self.cell.messages() or self.cell.prompt(), **self.settings)
        if not isinstance(answer, Iterator):
            return answer
        pieces = []
        for piece in answer:
            if piece:
                self.cell.first_token()
            pieces.append(piece)
        return "".join(pieces)


class SpeechTokens(Model):
    def __init__(self, function: Callable[..., Any], cell: Cell) -> None:
        super().__init__(function, cell)
        self.whole = cell.mel()
        self.call = lambda: self.function(self.mel)

    def reset(self) -> None:
        super().reset()
        self.mel = self.whole.copy()


MODELS = {"infer": Infer, "tokenize": Tokenize, "generate": Generate, "speech-tokens": SpeechTokens}

if __name__ == "__main__":
    serve(lambda cell: MODELS[cell.task](find(*sys.argv[1:]), cell))
