"""The program still decides whom to trust, and who it is."""

import pytest

from twins import NODES, Job, Rig

# The first would be paced, if paceline could verify it.
PRIVATE = ["https://private.openai.azure.com/items", "https://private.example.org/items"]


@pytest.mark.parametrize(
    ("runtime", "client", "variable"),
    [
        ("python", "requests_verify", "REQUESTS_CA_BUNDLE"),
        ("python", "requests_dotenv", "REQUESTS_CA_BUNDLE"),
        ("python", "httpx_dotenv", "SSL_CERT_FILE"),
        *[(node, "fetch_private_ca", "NODE_EXTRA_CA_CERTS") for node in NODES],
    ],
)
def test_roots_that_the_program_sets_win(
    rig: Rig, runtime: str, client: str, variable: str
) -> None:
    trusted = [Job(client, url, calls=2, name=f"n{n}") for n, url in enumerate(PRIVATE)]
    distrusted = Job(client, "https://api.openai.com/items", calls=2)
    files = {".env": f"{variable}={rig.certs / 'private.pem'}\n"}
    # If it were set, the variable would win alone too.
    twins = rig.twins(*trusted, distrusted, runtime=runtime, env={variable: None}, files=files)
    for job in trusted:
        twins.assert_both_work(job)
    for outcome in twins:
        assert len(outcome.lost(distrusted)) == 2
        assert outcome.sent(distrusted) == []


@pytest.mark.parametrize(
    ("runtime", "client"), [("python", "httpx"), *[(n, "fetch") for n in NODES]]
)
def test_an_untrusted_server_gets_no_key(rig: Rig, runtime: str, client: str) -> None:
    job = Job(client, PRIVATE[0])
    for outcome in rig.twins(job, runtime=runtime):
        assert outcome.seen == []
        assert "certificate" in outcome.lost(job)[0]


@pytest.mark.parametrize(
    ("runtime", "client"), [("python", "requests_cert"), *[(n, "https_cert") for n in NODES]]
)
def test_mutual_tls_loses_nothing(rig: Rig, runtime: str, client: str) -> None:
    job = Job(client, "https://mutual.openai.azure.com/items", calls=8, at_once=4)
    twins = rig.twins(job, runtime=runtime)
    twins.assert_both_work(job)
    assert len(twins.paced.said("mutual.openai.azure.com", "certificate")) == 1


def test_roots_in_an_adapter_are_kept(rig: Rig) -> None:
    jobs = [Job("requests_adapter", url, calls=2, name=f"n{n}") for n, url in enumerate(PRIVATE)]
    twins = rig.twins(*jobs, env={"REQUESTS_CA_BUNDLE": None})
    for job in jobs:
        twins.assert_both_work(job)


@pytest.mark.parametrize(
    ("client", "host", "lost"),
    [
        ("httpx_own_roots", "api.openai.com", 0),
        ("stripe", "api.stripe.com", 0),
        ("curl_own_roots", "api.openai.com", 1),
    ],
)
def test_pinned_roots_cost_at_most_one_connection(
    rig: Rig, client: str, host: str, lost: int
) -> None:
    job = Job(client, f"https://{host}/items", calls=8, at_once=8)
    alone, paced = rig.twins(job, flags=["--host", host])
    assert (len(alone.lost(job)), len(paced.lost(job))) == (0, lost)
    assert paced.requests(job) <= alone.requests(job)
    assert len(paced.said(host, "certificate")) == 1
    assert not paced.said("saw no"), "the name was right, and the client did use the proxy"
