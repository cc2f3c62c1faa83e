"""SIGHUP, which a call made straight to the app would never notice."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import httpx
import pytest

from daemons import TABLES, Site, runs, wait_until

FAST, SLOW, BRIEF = 'rate = "1000/s"', 'rate = "1/h"', 'max_wait = "1s"'


@pytest.mark.parametrize("command", TABLES)
@pytest.mark.parametrize(
    ("old", "new", "logged", "then"),
    [
        pytest.param([FAST], [SLOW], "reloaded", 429, id="slower"),
        pytest.param([SLOW], [FAST], "reloaded", 200, id="faster"),
        pytest.param([FAST], [SLOW, "nonsense = 1"], "not reloaded", 200, id="unknown-key"),
        pytest.param([SLOW], [FAST, "["], "not reloaded", 429, id="bad-syntax"),
    ],
)
def test_a_reload_in_mid_call(
    tmp_path: Path, command: str, old: list[str], new: list[str], logged: str, then: int
) -> None:
    with ThreadPoolExecutor() as pool, Site(tmp_path) as site:
        shop = site.shop()
        daemon = site.paceline(command, shop.url, BRIEF, *old)
        client = site.enter_context(closing(HTTPConnection("127.0.0.1", daemon.port, timeout=30)))
        client.connect()
        # Otherwise it would hide a closed connection by opening another.
        client.auto_open = False

        def post(path: str) -> int:
            client.request("POST", path)
            reply = client.getresponse()
            reply.read()
            return reply.status

        held = pool.submit(post, "/held")
        wait_until(lambda: runs(shop))
        site.configure(command, shop.url, BRIEF, *new)
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: daemon.said("reloaded"))
        assert daemon.said("not reloaded") == (logged == "not reloaded")
        httpx.post(f"{shop.url}/release")
        assert held.result() == 200
        # The first may find a token that was left over.
        assert [post("/payments/") for _ in range(3)][1:] == [then] * 2
