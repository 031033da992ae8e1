"""Is the model faster, and does it still give the same answer? Start at `compare`.

This package only writes a spec and runs the program `runner`, which makes every measurement and
every verdict.
"""

from ._compare import compare
from ._program import RunnerError, SpecError, run
from ._report import Report

__all__ = ["Report", "RunnerError", "SpecError", "compare", "run"]
