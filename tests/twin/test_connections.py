"""Sharing an HTTP/2 connection costs a caller nothing that it had with one of its own."""

import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

import pytest

from upstreams import WAYS, Upstream


@pytest.fixture(params=WAYS)
def up(tmp_path: Path, request: pytest.FixtureRequest) -> Iterator[Upstream]:
    with Upstream(tmp_path, request.param) as upstream:
        yield upstream


@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
def test_a_stream_limit_does_not_cap_concurrency(up: Upstream, warm: bool) -> None:
    url = up.reach(up.node()[0])
    if warm:
        assert up.curl(f"{url}/version") == "2.0"
    flags = ["--parallel", "--parallel-immediate", "--parallel-max", "300"]
    assert Counter(up.curl(*flags, f"{url}/crowd/300?[1-300]").splitlines()) == {"300": 300}


def test_clients_that_stop_reading_stall_nobody(up: Upstream) -> None:
    url = up.reach(up.node()[0])
    # Three can fill a usual connection window, and eight always do.
    for _ in range(8):
        assert up.enter_context(up.client.stream("GET", f"{url}/blocks/2000")).status_code == 200
    # Meanwhile every buffer on the way fills up.
    for _ in range(10):
        time.sleep(0.2)
        assert len(up.client.get(f"{url}/blocks/16").content) == 1 << 20


def test_a_large_response_header_arrives(up: Upstream) -> None:
    reply = up.client.get(f"{up.reach(up.node()[0])}/header/20000")
    assert reply.status_code == 200
    assert len(reply.headers["x-large"]) == 20000


@pytest.mark.parametrize(("method", "body"), [("GET", None), ("POST", "order")])
def test_a_client_that_half_closes_is_answered(up: Upstream, method: str, body: str | None) -> None:
    scheme, address = up.reach(up.brief_nginx("https")).split("://")
    client = HTTPConnection(address, timeout=10)
    if scheme == "https":
        client = HTTPSConnection(address, timeout=10, context=up.tls)
    with closing(client):
        client.request(method, "/", body)
        # A TLS socket's own method would stop decrypting too.
        socket.socket.shutdown(client.sock, socket.SHUT_WR)
        assert client.getresponse().read() == b"ok"
