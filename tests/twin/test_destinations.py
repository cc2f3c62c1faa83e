"""Calls go where the program sent them, however it was told the URL."""

import json
from urllib.parse import urlsplit

import pytest

from twins import NODES, Job, Rig

OTHER_PROVIDER = "https://llm.example.org"
GEMINI = "https://generativelanguage.googleapis.com"


def test_settings_in_files_keep_keys_from_the_default_hosts(rig: Rig) -> None:
    jobs = [Job("openai_dotenv"), Job("anthropic_profile")]
    profile = {"base_url": OTHER_PROVIDER, "authentication": {"type": "user_oauth"}}
    token = {"type": "oauth_token", "access_token": "key-anthropic_profile"}
    files = {
        ".env": f"OPENAI_API_KEY=key-openai_dotenv\nOPENAI_BASE_URL={OTHER_PROVIDER}/v1\n",
        ".config/anthropic/configs/default.json": json.dumps(profile),
        ".config/anthropic/credentials/default.json": json.dumps(token),
    }
    twins = rig.twins(*jobs, files=files, flags=["--host", "llm.example.org"])
    assert {urlsplit(seen.url).hostname for seen in twins.paced.seen} == {"llm.example.org"}
    for job in jobs:
        twins.assert_both_work(job)
    assert twins.paced.totals(OTHER_PROVIDER).calls == 2


@pytest.mark.parametrize(
    ("runtime", "job", "origin", "requests"),
    [
        ("python", Job("openai", "https://openrouter.ai/v1"), "https://openrouter.ai", 1),
        ("python", Job("langchain_stream_usage"), "https://api.openai.com", 1),
        ("python", Job("gemini_live"), GEMINI, 1),
        *[(node, Job("azure"), "https://acme.openai.azure.com", 1) for node in NODES],
        *[(node, Job("gemini_upload"), GEMINI, 2) for node in NODES],
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_an_sdk_keeps_its_url(rig: Rig, runtime: str, job: Job, origin: str, requests: int) -> None:
    env = {"AZURE_OPENAI_ENDPOINT": origin} if job.client == "azure" else {}
    twins = rig.twins(job, runtime=runtime, env=env)
    twins.assert_both_work(job)
    assert twins.paced.totals(origin) == (requests, 0, 0)


def test_a_base_url_variable_that_was_set_is_paced(rig: Rig) -> None:
    job = Job("openai")
    twins = rig.twins(job, env={"OPENAI_BASE_URL": f"{OTHER_PROVIDER}/v1"})
    twins.assert_both_work(job)
    assert twins.paced.totals(OTHER_PROVIDER) == (1, 0, 0)


@pytest.mark.parametrize("flag", ["--host", "--env"])
@pytest.mark.parametrize(
    ("job", "host"),
    [
        pytest.param(Job("pygithub_pages", "$API_URL"), "api.github.com", id="link"),
        pytest.param(Job("requests", "$API_URL/moved"), "api.example.com", id="location"),
    ],
)
def test_a_url_in_a_reply_stays_on_the_line(rig: Rig, job: Job, host: str, flag: str) -> None:
    origin = f"https://{host}"
    value = host if flag == "--host" else f"API_URL={origin}"
    twins = rig.twins(job, flags=[flag, value], env={"API_URL": origin})
    twins.assert_both_work(job)
    assert twins.paced.totals(origin) == (2, 0, 0)
