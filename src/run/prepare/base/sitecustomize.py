"""Runs as a Python of the older revision starts, and gives it that revision's editable packages."""

import importlib.machinery
import importlib.util
import os
import sys


def older_path(path: str) -> str:
    """A folder that the older revision lacks, such as a virtual environment's, stays."""
    working, older = os.environ["RUNNER_WORKING_TREE"], os.environ["RUNNER_OLDER_TREE"]
    real = os.path.realpath(path)
    if os.path.commonpath([real, working]) != working or os.path.commonpath([real, older]) == older:
        return path
    copy = os.path.normpath(os.path.join(older, os.path.relpath(real, working)))
    return copy if os.path.exists(copy) or os.path.exists(copy + ".py") else path


def redirect_packages() -> None:
    sys.path[:] = map(older_path, sys.path)
    # setuptools keeps an editable package of a flat layout in a table of its own.
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__") and hasattr(module, "MAPPING"):
            for package, path in module.MAPPING.items():
                module.MAPPING[package] = older_path(path)


def run_hidden_module() -> None:
    """This module hides any other of its name, which the working tree's Python does run."""
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "RUNNER_OLDER_TREE" in os.environ:
    redirect_packages()
run_hidden_module()
