"""Measured figures beside their bounds, as a report that passes or fails."""

import json
import sys
from dataclasses import asdict, dataclass
from typing import NoReturn

from table import figure, table


@dataclass(frozen=True)
class Figure:
    """A measurement, and its bounds if it has any. One that could not be had is a miss."""

    name: str
    value: float | None
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self) -> bool:
        if self.value is None:
            return self.at_most is None and self.at_least is None
        return (self.at_most is None or self.value <= self.at_most) and (
            self.at_least is None or self.value >= self.at_least
        )

    def cells(self) -> list[str]:
        decimals = 0 if isinstance(self.value, int) else 3
        bounds = {"at least": self.at_least, "at most": self.at_most}
        bound = ", ".join(
            f"{word} {figure(it, decimals)}" for word, it in bounds.items() if it is not None
        )
        verdict = "" if not bound else "met" if self.met else "MISSED"
        return [self.name, figure(self.value, decimals), bound, verdict]


Results = dict[str, list[Figure]]


def report(results: Results, *, as_json: bool) -> NoReturn:
    """Prints the figures of each case, and exits 1 if one is past its bound."""
    if as_json:
        cases = {case: [asdict(it) | {"met": it.met} for it in results[case]] for case in results}
        print(json.dumps(cases, indent=2))
    else:
        rows = [[case, *it.cells()] for case in results for it in results[case]]
        print(table([["case", "figure", "measured", "bound", ""], *rows], labels=2))
    sys.exit(0 if all(it.met for figures in results.values() for it in figures) else 1)
