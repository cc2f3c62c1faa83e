"""Real clients' retries with one idempotency key, to an app that ignores keys."""

from pathlib import Path

import httpx
import pytest
import requests

from daemons import KEYS, Site, runs

KEY = {"Idempotency-Key": "order-1"}


@pytest.mark.parametrize("client", ["httpx", "requests"])
def test_an_upload_with_a_new_boundary_is_replayed(tmp_path: Path, client: str) -> None:
    def upload(url: str, content: bytes) -> httpx.Response | requests.Response:
        files = {"file": ("invoice.txt", content)}
        if client == "httpx":
            return httpx.post(f"{url}/uploads", headers=KEY, files=files)
        return requests.post(f"{url}/uploads", headers=KEY, files=files)

    with Site(tmp_path) as site:
        shop = site.shop()
        gateway = site.paceline("gateway", shop.url, KEYS)
        for front, uploads in [(shop, 3), (gateway, 1)]:
            before = runs(shop)
            replies = [upload(front.url, b"10 EUR") for _ in range(3)]
            assert [reply.status_code for reply in replies] == [200] * 3
            assert len({reply.text for reply in replies}) == runs(shop) - before == uploads
        assert upload(gateway.url, b"99 EUR").status_code == 422


@pytest.mark.parametrize(("outcome", "retried"), [("not-run", 200), ("", 503)])
def test_an_app_can_free_the_key(tmp_path: Path, outcome: str, retried: int) -> None:
    with Site(tmp_path) as site:
        shop = site.shop()
        gateway = site.paceline("gateway", shop.url, KEYS)
        for front, second in [(shop, 200), (gateway, retried)]:
            url = f"{front.url}/busy-at-first?outcome={outcome}"
            assert [httpx.post(url, headers=KEY).status_code for _ in range(2)] == [503, second]


def test_a_file_size_limit_refuses_keys_and_kills_nothing(tmp_path: Path) -> None:
    with Site(tmp_path) as site, httpx.Client() as client:
        shop = site.shop()
        gateway = site.paceline("gateway", shop.url, KEYS, under=["prlimit", "--fsize=262144"])
        url = f"{gateway.url}/payments/?padding=8000"
        statuses = [
            client.post(url, headers={"Idempotency-Key": f"order-{number}"}).status_code
            for number in range(50)
        ]
        assert set(statuses) == {200, 503}
        assert runs(shop) == statuses.count(200)
        assert client.post(url).status_code == 200
