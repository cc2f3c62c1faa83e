"""What happens to an upstream connection over time. The cases wait long, so they run together."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import httpx
import pytest

from upstreams import HOST, WAYS, Upstream


def a_silent_one_is_replaced(up: Upstream) -> None:
    api, relay = up.node()
    url = f"{up.reach(relay)}/version"
    # Calls keep coming, so that the connection is never closed for being idle.
    for _ in range(20):
        time.sleep(0.25)
        up.client.get(url).raise_for_status()
    up.client.get(f"{api}/silence").raise_for_status()
    deadline = time.monotonic() + 30
    calls: list[Future[httpx.Response]] = []
    with ThreadPoolExecutor(32) as pool:
        while not any(it.done() and not it.exception() and it.result().is_success for it in calls):
            assert time.monotonic() < deadline, "every call failed for 30 s"
            calls.append(pool.submit(up.client.get, url))
            time.sleep(0.25)


def a_slow_answer_is_not_cut(up: Upstream) -> None:
    assert up.curl(f"{up.reach(up.node()[0])}/sleep/40") == "awake"


def a_busy_one_follows_its_name(up: Upstream) -> None:
    url = up.reach(up.node()[0])
    assert up.curl(f"{url}/address").endswith("127.0.0.1")
    with ThreadPoolExecutor() as pool:
        busy = pool.submit(up.curl, f"{url}/sleep/40")
        time.sleep(0.3)
        up.hosts.write_text(f"127.0.0.6 {HOST}\n")
        while not up.curl("--fail", f"{url}/address").endswith("127.0.0.6") and not busy.done():
            time.sleep(0.2)
        assert not busy.done(), "calls went to the old address for as long as it was busy"
        assert busy.result() == "awake"


def a_post_outlives_a_suspension(scheme: str, up: Upstream) -> None:
    url = up.reach(up.brief_nginx(scheme))
    assert up.client.post(url, content="order").text == "ok"
    with ThreadPoolExecutor() as pool:
        # On waking, the daemon finds the POST and the upstream's close in either order.
        for before, after in [(0.2, 3), (3, 0.2)] * 3:
            with up.suspended():
                time.sleep(before)
                reply = pool.submit(up.client.post, url, content="order")
                time.sleep(after)
            assert reply.result().text == "ok"


def one_forgotten_in_a_suspension_is_not_used(up: Upstream) -> None:
    api, relay = up.node()
    url = f"{up.reach(relay)}/version"
    up.client.post(url).raise_for_status()
    with ThreadPoolExecutor() as pool:
        with up.suspended():
            time.sleep(0.2)
            reply = pool.submit(up.client.post, url, content="order", timeout=30)
            time.sleep(20)
            up.client.get(f"{api}/forget").raise_for_status()
        assert reply.result().status_code == 200


CASES: dict[str, Callable[[Upstream], None]] = {
    "silent": a_silent_one_is_replaced,
    "slow": a_slow_answer_is_not_cut,
    "moved": a_busy_one_follows_its_name,
    "forgotten": one_forgotten_in_a_suspension_is_not_used,
    "suspended-http1": partial(a_post_outlives_a_suspension, "http"),
    "suspended-http2": partial(a_post_outlives_a_suspension, "https"),
}
Started = dict[tuple[str, str], Future[None]]


@pytest.fixture(scope="module")
def started(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Started]:
    def run(case: str, way: str, folder: Path) -> None:
        with Upstream(folder, way) as upstream:
            CASES[case](upstream)

    with ThreadPoolExecutor(len(CASES) * len(WAYS)) as pool:
        yield {
            (case, way): pool.submit(run, case, way, tmp_path_factory.mktemp(f"{case}-{way}"))
            for case, way in product(CASES, WAYS)
        }


@pytest.mark.parametrize(("case", "way"), list(product(CASES, WAYS)))
def test_a_connection(started: Started, case: str, way: str) -> None:
    started[case, way].result()
