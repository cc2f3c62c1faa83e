"""Goes past each stated limit, and times the refusal."""

import asyncio
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import repeat
from pathlib import Path

from figures import Figure
from proxy_load import chunk
from proxy_servers import KIB, MIB
from scale_rig import BLOCK, CASE_SECONDS, Rig, expect, request, rig

# Refusals take a few milliseconds; this leaves room for a busy machine, and none for a timeout.
QUICK_MS = 250
# The defaults.
MAX_QUEUE, MAX_CONNECTIONS, MAX_HEADER, MAX_CONFIG = 4096, 10_000, 64 * KIB, MIB
MAX_KEYED_REQUEST, MAX_BODY_MEMORY, MAX_REPLAY = 8 * MIB, 256 * MIB, 32 * MIB
# A key is refused only while every other has a call, and each such call takes four descriptors.
MAX_KEYS = 1000
PAST = 10


def store(files: Path, name: str) -> str:
    return f'idempotency = "{files / name}.sqlite"\n'


def timed(answer: str, wanted: str, start: float) -> list[Figure]:
    took = (time.monotonic() - start) * 1000
    if answer != wanted:
        return [Figure(f"ms to {wanted} (got {answer})", None, QUICK_MS)]
    return [Figure(f"ms to {answer}", took, QUICK_MS)]


async def refusal(on: Rig, pieces: Iterable[bytes], wanted: str) -> list[Figure]:
    """Reads while it sends, as a client must that is to see an early answer."""
    start = time.monotonic()
    connection = await on.connect()
    sending = asyncio.create_task(connection.send(pieces))
    figures = timed(await connection.answer(), wanted, start)
    sending.cancel()
    with suppress(asyncio.CancelledError, ConnectionError):
        await sending
    return figures


async def queue(files: Path) -> list[Figure]:
    async with rig("proxy", "max_concurrency = 1", files) as on:
        on.upstream.open.clear()
        await on.begin(repeat(request(), MAX_QUEUE + 1))
        await on.until("queued", MAX_QUEUE)
        return await refusal(on, request(), "503 queue_full")


async def keys(files: Path) -> list[Figure]:
    async with rig("proxy", f"max_keys = {MAX_KEYS}", files) as on:
        on.upstream.open.clear()
        await on.begin(request(f"Authorization: Bearer {key}") for key in range(MAX_KEYS))
        await on.until("in_flight", MAX_KEYS)
        return await refusal(on, request("Authorization: Bearer new"), "503 too_many_keys")


async def connections(files: Path) -> list[Figure]:
    async with rig("proxy", "", files) as on:
        for _ in range(MAX_CONNECTIONS):
            await on.connect()
        await on.until("open_connections", MAX_CONNECTIONS)
        return await refusal(on, request(), "503 too_many_connections")


async def header(files: Path) -> list[Figure]:
    async with rig("proxy", "", files) as on:
        return await refusal(on, request("Long: " + "x" * MAX_HEADER * PAST), "431")


async def body_memory(files: Path) -> list[Figure]:
    """The proxy refuses nothing here: it sends whole what it has no room to keep."""
    uploads = MAX_BODY_MEMORY * PAST // MAX_REPLAY
    async with rig("proxy", "", files) as on:
        on.upstream.open.clear()
        held = await on.begin(repeat(request(body=b"x" * MAX_REPLAY), uploads))
        on.upstream.open.set()
        expect([await it.answer() for it in held], {"200": uploads})
        peak = on.process.server.memory_kib("VmHWM") // KIB
        return [Figure(f"peak MiB, with {uploads} uploads of 32 MiB open; all got 200", peak)]


async def keyed_memory(files: Path) -> list[Figure]:
    body = b"x" * MAX_KEYED_REQUEST
    async with rig("gateway", store(files, "memory"), files) as on:
        heads = [
            request(f"Idempotency-Key: {key}", body=body)[0]
            for key in range(MAX_BODY_MEMORY // len(body))
        ]
        await on.begin([head, body[:-1]] for head in heads)
        return await refusal(on, request("Idempotency-Key: new", body=body), "503 queue_full")


async def keyed_size(files: Path) -> list[Figure]:
    size = MAX_KEYED_REQUEST * PAST
    declared = request("Idempotency-Key: declared", body=b"x" * size)
    head = declared[0].replace(b"Content-Length: %d" % size, b"Transfer-Encoding: chunked")
    chunked = [head, *repeat(chunk(BLOCK), size // len(BLOCK)), chunk(b"")]
    async with rig("gateway", store(files, "size"), files) as on:
        return [
            Figure(f"{figure.name}, {name}", figure.value, figure.at_most)
            for name, pieces in {"declared": declared, "chunked": chunked}.items()
            for figure in await refusal(on, pieces, "413 request_too_large")
        ]


async def store_size(files: Path) -> list[Figure]:
    async with rig("gateway", store(files, "full") + 'max_store_size = "1MiB"', files) as on:
        filling = (
            request(f"Idempotency-Key: {key}", body=b"x", reply_blocks=1)
            for key in range(MIB * PAST // len(BLOCK))
        )
        await on.call(filling, at_once=1)
        return await refusal(on, request("Idempotency-Key: new", body=b"x"), "503 key_store_full")


async def config_size(files: Path) -> list[Figure]:
    file = files / "large.toml"
    file.write_text(
        '[upstream.api]\nurl = "http://127.0.0.1:1"\n' + "#\n" * (MAX_CONFIG * PAST // 2)
    )
    start = time.monotonic()
    check = await asyncio.create_subprocess_exec(
        os.environ["PACELINE_BIN"], "check", file, stderr=asyncio.subprocess.PIPE
    )
    _, error = await asyncio.wait_for(check.communicate(), CASE_SECONDS)
    named = "naming the limit" if b"1 MiB" in error else error.decode().strip()
    return timed(f"exit {check.returncode}, {named}", "exit 1, naming the limit", start)


LIMITS = {
    "past-queue": queue,
    "past-keys": keys,
    "past-connections": connections,
    "past-header-size": header,
    "past-body-memory": body_memory,
    "past-keyed-memory": keyed_memory,
    "past-keyed-size": keyed_size,
    "past-store-size": store_size,
    "past-config-size": config_size,
}
