"""Which hosts are paced, and the program's own start-up hooks."""

import json

import pytest

from gates import at_first, error
from twins import NODES, Job, Rig

ITEMS = "https://api.example.com/items"


@pytest.mark.parametrize(
    ("runtime", "client"), [("python", "httpx"), *[(n, "fetch") for n in NODES]]
)
def test_known_and_named_hosts_are_paced_and_no_others(rig: Rig, runtime: str, client: str) -> None:
    paced = [
        "https://acme.openai.azure.com",
        "https://us-central1-aiplatform.googleapis.com",
        "https://api.groq.com",
        "https://other.example.com",
        "http://other.example.com",
        "https://llm.example.org:8443",
    ]
    unpaced = ["https://api.github.com", "http://api.stripe.com"]
    jobs = [Job(client, f"{url}/items", name=f"n{n}") for n, url in enumerate(paced + unpaced)]
    hosts = ["*.example.com", "llm.example.org:8443", "idle.example.org"]
    twins = rig.twins(*jobs, runtime=runtime, flags=[f"--host={host}" for host in hosts])
    for job in jobs:
        twins.assert_both_work(job)
    for origin in paced:
        assert twins.paced.totals(origin) == (1, 0, 0)
    assert len(twins.paced.said(" failed")) == len(paced)
    assert twins.paced.said("not paced", "api.github.com")
    assert [host for host in hosts if twins.paced.said("saw no", host)] == ["idle.example.org"]


def test_a_config_names_a_host_and_its_rules(rig: Rig) -> None:
    config = """
        [upstream.shop]
        url = "https://api.example.com"
        [upstream.shop.rule.orders]
        method = "POST"
        path = "/orders"
        repeatable = true
    """
    job = Job("httpx_tenacity", "https://api.example.com/orders")
    twins = rig.twins(
        job,
        flags=["--config", "paceline.toml"],
        files={"paceline.toml": config},
        gate=lambda: at_first(lambda: error(500)),
    )
    twins.assert_both_work(job)
    assert twins.paced.totals("https://api.example.com") == (1, 1, 0)


def test_the_admin_port_shows_a_line_made_on_demand(rig: Rig) -> None:
    flags = ["--host", "*.example.com", "--admin", "127.0.0.1:9090"]
    env = {"TWIN_STATUS": "http://127.0.0.1:9090/status"}
    [status] = rig.twins(Job("admin_status", ITEMS), flags=flags, env=env).paced.results[
        "admin_status"
    ]
    [upstream] = json.loads(status)["upstreams"]
    assert "api.example.com" in json.dumps(upstream)


@pytest.mark.parametrize("runtime", ["python", *NODES])
def test_the_users_own_preload_still_runs(rig: Rig, runtime: str) -> None:
    job = Job("own_preload", ITEMS)
    twins = rig.twins(
        job,
        runtime=runtime,
        flags=["--host", "api.example.com"],
        env={"PYTHONPATH": "hooks", "NODE_OPTIONS": "--require ./hooks/preload.cjs"},
        files={
            "hooks/sitecustomize.py": "import sys\nsys.preloaded = True\n",
            "hooks/preload.cjs": "globalThis.preloaded = true;\n",
        },
    )
    twins.assert_both_work(job)
    assert twins.paced.totals("https://api.example.com") == (1, 0, 0)
