"""Chromium with Django's admin, and with FastAPI from a page of another origin."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

from daemons import PORTS, Site, runs
from twins import CLIENTS, TIMEOUT

REFUSED = "429 and a wait"
PREFLIGHTED = {"method": "POST", "headers": {"content-type": "application/json"}, "body": "{}"}


def browse(*steps: Sequence[object]) -> list[list[str]]:
    argv = ["node22", str(CLIENTS / "browser.js"), json.dumps(steps)]
    results: list[list[str]] = json.loads(subprocess.check_output(argv, timeout=TIMEOUT))
    return results


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_django_accepts_its_own_form(tmp_path: Path, host: str) -> None:
    with Site(tmp_path) as site:
        site.env["DJANGO_SUPERUSER_PASSWORD"] = "secret"
        for command in [
            "-m django startproject project .",
            "manage.py migrate",
            "manage.py createsuperuser --noinput --username=ada --email=ada@example.com",
        ]:
            subprocess.check_call([sys.executable, *command.split()], cwd=tmp_path, env=site.env)
        port = next(PORTS)
        # The reloader's child would outlive its parent.
        django = site.start(port, sys.executable, "manage.py", "runserver", "--noreload", str(port))
        gateway = site.paceline("gateway", f"http://{host}:{port}")
        pages = [f"{django.url}/admin/", f"{gateway.url}/admin/"]
        shown = browse(*(["login", page, "ada", "secret"] for page in pages))
    assert shown == [[page, "Site administration | Django site admin"] for page in pages]


@pytest.mark.parametrize(
    ("init", "together"),
    [({}, False), ({}, True), (PREFLIGHTED, False), (PREFLIGHTED, True)],
    ids=["simple", "simple-burst", "preflighted", "preflighted-burst"],
)
def test_only_an_allowed_origin_reads_a_refusal(
    tmp_path: Path, init: dict[str, object], together: bool
) -> None:
    with Site(tmp_path) as site:
        pages = site.nginx("server { listen PORT; default_type text/html; return 200 page; }")
        allowed, other = f"http://localhost:{pages.port}", pages.url
        shop = site.shop()

        def results(url: str) -> list[list[str]]:
            call = [f"{url}/items", init, 5, together]
            return browse(["fetch", allowed, *call], ["fetch", other, *call])

        assert results(shop.url) == [["200"] * 5, ["blocked"] * 5]
        before = runs(shop)
        read, unread = results(site.paceline("gateway", shop.url, 'rate = "3/h"').url)
        # All three tokens went to calls, so none went to a preflight.
        assert sorted(read) == ["200"] * 3 + [REFUSED] * 2
        assert unread == ["blocked"] * 5
        assert runs(shop) - before == 3
