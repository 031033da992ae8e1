"""The outcome of one run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, repr=False)
class Report:
    """`json` is the whole JSON report, and `text` what `runner` printed."""

    json: dict[str, Any]
    text: str
    _markdown: str
    _sheet: list[list[Any]]

    @property
    def verdict(self) -> Literal["pass", "fail", "inconclusive", "unchecked"]:
        verdict: Literal["pass", "fail", "inconclusive", "unchecked"] = self.json["verdict"]
        return verdict

    def assert_passed(self) -> None:
        """Raises an AssertionError, with the decision table, on any verdict but `pass`."""
        __tracebackhide__ = True  # pytest then points at the caller
        if self.verdict != "pass":
            warnings = "".join(f"warning: {warning}\n" for warning in self.json["warnings"])
            raise AssertionError(f"the verdict is `{self.verdict}`\n\n{self.text}{warnings}")

    def records(self) -> list[dict[str, Any]]:
        """A flat dict for each cell, with the columns of the CSV report."""
        return [dict(zip(self._sheet[0], row)) for row in self._sheet[1:]]

    def __bool__(self) -> bool:
        # `assert compare(…)` would otherwise pass whatever was found.
        raise TypeError("a report is neither true nor false: call `assert_passed()`")

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str:
        return self._markdown
