"""The command line of a benchmark that measures processes in named cases."""

import argparse
import asyncio
import os
import resource
import sys
import tempfile
from collections.abc import Callable, Collection, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from measure import JobError

# A stream or a waiting call takes two descriptors in paceline and two here.
DESCRIPTORS = 8192

T = TypeVar("T")


@dataclass(frozen=True)
class Choice:
    """What the command line asks for."""

    names: list[str]
    json: bool


def choose(benchmark: str, description: str, cases: Collection[str]) -> Choice:
    parser = argparse.ArgumentParser(f"bench/run {benchmark}", description=description)
    add = parser.add_argument
    listing = f"cases to run (default: all): {', '.join(cases)}"
    add("--case", action="extend", nargs="+", choices=cases, metavar="NAME", help=listing)
    add("--json", action="store_true", help="print JSON instead of a table")
    args = parser.parse_args()
    if "PACELINE_BIN" not in os.environ:
        parser.error(f"PACELINE_BIN is not set; start this with `bench/run {benchmark}`")
    if not Path("/proc/self/stat").exists():
        parser.error("this benchmark reads /proc, so it needs Linux")
    return Choice([name for name in cases if name in (args.case or cases)], args.json)


def run_in_folder(
    run: Callable[[Path], Coroutine[None, None, T]], descriptors: int = DESCRIPTORS
) -> T:
    """Gives `run` a temporary folder and enough descriptors. Exits if it fails."""
    _, allowed = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed < descriptors:
        sys.exit(f"error: this needs {descriptors} open files; raise `ulimit -Hn`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, allowed))
    try:
        with tempfile.TemporaryDirectory() as files:
            return asyncio.run(run(Path(files)))
    except JobError as error:
        sys.exit(f"error: {error}")


def verdicts(targets: dict[str, bool]) -> list[str]:
    return [f"{'met' if met else 'MISSED'}: {name}" for name, met in targets.items()]
