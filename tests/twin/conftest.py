"""The world that both twins run in: certificates, the mock APIs and a corporate proxy."""

import socket
import ssl
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
import trustme

pytest.register_assert_rewrite("twins")

from mock_api import MockApi  # noqa: E402
from twins import CORPORATE_ADDRESS, Rig  # noqa: E402


def pytest_sessionstart() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("these tests call real APIs' names; start them with tests/twin/run", 2)


def server_tls(ca: trustme.CA, address: str) -> ssl.SSLContext:
    rows = [line.split() for line in Path(__file__).with_name("hosts").read_text().splitlines()]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    names = [name for first, *rest in rows if first == address for name in rest]
    ca.issue_cert(*names).configure_cert(context)
    return context


@pytest.fixture(scope="session")
def rig(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Rig]:
    certs = tmp_path_factory.mktemp("certs")
    public, private = trustme.CA(), trustme.CA()
    public.cert_pem.write_to_path(certs / "public.pem")
    private.cert_pem.write_to_path(certs / "private.pem")
    private.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(certs / "client.pem")
    mutual = server_tls(public, "127.0.0.4")
    mutual.verify_mode = ssl.CERT_REQUIRED
    private.configure_trust(mutual)
    with MockApi().serving(
        ("127.0.0.2", 80, None),
        ("127.0.0.2", 443, server_tls(public, "127.0.0.2")),
        ("127.0.0.2", 8443, server_tls(public, "127.0.0.2")),
        ("127.0.0.3", 443, server_tls(private, "127.0.0.3")),
        ("127.0.0.4", 443, mutual),
    ) as api:
        yield Rig(api, certs, tmp_path_factory)


@pytest.fixture(scope="session")
def corporate_proxy(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """Its URL. It connects from an address of its own, so the mock can tell what it carried."""
    config = tmp_path_factory.mktemp("tinyproxy") / "config"
    config.write_text(
        f"Listen 127.0.0.1\nPort 3128\nBind {CORPORATE_ADDRESS}\nBasicAuth staff secret\n"
        "Timeout 60\nLogLevel Error\n"
    )
    with subprocess.Popen(["tinyproxy", "-d", "-c", config]) as proxy:
        try:
            for _ in range(100):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", 3128)) == 0:
                        break
                time.sleep(0.1)
            else:
                pytest.fail("tinyproxy did not start")
            yield "http://staff:secret@127.0.0.1:3128"
        finally:
            proxy.kill()
