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


@pytest.mark.parametrize(
    ("client", "host"), [("httpx_own_roots", "api.openai.com"), ("stripe", "api.stripe.com")]
)
def test_rejecting_our_certificate_costs_one_connection(rig: Rig, client: str, host: str) -> None:
    job = Job(client, f"https://{host}/items", calls=5)
    alone, paced = rig.twins(job, flags=["--host", host])
    assert alone.lost(job) == []
    assert paced.results[job.name][1:] == ["ok"] * 4
    assert paced.requests(job) <= alone.requests(job)
    assert len(paced.said(host, "certificate")) == 1
    assert not paced.said("saw no"), "the name was right, and the client did use the proxy"
