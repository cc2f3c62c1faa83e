"""Calls leave through the user's own proxy exactly when they would alone."""

from collections.abc import Callable

import pytest

from twins import CORPORATE_ADDRESS, NODES, Job, Rig, Twins

KNOWN, UNKNOWN = "https://api.openai.com", "https://other.example.com"


def assert_route(twins: Twins, job: Job, proxied: bool) -> None:
    twins.assert_both_work(job)
    for outcome in twins:
        assert {seen.peer == CORPORATE_ADDRESS for seen in outcome.sent(job)} == {proxied}, job


@pytest.mark.parametrize(
    ("runtime", "clients", "spelling"),
    [
        ("python", ["requests", "httpx", "curl", "go"], str.upper),
        ("python", ["requests", "httpx", "curl", "go"], str.lower),
        ("node20", ["axios"], str.upper),
        ("node22", ["axios", "fetch", "https"], str.upper),
    ],
)
def test_proxy_variables(
    rig: Rig, corporate_proxy: str, runtime: str, clients: list[str], spelling: Callable[[str], str]
) -> None:
    routes = {
        KNOWN: True,
        UNKNOWN: True,
        "https://api.groq.com": False,
        "https://llm.example.org": False,
    }
    cases = [
        (Job(client, f"{origin}/items", name=f"{client}{n}"), proxied)
        for client in clients
        for n, (origin, proxied) in enumerate(routes.items())
    ]
    env = {
        spelling("https_proxy"): corporate_proxy,
        spelling("no_proxy"): "api.groq.com,.example.org",
    }
    # Node 22 reads the variables only if asked to, and Node 20 never does.
    env["NODE_USE_ENV_PROXY"] = "1"
    twins = rig.twins(*(job for job, _ in cases), runtime=runtime, env=env)
    for job, proxied in cases:
        assert_route(twins, job, proxied)
    assert twins.paced.totals(KNOWN) == (len(clients), 0, 0)


@pytest.mark.parametrize(
    ("runtime", "client"), [("python", "aiohttp"), *[(node, "fetch") for node in NODES]]
)
def test_a_client_that_ignores_the_proxy_still_reaches_unpaced_hosts_directly(
    rig: Rig, corporate_proxy: str, runtime: str, client: str
) -> None:
    job = Job(client, f"{UNKNOWN}/items")
    twins = rig.twins(job, runtime=runtime, env={"HTTPS_PROXY": corporate_proxy})
    assert_route(twins, job, proxied=False)


@pytest.mark.parametrize(
    "client", ["requests_proxies", "requests_dotenv", "httpx_dotenv", "httpx_environ"]
)
def test_a_proxy_that_the_program_sets_wins(rig: Rig, corporate_proxy: str, client: str) -> None:
    jobs = [Job(client, f"{KNOWN}/items", name="known"), Job(client, f"{UNKNOWN}/items")]
    files = {".env": f"HTTPS_PROXY={corporate_proxy}\n"}
    twins = rig.twins(*jobs, env={"TWIN_PROXY": corporate_proxy}, files=files)
    for job in jobs:
        assert_route(twins, job, proxied=True)


@pytest.mark.parametrize("runtime", ["node20", "node22"])
def test_a_proxy_in_nodes_env_file_wins(rig: Rig, corporate_proxy: str, runtime: str) -> None:
    jobs = [
        Job("axios_env_file", f"{url}/items", name=name)
        for name, url in (("a", KNOWN), ("b", UNKNOWN))
    ]
    twins = rig.twins(*jobs, runtime=runtime, files={".env": f"HTTPS_PROXY={corporate_proxy}\n"})
    for job in jobs:
        assert_route(twins, job, proxied=True)
