"""Reads what the limiters logged: one line of JSON for each request."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

HINT = re.compile(r"rate-?limit|retry", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    """When it arrived, in Unix time, and the reply's status and rate-limit headers."""

    path: str
    at: float
    status: int
    hints: dict[str, str]


def parse(line: str) -> Request:
    entry = json.loads(line)
    if "RequestPath" in entry:  # Traefik
        path, status = entry["RequestPath"], entry["DownstreamStatus"]
        at = datetime.fromisoformat(entry["StartUTC"]).timestamp()
        headers = {
            name.removeprefix("downstream_"): value
            for name, value in entry.items()
            if name.startswith("downstream_")
        }
    else:
        path, status, headers = entry["path"], entry["status"], entry.get("headers", {})
        # HAProxy has no fractions, and nginx knows only when a request ended.
        at = entry["micros"] / 1e6 if "micros" in entry else entry["at"] - entry.get("took", 0)
    hints = {name: str(value) for name, value in headers.items() if HINT.search(name)}
    return Request(path, at, status, hints)


def requests_by_job(logs: Iterable[Path]) -> dict[str, list[Request]]:
    """Each job's requests, in the order of their arrival."""
    lines = (line for log in logs for line in log.read_text().splitlines())
    requests = [parse(line) for line in lines if line.startswith('{"')]
    by_job = defaultdict(list)
    for request in sorted(requests, key=lambda request: request.at):
        by_job[request.path.split("/")[1]].append(request)
    return by_job


def trace(requests: list[Request]) -> str:
    lines = []
    for request in requests:
        hints = "".join(f" | {name}: {value}" for name, value in request.hints.items())
        lines.append(f"{request.at - requests[0].at:8.3f} {request.status}{hints}\n")
    return "".join(lines)
