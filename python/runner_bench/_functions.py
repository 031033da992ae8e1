"""Sends a live function to a fresh process. Start at `write_function`."""

from __future__ import annotations

import os
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from ._program import SpecError

_MODULE = """\
import pickle, sys, runner_worker
sys.path += [folder for folder in {folders!r} if folder not in sys.path]
with open({pickle!r}, "rb") as file:
    try:
        function = pickle.load(file)
    except Exception as cause:
        raise runner_worker.Refusal(
            f"the function cannot be rebuilt in a worker: {{cause!r}}\\n"
            'help: put it in a module, and give the model as "module:name"'
        ) from cause
"""


def write_function(name: str, function: Any, stem: Path) -> str:
    """Writes a module that holds the function, and returns the model's `function`."""
    if not callable(function):
        raise SpecError(f"the model `{name}` is no function, text or dict: {function!r:.200}")
    # Imported afresh, the user's modules would lack what was set in them since, as by a test.
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in _users_modules() if module.__name__ not in registered]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickled = cloudpickle.dumps(function)
    except Exception as cause:
        raise SpecError(
            f"the model `{name}` cannot be sent to a worker: {cause}\n"
            "help: the function, or something that it uses, holds an open file, a lock, a session "
            'or the like. Make that in a module, and give the model as "module:name"'
        ) from cause
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    pickle = stem.with_suffix(".pickle")
    pickle.write_bytes(pickled)
    folders = [os.path.abspath(folder) for folder in sys.path]
    module_file = stem.with_suffix(".py")
    module_file.write_text(_MODULE.format(folders=folders, pickle=str(pickle)), encoding="utf-8")
    return f"{module_file}:function"


def _users_modules() -> list[ModuleType]:
    """Those that are written in Python, and are neither installed nor the standard library's."""
    standard = sysconfig.get_path("stdlib")
    modules = []
    for name, module in list(sys.modules.items()):
        attributes = vars(module) if isinstance(module, ModuleType) else {}
        path = attributes.get("__file__")
        if not isinstance(path, str) or not path.endswith(".py") or attributes["__name__"] != name:
            continue
        if not path.startswith(standard) and not _is_installed(path, name):
            modules.append(module)
    return modules


def _is_installed(path: str, name: str) -> bool:
    """pip leaves a record beside each package, wherever that is. An editable one has none there."""
    depth = name.count(".") + path.endswith("__init__.py")
    parents = Path(path).absolute().parents
    root = parents[min(depth, len(parents) - 1)]
    return root.name.endswith("-packages") or any(root.glob("*.dist-info"))
