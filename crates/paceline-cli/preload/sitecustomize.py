"""Loaded into each Python process under `paceline run`, before the user's own `sitecustomize`.

Most clients obey HTTPS_PROXY. This takes those that do not to the paced hosts through the run's
proxy, and keeps the variables that the run added from overriding the program's own settings. It
imports no package, but adjusts each one as the program imports it.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from ssl import SSLContext
    from types import ModuleType
    from typing import Any

HERE = os.path.dirname(__file__)  # noqa: PTH120 (pathlib is slow to import)
PROXY = os.environ.get("PACELINE_RUN_PROXY", "")
HOSTS = os.environ.get("PACELINE_RUN_HOSTS", "")
ADDED = {
    name: os.environ.get(name) for name in os.environ.get("PACELINE_RUN_ADDED", "").split()
}
CREDENTIALS, _, ADDRESS = PROXY.partition("//")[2].partition("@")
# With this many roots, a context trusts the public web and pins nothing.
PUBLIC_ROOTS = 50
MOST_NOTED = 1024

unpaced: dict[str, int] = {}


def is_paced(scheme: str, authority: str, context: SSLContext | None) -> bool:
    """Whether to take this connection through the proxy. Counts it for the summary if not."""
    import re

    if authority == ADDRESS:
        return False
    if re.match(HOSTS, f"{scheme}://{authority}", re.IGNORECASE) and can_trust_us(context):
        return True
    host = re.sub(":443$" if scheme == "https" else ":80$", "", authority)
    count = unpaced.get(host, 0) + 1
    if count > 1 or len(unpaced) < MOST_NOTED:
        unpaced[host] = count
        # Written at each doubling, which is rare, and needs nothing to run at exit.
        if count & (count - 1) == 0:
            note(f"{(count + 1) // 2} {host}\n")
    return False


def note(line: str) -> None:
    from contextlib import suppress
    from pathlib import Path

    # The program may have changed its user.
    with suppress(OSError), Path(HERE).with_name("unpaced").open("a", encoding="utf-8") as notes:
        notes.write(line)


def can_trust_us(context: SSLContext | None) -> bool:
    import ssl
    from pathlib import Path

    if context is None or context.verify_mode == ssl.CERT_NONE:
        return True
    if hasattr(context, "_paceline_trusts"):
        return bool(context._paceline_trusts)
    try:
        ours = Path(HERE).with_name("authority.pem").read_text(encoding="ascii")
        roots = context.get_ca_certs(binary_form=True)
        trusts = ssl.PEM_cert_to_DER_cert(ours) in roots
        # A context with none reads the platform's as it needs them.
        if not trusts and not 0 < len(roots) < PUBLIC_ROOTS:
            context.load_verify_locations(cadata=ours)
            trusts = True
    except (OSError, NotImplementedError):
        trusts = False
    vars(context)["_paceline_trusts"] = trusts
    return trusts


def authority_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def authorization() -> str:
    from base64 import b64encode

    return "Basic " + b64encode(CREDENTIALS.encode()).decode()


def adjust_aiohttp(aiohttp: ModuleType) -> None:
    """A session reads HTTPS_PROXY only if it is told to."""
    connect = aiohttp.TCPConnector.connect
    url = sys.modules["yarl"].URL(f"http://{ADDRESS}")

    async def through_proxy(self: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        # Subclasses and resolvers lead elsewhere, and a fingerprint is for the host's own key.
        is_usual = type(self) is aiohttp.TCPConnector and not req.proxy
        is_usual &= type(self._resolver).__module__.startswith("aiohttp.")
        if is_usual and not self._get_fingerprint(req):
            scheme = "https" if req.is_ssl() else "http"
            authority = authority_of(req.url.raw_host, req.url.port)
            if is_paced(scheme, authority, self._get_ssl_context(req)):
                token = {"Proxy-Authorization": authorization()}
                req.update_proxy(url, None, token)
                if not req.is_ssl():
                    req.headers.update(token)
        return await connect(self, req, *args, **kwargs)

    for needed in ("_get_fingerprint", "_get_ssl_context"):
        getattr(aiohttp.TCPConnector, needed)
    aiohttp.TCPConnector.connect = through_proxy


def adjust_httpcore(httpcore: ModuleType) -> None:
    """An httpx client ignores HTTPS_PROXY if it is given a transport, or told to."""
    host, _, port = ADDRESS.rpartition(":")

    class Detour:
        """A network backend whose connections lead through the proxy."""

        def __init__(self, backend: Any, authority: str) -> None:
            headers = f"proxy-authorization: {authorization()}\r\npaceline-quiet: 1"
            self.head = f"CONNECT {authority} HTTP/1.1\r\n{headers}\r\n\r\n".encode()
            self.backend, self.sleep = backend, backend.sleep

        def connect_tcp(self, **options: Any) -> Any:
            stream = self.backend.connect_tcp(**{**options, "host": host, "port": int(port)})
            stream.write(self.head)
            return stream

    class AsyncDetour(Detour):
        async def connect_tcp(self, **options: Any) -> Any:
            stream = await self.backend.connect_tcp(**{**options, "host": host, "port": int(port)})
            await stream.write(self.head)
            return stream

    def divert(connection: Any, detour: type[Detour]) -> None:
        init = connection.__init__

        def diverted(self: Any, *args: Any, **options: Any) -> None:
            origin, backend = options.get("origin"), options.get("network_backend")
            is_usual = type(backend).__module__.startswith(f"{httpcore.__name__}.")
            # A pool gives `retries` for a connection to a host, and not for one to a proxy.
            if origin and is_usual and "retries" in options and not options.get("uds"):
                scheme = origin.scheme.decode().replace("ws", "http")
                authority = authority_of(origin.host.decode(), origin.port)
                context = options.get("ssl_context") if scheme == "https" else None
                if is_paced(scheme, authority, context):
                    options.update(network_backend=detour(backend, authority), local_address=None)
            init(self, *args, **options)

        connection.__init__ = diverted

    divert(httpcore.HTTPConnection, Detour)
    divert(httpcore.AsyncHTTPConnection, AsyncDetour)


def is_ours(name: str) -> bool:
    return name in ADDED and os.environ.get(name) == ADDED[name]


def adjust_requests(requests: ModuleType) -> None:
    """requests lets the environment outrank a session's own roots and proxies."""
    merge = requests.Session.merge_environment_settings

    def merged(self: Any, url: str, proxies: Any, stream: Any, verify: Any, cert: Any) -> Any:
        settings = merge(self, url, proxies, stream, verify, cert)
        if verify in (None, True) and self.verify is not True and is_ours("REQUESTS_CA_BUNDLE"):
            settings["verify"] = self.verify if verify is None else verify
        own, chosen = self.proxies or {}, settings["proxies"]
        for scheme in ("http", "https"):
            if chosen and chosen.get(scheme) == PROXY and (scheme in own or "all" in own):
                chosen[scheme] = own.get(scheme, own.get("all"))
        return settings

    requests.Session.merge_environment_settings = merged


def adjust_dotenv(dotenv: ModuleType) -> None:
    """A `.env` file sets only the variables that are unset, as the run's own were."""
    file = dotenv.main.DotEnv
    load = file.set_as_environment_variables

    def loaded(self: Any) -> Any:
        names = {name.upper() for name, value in self.dict().items() if value}
        for name in ADDED:
            if name.upper() in names and is_ours(name):
                del os.environ[name]
        return load(self)

    file.set_as_environment_variables = loaded


class Adjuster:
    """An import hook that finds nothing itself."""

    def __init__(self, adjustments: dict[str, Callable[[ModuleType], None]]) -> None:
        self.adjustments = adjustments
        self.finding: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.adjustments or name in self.finding:
            return None
        from contextlib import suppress
        from importlib.machinery import SourceFileLoader
        from importlib.util import find_spec

        self.finding.add(name)
        try:
            spec = find_spec(name)
        finally:
            self.finding.discard(name)
        # Any other kind of loader may serve further modules too.
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            # A version that we do not know goes unpaced, and must not fail.
            with suppress(AttributeError, KeyError):
                self.adjustments[name](module)

        vars(spec.loader)["exec_module"] = exec_module
        return spec


def run_users_own() -> None:
    """Imports the `sitecustomize` that this one hides."""
    sys.path[:] = [entry for entry in sys.path if entry != HERE]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if PROXY and HOSTS:
    adjuster = Adjuster(
        {
            "aiohttp": adjust_aiohttp,
            "dotenv": adjust_dotenv,
            "httpcore": adjust_httpcore,
            "httpcore2": adjust_httpcore,
            "requests": adjust_requests,
        }
    )
    sys.meta_path.insert(0, adjuster)
run_users_own()
