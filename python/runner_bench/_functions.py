"""Sends a live function to a fresh process. Start at `write_function`."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import cloudpickle

from ._program import SpecError

# The worker's side. A module of the user's would be imported from its file as that is now, without
# what was set in it since, and so might be another model.
_MODULE = """\
import pickle, sys
from runner_worker import Refusal

HELP = '\\nhelp: give the model as "module:name", which imports all of it afresh'

class Guard:
    def find_spec(name, *_):
        if name in {modules!r}:
            raise Refusal(f"the function imports your module `{{name}}`, and would not see it as you do" + HELP)

sys.meta_path.insert(0, Guard)
sys.path += [folder for folder in {folders!r} if folder not in sys.path]
with open({pickle!r}, "rb") as file:
    try:
        function = pickle.load(file)
    except (AttributeError, ImportError, pickle.UnpicklingError) as cause:
        raise Refusal(f"the function cannot be rebuilt in a worker: {{cause!r}}" + HELP) from cause
"""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes], modules: list[str]) -> None:
        super().__init__(file)
        self.modules = [*modules, "__main__"]

    def reducer_override(self, value: Any) -> Any:
        # A cached function would otherwise go by its name.
        if isinstance(value, functools._lru_cache_wrapper) and value.__module__ in self.modules:
            return functools.lru_cache(**value.cache_parameters()), (value.__wrapped__,)
        return super().reducer_override(value)


def write_function(name: str, function: Any, stem: Path) -> str:
    """Writes a module that holds the function, and returns the model's `function`."""
    if not callable(function):
        raise SpecError(f"the model `{name}` is no function, text or dict: {function!r:.200}")
    # Imported afresh, the user's modules would lack what was set in them since, as by a test.
    registered = cloudpickle.list_registry_pickle_by_value()
    users = _users_modules()
    modules = [module for module in users if module.__name__ not in registered]
    names = [module.__name__ for module in users]
    pickle = stem.with_suffix(".pickle")
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        with open(pickle, "wb") as file:
            _Pickler(file, names).dump(function)
    except Exception as cause:
        raise SpecError(
            f"the model `{name}` cannot be sent to a worker: {cause}\n"
            "help: the function, or something that it uses, holds an open file, a lock, a session "
            'or the like. Make that in a module, and give the model as "module:name"'
        ) from cause
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    folders = [os.path.abspath(folder) for folder in sys.path]
    module_file = stem.with_suffix(".py")
    text = _MODULE.format(modules=names, folders=folders, pickle=str(pickle))
    module_file.write_text(text, encoding="utf-8")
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
