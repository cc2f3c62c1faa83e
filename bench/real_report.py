"""Judges the runs of `bench/run real`, and prints them."""

import json
import math
from dataclasses import asdict, dataclass
from statistics import geometric_mean, median

from cases import verdicts
from real_cases import MAX_MEAN_RATIO, MAX_RATIO
from real_job import CUT_OFF_FACTOR, Job
from real_limits import Limit
from real_rivals import RIVALS
from table import figure, table

# Smaller wastes are noise, and would swing a ratio.
WASTE_FLOOR = 0.02
LEGEND = f"""\
waste = (seconds / ideal - 1) + refused / calls, with refusals counted in the limiter's log.
A run that loses calls, or is unfinished at {CUT_OFF_FACTOR} times the ideal, ranks last.
lost: the most in one run. {" and ".join(RIVALS)}: the rivals' medians.
ratio: paceline's median over the better rival's, each taken as at least {WASTE_FLOOR}.
A rival does not count if it loses a call, or if its median run is unfinished."""


@dataclass(frozen=True)
class Run:
    """One job's result. `waste` is infinite unless every call succeeded."""

    seconds: float
    refused: int
    lost: int
    finished: bool
    waste: float


def median_waste(runs: list[Run]) -> float:
    return median(run.waste for run in runs)


def most_lost(runs: list[Run]) -> int:
    return max(run.lost for run in runs)


@dataclass(frozen=True)
class Row:
    """Each client's runs, and one of paceline's jobs for the size and targets."""

    job: Job
    own: list[Run]
    rivals: dict[str, list[Run]]

    @property
    def worst(self) -> float:
        return max(run.waste for run in self.own)

    @property
    def better_rival(self) -> float | None:
        medians = [median_waste(runs) for runs in self.rivals.values() if not most_lost(runs)]
        return min(filter(math.isfinite, medians), default=None)

    @property
    def ratio(self) -> float | None:
        if self.better_rival is None:
            return None
        return max(median_waste(self.own), WASTE_FLOOR) / max(self.better_rival, WASTE_FLOOR)

    @property
    def met(self) -> bool:
        case, lost = self.job.case, most_lost(self.own)
        return (
            all(run.finished for run in self.own)
            and (not lost or lost < case.lost_below * self.job.calls)
            and (case.max_waste is None or median_waste(self.own) <= case.max_waste)
            and (case.max_worst_waste is None or self.worst <= case.max_worst_waste)
        )


def overall(rows: list[Row]) -> dict[str, tuple[float, float]]:
    """Each figure over all rows that have a ratio, and its target."""
    ratios = [row.ratio for row in rows if row.ratio is not None]
    if not ratios:
        return {}
    return {
        "geometric mean ratio": (geometric_mean(ratios), MAX_MEAN_RATIO),
        "worst ratio": (max(ratios), MAX_RATIO),
    }


def all_met(rows: list[Row]) -> bool:
    return all(row.met for row in rows) and all(a <= b for a, b in overall(rows).values())


def quota(limit: Limit) -> str:
    parts = [f"{count} in {seconds} s" for count, seconds in limit.quotas]
    parts += [f"{limit.at_once} at once"] if limit.at_once else []
    parts += [f"burst {limit.burst}"] if limit.burst else []
    parts += [f"ban {limit.block_seconds} s"] if limit.block_seconds else []
    return ", ".join(parts)


def waste_text(waste: float, runs: list[Run]) -> str:
    if math.isfinite(waste):
        return figure(waste, 3)
    return "lossy" if all(run.finished for run in runs) else "unfinished"


def target_text(job: Job) -> str:
    case = job.case
    if case.max_waste is None:
        return f"<{case.lost_below:.0%} lost" if case.lost_below else "0 lost"
    worst = f", worst {case.max_worst_waste}" if case.max_worst_waste else ""
    return f"{case.max_waste}{worst}"


def as_text(rows: list[Row]) -> str:
    head = ["case", "quota", "calls", "ideal", "median", "worst", "lost", *RIVALS]
    lines = [[*head, "better", "ratio", "target", ""]]
    for row in rows:
        job = row.job
        line = [job.row, quota(job.case.limit), str(job.calls), figure(job.ideal, 1)]
        line += [waste_text(waste, row.own) for waste in (median_waste(row.own), row.worst)]
        line.append(str(most_lost(row.own)))
        for runs in map(row.rivals.get, RIVALS):
            line.append(waste_text(median_waste(runs), runs) if runs else "-")
        line += [figure(row.better_rival, 3), figure(row.ratio, 2), target_text(job)]
        lines.append([*line, "met" if row.met else "MISSED"])
    targets = {
        f"{name} {value:.2f}, at most {most}": value <= most
        for name, (value, most) in overall(rows).items()
    }
    return "\n\n".join(filter(None, [table(lines, 2), "\n".join(verdicts(targets)), LEGEND]))


def finite(value: float | None) -> float | None:
    """JSON has no infinity."""
    return value if value is not None and math.isfinite(value) else None


def as_json(rows: list[Row]) -> str:
    cases = [
        {"case": row.job.row, "calls": row.job.calls, "callers": row.job.callers}
        | asdict(row.job.case)
        | {
            "ideal": row.job.ideal,
            "median": finite(median_waste(row.own)),
            "worst": finite(row.worst),
            "lost": most_lost(row.own),
            "better_rival": row.better_rival,
            "ratio": finite(row.ratio),
            "met": row.met,
            "runs": {
                client: [asdict(run) | {"waste": finite(run.waste)} for run in runs]
                for client, runs in ({"paceline": row.own} | row.rivals).items()
            },
        }
        for row in rows
    ]
    figures = {
        name.replace(" ", "_"): {"value": finite(value), "max": most, "met": value <= most}
        for name, (value, most) in overall(rows).items()
    }
    return json.dumps({"cases": cases, **figures, "met": all_met(rows)}, indent=2)
