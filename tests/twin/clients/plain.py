"""General HTTP clients. A URL may hold `$NAME`, and most of them GET it with the tag appended."""

import asyncio
import json
import os
import ssl
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from os.path import expandvars
from pathlib import Path

Call = Callable[[str], str]
CERTS = Path(os.environ["TWIN_CERTS"])


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"}


def get(client: object, key: str, url: str) -> Call:
    def call(tag: str) -> str:
        reply = client.get(f"{expandvars(url)}/{tag}", headers=bearer(key))
        reply.raise_for_status()
        return reply.json()["text"]

    return call


def requests(key: str, url: str, **settings: object) -> Call:
    from requests import Session

    session = Session()
    for name, value in settings.items():
        setattr(session, name, value)
    return get(session, key, url)


requests_verify = partial(requests, verify=str(CERTS / "private.pem"))
requests_cert = partial(requests, cert=str(CERTS / "client.pem"))
requests_proxies = partial(requests, proxies={"https": os.environ.get("TWIN_PROXY")})


def requests_dotenv(key: str, url: str) -> Call:
    from dotenv import load_dotenv

    load_dotenv(".env")
    return requests(key, url)


def requests_adapter(key: str, url: str) -> Call:
    """Its roots are in a context, which requests drops if it has any proxy."""
    from requests import Session

    session = Session()
    context = ssl.create_default_context(cafile=CERTS / "private.pem")
    session.get_adapter(url).init_poolmanager(1, 1, ssl_context=context)
    return get(session, key, url)


def urllib(key: str, url: str) -> Call:
    from urllib.request import Request, urlopen

    return lambda tag: json.load(urlopen(Request(f"{url}/{tag}", headers=bearer(key))))["text"]


def httpx(key: str, url: str, **settings: object) -> Call:
    from httpx import Client

    return get(Client(**settings), key, url)


def httpx_dotenv(key: str, url: str) -> Call:
    from dotenv import load_dotenv

    load_dotenv(".env")
    return httpx(key, url)


def httpx_environ(key: str, url: str) -> Call:
    os.environ["HTTPS_PROXY"] = os.environ["TWIN_PROXY"]
    return httpx(key, url)


def httpx_transport(key: str, url: str) -> Call:
    from httpx import HTTPTransport

    return httpx(key, url, transport=HTTPTransport())


def httpx_async_transport(key: str, url: str) -> Call:
    from httpx import AsyncClient, AsyncHTTPTransport

    async def call(tag: str) -> str:
        async with AsyncClient(transport=AsyncHTTPTransport(), headers=bearer(key)) as client:
            return (await client.get(f"{url}/{tag}")).raise_for_status().json()["text"]

    return lambda tag: asyncio.run(call(tag))


def httpx_own_roots(key: str, url: str) -> Call:
    return httpx(key, url, verify=ssl.create_default_context(cafile=CERTS / "public.pem"))


def httpx_tenacity(key: str, url: str) -> Call:
    from httpx import Client
    from tenacity import retry, stop_after_delay, wait_random_exponential

    client = Client(headers=bearer(key))

    @retry(wait=wait_random_exponential(max=2), stop=stop_after_delay(90), reraise=True)
    def call(tag: str) -> str:
        return client.post(expandvars(url), json={"order": tag}).raise_for_status().json()["text"]

    return call


def aiohttp(key: str, url: str) -> Call:
    from aiohttp import ClientSession

    async def call(tag: str) -> str:
        async with ClientSession(headers=bearer(key)) as session:
            reply = await session.get(f"{url}/{tag}", raise_for_status=True)
            return (await reply.json())["text"]

    return lambda tag: asyncio.run(call(tag))


def command(*words: str) -> str:
    done = subprocess.run(words, capture_output=True, text=True)
    return done.stderr if done.returncode else json.loads(done.stdout)["text"]


def curl(key: str, url: str) -> Call:
    return lambda tag: command("curl", "-fsS", "--oauth2-bearer", key, f"{url}/{tag}")


def curl_own_roots(key: str, url: str) -> Call:
    roots = str(CERTS / "public.pem")
    return lambda tag: command("curl", "--cacert", roots, "-fsS", f"{url}/{tag}")


def go(key: str, url: str) -> Call:
    return lambda tag: command("go-get", key, f"{url}/{tag}")


def own_preload(key: str, url: str) -> Call:
    call = aiohttp(key, url)
    return lambda tag: call(tag) if hasattr(sys, "preloaded") else "no preload"


def admin_status(key: str, url: str) -> Call:
    """Makes a call, then returns what the admin port says."""
    from requests import get

    call = requests(key, url)
    return lambda tag: call(tag) and get(os.environ["TWIN_STATUS"]).text
