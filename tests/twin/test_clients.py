"""Every covered client, with its real URL, is paced through a hidden limit and loses nothing."""

from collections import Counter
from functools import cache

import pytest

from gates import rate_limit
from twins import NODES, Job, Rig, Twins

OPENAI, ANTHROPIC = "https://api.openai.com", "https://api.anthropic.com"
GITHUB, OTHER = "https://api.github.com", "https://api.example.com"
FLAGS = ["--host", "api.github.com", "--host", "api.stripe.com", "--host", "api.example.com"]
CALLS = 9

PYTHON = {
    **dict.fromkeys(["openai", "openai_transport", "litellm", "langchain"], OPENAI),
    **dict.fromkeys(["requests", "httpx", "aiohttp", "urllib", "curl", "go"], OTHER),
    **dict.fromkeys(["httpx_transport", "httpx_async_transport"], OTHER),
    "anthropic": ANTHROPIC,
    "gemini": "https://generativelanguage.googleapis.com",
    "boto3": "https://bedrock-runtime.us-east-1.amazonaws.com",
    "pygithub": GITHUB,
}
NODE = {
    **dict.fromkeys(["openai", "vercel_openai"], OPENAI),
    **dict.fromkeys(["anthropic", "vercel_anthropic"], ANTHROPIC),
    **dict.fromkeys(["fetch", "fetch_agent", "https", "https_agent", "axios"], OTHER),
    "octokit": GITHUB,
    "stripe": "https://api.stripe.com",
}
ORIGINS = {"python": PYTHON} | dict.fromkeys(NODES, NODE)


def job(runtime: str, client: str) -> Job:
    url = f"{OTHER}/items" if ORIGINS[runtime][client] == OTHER else ""
    return Job(client, url, calls=CALLS, at_once=CALLS)


@cache
def limited(rig: Rig, runtime: str) -> Twins:
    jobs = [job(runtime, client) for client in ORIGINS[runtime]]
    # The last call fits in 2 s, well within the 5 s that httpx waits.
    return rig.twins(*jobs, runtime=runtime, flags=FLAGS, gate=lambda: rate_limit(3, burst=3))


@pytest.mark.parametrize(("runtime", "client"), [(r, c) for r in ORIGINS for c in ORIGINS[r]])
def test_nothing_is_lost(rig: Rig, runtime: str, client: str) -> None:
    twins, calls = limited(rig, runtime), job(runtime, client)
    assert len(twins.alone.lost(calls)) < CALLS, "the client must work alone"
    assert not all(seen.ran for seen in twins.alone.sent(calls)), "the limit must bite alone"
    twins.assert_no_worse(calls)


@pytest.mark.parametrize("runtime", ORIGINS)
def test_the_summary_agrees_with_the_server(rig: Rig, runtime: str) -> None:
    paced = limited(rig, runtime).paced
    for origin, clients in Counter(ORIGINS[runtime].values()).items():
        calls, sends = clients * CALLS, sum(seen.url.startswith(origin) for seen in paced.seen)
        assert paced.totals(origin) == (calls, sends - calls, 0), origin
