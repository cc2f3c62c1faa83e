"""FastAPI and nginx at their defaults, behind the gateway or in front of it."""

from pathlib import Path

import httpx
import pytest

from daemons import KEYS, Site, runs

KEY = {"Idempotency-Key": "order-1"}


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_redirect_stays_outside_and_pays_once(tmp_path: Path, host: str) -> None:
    with Site(tmp_path) as site:
        shop = site.shop()
        gateway = site.paceline("gateway", f"http://{host}:{shop.port}", KEYS)
        for front, payments in [(shop, 3), (gateway, 1)]:
            before = runs(shop)
            for _ in range(3):
                reply = httpx.post(f"{front.url}/payments", headers=KEY, follow_redirects=True)
                assert (reply.status_code, str(reply.url)) == (200, f"{front.url}/payments/")
            assert runs(shop) - before == payments


def test_a_virtual_host_gets_its_own_name(tmp_path: Path) -> None:
    with Site(tmp_path) as site:
        nginx = site.nginx("""
            server { listen PORT default_server; return 404; }
            server {
                listen PORT; server_name shop.example.com;
                location = /old { return 301 /new; }
                location = /new { return 200 shop; }
            }""")
        named = f"http://shop.example.com:{nginx.port}"
        assert httpx.get(f"{nginx.url}/new").status_code == 404
        for url in [named, site.paceline("gateway", named).url]:
            reply = httpx.get(f"{url}/old", follow_redirects=True)
            assert (reply.text, str(reply.url)) == ("shop", f"{url}/new")


def test_a_stranger_cannot_name_the_host_or_scheme(tmp_path: Path) -> None:
    claims = {"X-Forwarded-Host": "forged.example.com", "X-Forwarded-Proto": "https"}
    # uvicorn believes 127.0.0.1, from which the gateway connects, and no other address.
    transport = httpx.HTTPTransport(local_address="127.0.0.8")
    with Site(tmp_path) as site, httpx.Client(transport=transport, headers=claims) as stranger:
        shop = site.shop()
        gateway = site.paceline("gateway", shop.url)
        alone, paced = (stranger.get(f"{front.url}/seen").json() for front in [shop, gateway])
    assert alone["scheme"] == paced["scheme"] == "http"
    assert "forged" not in paced["headers"]


@pytest.mark.parametrize(("method", "headers"), [("GET", {}), ("POST", KEY)], ids=["get", "keyed"])
def test_events_pass_an_outer_nginx(tmp_path: Path, method: str, headers: dict[str, str]) -> None:
    with Site(tmp_path) as site:
        shop = site.shop()
        gateway = site.paceline("gateway", shop.url, KEYS)
        nginx = site.nginx(f"server {{ listen PORT; location / {{ proxy_pass {gateway.url}; }} }}")
        for front in [shop, nginx]:
            events = []
            with httpx.stream(method, f"{front.url}/events", headers=headers) as reply:
                # The app sends an event only once the last has arrived, so buffering is a timeout.
                for event in filter(None, reply.iter_lines()):
                    events.append(event)
                    httpx.post(f"{shop.url}/release")
            assert events == ["data: 0", "data: 1", "data: 2"]


def test_a_routes_quota_holds_for_every_spelling(tmp_path: Path) -> None:
    spellings = ["/login", "/LOGIN", "//login", "/%6cogin", "/x/%2e%2e/login"]
    rule = ["[gateway.app.rule.login]", 'path = "/login"', 'key = "header:x-user"']

    def post(url: str, user: str) -> httpx.Response:
        return httpx.post(url, headers={"x-user": user})

    with Site(tmp_path) as site:
        nginx = site.nginx("""server {
            listen PORT;
            location ~* ^/login$ { return 200 $request_uri; }
            location / { return 204; }
        }""")
        assert [post(nginx.url + path, "ada").text for path in spellings] == spellings
        url = site.paceline("gateway", nginx.url, *rule, 'rate = "5/h"', "burst = 2").url
        for user, first in enumerate(spellings):
            paths = [first, first, *spellings, "/other"]
            statuses = [post(url + path, f"user-{user}").status_code for path in paths]
            assert statuses == [200, 200, *[429] * len(spellings), 204], first
