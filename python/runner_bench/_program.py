"""Finds the program, runs it on a spec, and reads what it found. Start at `run`."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from typing import IO, Any

import tomli_w

from ._report import Report

_INVALID = 2
_INTERRUPTED = 130
# The program takes several values of these with commas, and of others by repeating the flag.
_WITH_COMMAS = ("threads", "format")


class RunnerError(RuntimeError):
    """The run gave no report. The message is the program's own."""


class SpecError(RunnerError, ValueError):
    """The spec or a flag is not valid."""


def run(spec: str | os.PathLike[str] | Mapping[str, Any], **flags: Any) -> Report:
    """Runs a spec, given as a file or as a dict of its keys.

    `flags` are those of the command line, as in `verify=True`, `threads=[1, 2]` or
    `set={"run.seed": 1}`. Without `out`, no report is kept on disk.
    """
    if flags.get("out") is None and (flags.get("resume") or flags.get("shard")):
        raise SpecError("`resume` and `shard` keep their work in a folder: pass `out`")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="runner-")))
        if isinstance(spec, Mapping):
            if "golden" in spec and "name" not in spec:
                raise SpecError("a `golden` is stored under the spec's `name`: give one")
            # A spec's paths start from its own folder, and those of a dict from the working one.
            file = tempfile.NamedTemporaryFile(dir=".", prefix=".runner-", suffix=".toml")  # noqa: SIM115
            stack.enter_context(file)
            tomli_w.dump(_plain({"name": "runner", **spec}), file)
            file.flush()
            spec = os.path.basename(file.name)
        keeps_reports = flags.get("out") is not None
        if not keeps_reports:
            flags["out"] = folder
        result = folder / ".result"
        arguments = [*_arguments(flags), f"--for-python={result}", "--", os.fspath(spec)]
        with open(folder / ".printed", "w+", encoding="utf-8") as printed:
            status, errors = _call([_find_program(), *arguments], printed, keeps_reports)
            printed.seek(0)
            text = printed.read()
        if status == _INTERRUPTED:
            raise KeyboardInterrupt
        if status == _INVALID:
            raise SpecError(errors)
        if not result.exists():
            raise RunnerError(errors or f"runner ended with the status {status}")
        found = json.loads(result.read_bytes())
    return Report(found["report"], text, found["markdown"], found["sheet"])


def _call(command: list[str], stdout: IO[str], keeps_reports: bool) -> tuple[int, str]:
    """Shows the progress as it comes. Returns the exit status, and all from the first error on."""
    # Workers and scoring functions need the packages of this very interpreter.
    env = {"PYTHON": sys.executable, **os.environ}
    errors = ""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        env=env,
    ) as process:
        try:
            for line in process.stderr or ():
                if keeps_reports or not line.startswith("wrote "):
                    print(line, end="", file=sys.stderr, flush=True)
                if errors or line.startswith("error"):
                    errors += line
        except BaseException:
            # An interrupt of a notebook's kernel, or a test's timeout, reaches only this process.
            process.send_signal(signal.SIGINT)
            process.communicate()
            raise
    return process.returncode, errors.rstrip()


def _find_program() -> str:
    """The one that was installed with this package. A `runner` on the PATH may be anything."""
    if named := os.environ.get("RUNNER_PROGRAM"):
        return named
    places = [Path(__file__).parent.parent / "bin/runner"]  # where `pip install --target` puts it
    for package in metadata.distributions(name="runner-bench"):
        places += [
            Path(str(file.locate())) for file in package.files or () if file.name == "runner"
        ]
    for place in places:
        if place.is_file():
            return str(place)
    raise RunnerError(
        "the program `runner` is missing: install runner-bench, or set RUNNER_PROGRAM"
    )


def _arguments(flags: Mapping[str, Any]) -> Iterator[str]:
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if value is None or value is False:
            continue
        if value is True:
            yield flag
        elif isinstance(value, Mapping):
            yield from (f"{flag}={key}={_inline(_plain(own))}" for key, own in value.items())
        elif not isinstance(value, (list, tuple)):
            yield f"{flag}={value}"
        elif name in _WITH_COMMAS:
            yield f"{flag}={','.join(map(str, value))}"
        else:
            yield from (f"{flag}={own}" for own in value)


def _inline(value: Any) -> str:
    """A value as TOML writes it after an equals sign."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(key)} = {_inline(value[key])}" for key in value) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return tomli_w.dumps({"": value}).partition(" = ")[2].rstrip("\n")


def _plain(value: Any) -> Any:
    """With paths, tuples and NumPy's numbers as the types that TOML has."""
    if isinstance(value, Mapping):
        return {str(key): _plain(own) for key, own in value.items()}
    if isinstance(value, (list, tuple, range)):
        return [_plain(own) for own in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
