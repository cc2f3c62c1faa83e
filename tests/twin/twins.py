"""Runs one program twice, alone and under `paceline run`, and compares what happened."""

import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import pytest

from mock_api import Gate, MockApi, Seen

CLIENTS = Path(__file__).with_name("clients")
NODES = ["node20", "node22"]
CORPORATE_ADDRESS = "127.0.0.9"
# Only so that a hang ends.
TIMEOUT = 120
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "METADATA_SERVER_DETECTION": "none",
    "NO_GCE_CHECK": "true",
}


@dataclass
class Job:
    """Calls made by one of the functions in clients/. A program runs all its jobs at once."""

    client: str
    url: str = ""
    calls: int = 1
    at_once: int = 1
    name: str = ""

    def __post_init__(self) -> None:
        self.name = self.name or self.client


class Totals(NamedTuple):
    calls: int
    retries: int
    failed: int


@dataclass
class Outcome:
    results: dict[str, list[str]]
    seen: list[Seen]
    stderr: str

    def sent(self, job: Job) -> list[Seen]:
        return [seen for seen in self.seen if seen.job == job.name]

    def requests(self, job: Job) -> set[tuple[str, str, str, bytes]]:
        """The job's distinct requests, with any that no job's key accounts for."""
        strays = [seen for seen in self.seen if seen.job not in self.results]
        return {(s.method, s.url, s.credentials, s.body) for s in self.sent(job) + strays}

    def lost(self, job: Job) -> list[str]:
        return [result for result in self.results[job.name] if result != "ok"]

    def repeats(self, job: Job) -> int:
        runs = Counter((seen.url, seen.call) for seen in self.sent(job) if seen.ran)
        return runs.total() - len(runs)

    def said(self, *words: str) -> list[str]:
        lines = [line for line in self.stderr.splitlines() if line.startswith("paceline:")]
        return [line for line in lines if all(word in line for word in words)]

    def totals(self, origin: str) -> Totals:
        counts = r"(\d+) calls?, (\d+) retr\w+, (\d+) failed"
        rows = re.findall(rf"paceline: {re.escape(origin)}(?:/\S*)?: {counts}", self.stderr)
        assert len(rows) == 1, f"the summary needs one line for {origin}:\n{self.stderr}"
        return Totals(*map(int, rows[0]))


class Twins(NamedTuple):
    alone: Outcome
    paced: Outcome

    def assert_no_worse(self, job: Job) -> None:
        """The same requests arrived, none was lost under paceline, and no more ran twice."""
        assert self.alone.sent(job), self.alone.lost(job)
        assert self.paced.requests(job) == self.alone.requests(job), self.paced.lost(job)
        assert self.paced.lost(job) == []
        assert self.paced.repeats(job) <= self.alone.repeats(job)

    def assert_both_work(self, job: Job) -> None:
        assert self.alone.lost(job) == []
        self.assert_no_worse(job)


@dataclass(eq=False)
class Rig:
    api: MockApi
    certs: Path
    folders: pytest.TempPathFactory

    def twins(
        self,
        *jobs: Job,
        runtime: str = "python",
        flags: Sequence[str] = (),
        env: Mapping[str, str | None] = {},
        files: Mapping[str, str] = {},
        gate: Callable[[], Gate] | None = None,
    ) -> Twins:
        """`env` adds variables, or removes them with None. `files` go in the program's home."""
        home = self.folders.mktemp("home")
        for name, text in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
            (home / name).chmod(0o600)
        roots = str(self.certs / "public.pem")
        variables = {
            **OFFLINE,
            **dict.fromkeys(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"], roots),
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "TWIN_CERTS": str(self.certs),
            **env,
        }
        program = [runtime, str(CLIENTS / "main.js")]
        if runtime == "python":
            program = [sys.executable, str(CLIENTS / "main.py")]
        program.append(json.dumps([asdict(job) for job in jobs]))

        def run(*wrapper: str) -> Outcome:
            self.api.seen, self.api.gate = [], gate() if gate else None
            with subprocess.Popen(
                [*wrapper, *program],
                cwd=home,
                env={name: value for name, value in variables.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            ) as child:
                try:
                    stdout, stderr = child.communicate(timeout=TIMEOUT)
                except BaseException:
                    os.killpg(child.pid, signal.SIGKILL)
                    print(child.communicate()[1], file=sys.stderr)
                    raise
            print(stderr, file=sys.stderr)
            assert child.returncode == 0, stderr
            # Some clients print advice of their own first.
            return Outcome(json.loads(stdout.splitlines()[-1]), self.api.seen, stderr)

        return Twins(run(), run(os.environ["PACELINE_BIN"], "run", *flags, "--"))
