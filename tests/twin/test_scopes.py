"""Real limiters that cover some routes and not others."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from daemons import PORTS, SERVERS, Daemon, Site


def start(site: Site, limiter: str) -> Daemon:
    port = next(PORTS)
    if limiter == "express":
        return site.start(port, "node22", SERVERS / "limited.js", str(port))
    flags = [f"--app-dir={SERVERS}", f"--port={port}"]
    return site.start(port, sys.executable, "-m", "uvicorn", "limited:app", *flags)


def statuses(front: Daemon, paths: list[str]) -> list[int]:
    with httpx.Client(base_url=front.url, timeout=90) as client, ThreadPoolExecutor(24) as pool:
        return list(pool.map(lambda path: client.get(path).status_code, paths))


@pytest.mark.parametrize("logins", [1, 5])
def test_a_limit_on_logins_holds_no_other_route(tmp_path: Path, logins: int) -> None:
    with Site(tmp_path) as site:
        servers = [start(site, "express") for _ in range(2)]
        for front in [servers[0], site.paceline("proxy", servers[1].url)]:
            assert statuses(front, ["/login"] * logins) == [200] * logins
            assert statuses(front, [f"/free/{n}" for n in range(100)]) == [200] * 100


@pytest.mark.parametrize(("limiter", "most_refused"), [("express", 40), ("slowapi", 150)])
def test_two_unlike_limits_lose_nothing(tmp_path: Path, limiter: str, most_refused: int) -> None:
    paths = [f"/items/{n}" if n % 76 else "/search" for n in range(760)]
    with Site(tmp_path) as site:
        assert statuses(start(site, limiter), paths).count(429) > most_refused
        server = start(site, limiter)
        assert statuses(site.paceline("proxy", server.url), paths) == [200] * len(paths)
        assert int(httpx.get(f"{server.url}/refused").text) <= most_refused
