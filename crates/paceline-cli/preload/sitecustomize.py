"""Loaded into each Python process under `paceline run`, before the user's own `sitecustomize`.

Some clients ignore HTTPS_PROXY, and the rest let it override the program's own settings. So this
hides what the run added from the common ones, and takes only their connections to paced hosts
through the run's proxy. It imports no package, but adjusts each one as the program imports it.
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
ADDED = {name: os.environ.get(name) for name in os.environ.get("PACELINE_RUN_ADDED", "").split()}
TOKEN, _, ADDRESS = PROXY.partition("//")[2].partition(":")[2].partition("@")
PROXY_HOST, _, PROXY_PORT = ADDRESS.rpartition(":")
# The packages whose connections are diverted below.
DIVERTED = ("aiohttp", "botocore", "httpx", "httpx2", "requests", "urllib")
# With this many roots, a context trusts the public web and pins nothing.
PUBLIC_ROOTS = 50
MOST_NOTED = 1024

unpaced: dict[str, int] = {}


def is_paced(scheme: str, authority: str, trusts_us: Callable[[], bool]) -> bool:
    """Whether to take this connection through the proxy. Counts it for the summary if not."""
    import re

    if authority == ADDRESS:
        return False
    is_chosen = re.match(HOSTS, f"{scheme}://{authority}", re.IGNORECASE)
    if is_chosen and (scheme == "http" or trusts_us()):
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
    with suppress(OSError), Path(HERE, "unpaced").open("a", encoding="utf-8") as notes:
        notes.write(line)


def read(*path: str) -> str:
    from pathlib import Path

    try:
        return Path(*path).read_text(encoding="latin-1")
    except OSError:
        return ""


def gain_trust(context: SSLContext | None) -> bool:
    """Whether the context trusts us, as it is made to unless it pins its roots."""
    import ssl

    if context is None or context.verify_mode == ssl.CERT_NONE:
        return True
    if "_paceline_trusts" not in vars(context):
        try:
            ours, roots = read(HERE, "authority.pem"), context.get_ca_certs(binary_form=True)
            trusts = ssl.PEM_cert_to_DER_cert(ours) in roots
            # A context with none reads the platform's as it needs them.
            if not trusts and not 0 < len(roots) < PUBLIC_ROOTS:
                context.load_verify_locations(cadata=ours)
                trusts = True
        except (OSError, ValueError, NotImplementedError):
            trusts = False
        vars(context)["_paceline_trusts"] = trusts
    return bool(vars(context)["_paceline_trusts"])


def authority_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def authorization() -> str:
    from base64 import b64encode

    return "Basic " + b64encode(f"direct:{TOKEN}".encode()).decode()


def connect_head(authority: str) -> bytes:
    headers = f"proxy-authorization: {authorization()}\r\npaceline-quiet: 1"
    return f"CONNECT {authority} HTTP/1.1\r\n{headers}\r\n\r\n".encode()


def is_ours(name: str) -> bool:
    return name in ADDED and os.environ.get(name) == ADDED[name]


def adjust_urllib(request: ModuleType) -> None:
    """Every client reads the proxy variables through this one function."""
    getproxies = request.getproxies

    def own_proxies() -> Any:
        if sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] not in DIVERTED:
            return getproxies()
        hidden = {name.lower().partition("_")[0] for name in ADDED}
        return {
            scheme: url
            for scheme, url in getproxies().items()
            if url != PROXY or scheme not in hidden
        }

    vars(request)["getproxies"] = own_proxies


def adjust_http_client(client: ModuleType) -> None:
    connect = client.HTTPConnection.connect

    def diverted(self: Any) -> None:
        context, authority = getattr(self, "_context", None), authority_of(self.host, self.port)
        dial = getattr(self, "_create_connection", None)
        is_usual = dial is client.socket.create_connection and not self._tunnel_host
        scheme = "https" if context else "http"
        if not is_usual or not is_paced(scheme, authority, lambda: gain_trust(context)):
            return connect(self)  # type: ignore[no-any-return]

        def detour(_: Any, timeout: Any, *__: Any) -> Any:
            stream = client.socket.create_connection((PROXY_HOST, int(PROXY_PORT)), timeout)
            stream.sendall(connect_head(authority))
            return stream

        self._create_connection = detour
        try:
            connect(self)
        finally:
            self._create_connection = dial

    client.HTTPConnection.connect = diverted


def adjust_urllib3(connection: ModuleType) -> None:
    new_conn = connection.HTTPConnection._new_conn

    def trusts_us(self: Any) -> bool:
        if self.assert_fingerprint or self.ca_cert_data not in (None, read(HERE, "authority.pem")):
            return False
        if not self.ca_certs or self.cert_reqs in ("CERT_NONE", 0):
            return not self.ca_cert_dir and gain_trust(self.ssl_context)
        ours, roots = read(HERE, "authority.pem"), read(os.fspath(self.ca_certs))
        if ours not in roots and roots.count("BEGIN CERTIFICATE") >= PUBLIC_ROOTS:
            self.ca_cert_data = ours
        return ours in roots or self.ca_cert_data == ours

    def diverted(self: Any) -> Any:
        scheme = "https" if isinstance(self, connection.HTTPSConnection) else "http"
        authority = authority_of(self.host, self.port)
        is_usual = not self.proxy and self._dns_host.rstrip(".") == self.host
        is_usual &= getattr(self, "server_hostname", None) in (None, self.host)
        if not is_usual or not is_paced(scheme, authority, lambda: trusts_us(self)):
            return new_conn(self)
        own = self._dns_host, self.port, self.source_address
        self._dns_host, self.port, self.source_address = PROXY_HOST, int(PROXY_PORT), None
        try:
            stream = new_conn(self)
        finally:
            self._dns_host, self.port, self.source_address = own
        stream.sendall(connect_head(authority))
        return stream

    # Versions before 1.26 lack some of what is read above.
    if sys.modules["urllib3._version"].__version__ >= "1.26":
        connection.HTTPConnection._new_conn = diverted


def adjust_aiohttp(aiohttp: ModuleType) -> None:
    connect = aiohttp.TCPConnector.connect
    url = sys.modules["yarl"].URL(f"http://{ADDRESS}")

    async def through_proxy(self: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        # Subclasses and resolvers lead elsewhere, and a fingerprint is for the host's own key.
        is_usual = type(self) is aiohttp.TCPConnector and not req.proxy
        is_usual &= type(self._resolver).__module__.startswith("aiohttp.")
        if is_usual and not self._get_fingerprint(req):
            scheme = "https" if req.is_ssl() else "http"
            authority = authority_of(req.url.raw_host, req.url.port)
            if is_paced(scheme, authority, lambda: gain_trust(self._get_ssl_context(req))):
                token = {"Proxy-Authorization": authorization()}
                req.update_proxy(url, None, token)
                if not req.is_ssl():
                    req.headers.update(token)
        return await connect(self, req, *args, **kwargs)

    for needed in ("_get_fingerprint", "_get_ssl_context"):
        getattr(aiohttp.TCPConnector, needed)
    aiohttp.TCPConnector.connect = through_proxy


def adjust_httpcore(httpcore: ModuleType) -> None:
    address = {"host": PROXY_HOST, "port": int(PROXY_PORT)}

    class Detour:
        """A network backend whose connections lead through the proxy."""

        def __init__(self, backend: Any, authority: str) -> None:
            self.head = connect_head(authority)
            self.backend, self.sleep = backend, backend.sleep

        def connect_tcp(self, **options: Any) -> Any:
            stream = self.backend.connect_tcp(**{**options, **address})
            stream.write(self.head)
            return stream

    class AsyncDetour(Detour):
        async def connect_tcp(self, **options: Any) -> Any:
            stream = await self.backend.connect_tcp(**{**options, **address})
            await stream.write(self.head)
            return stream

    def divert(connection: Any, detour: type[Detour]) -> None:
        init = connection.__init__

        def diverted(self: Any, *args: Any, **options: Any) -> None:
            origin, backend = options.get("origin"), options.get("network_backend")
            is_usual = type(backend).__module__.partition(".")[0] == httpcore.__name__
            # A pool gives `retries` for a connection to a host, and not for one to a proxy.
            if origin and is_usual and "retries" in options and not options.get("uds"):
                scheme = origin.scheme.decode().replace("ws", "http")
                authority = authority_of(origin.host.decode(), origin.port)
                if is_paced(scheme, authority, lambda: gain_trust(options.get("ssl_context"))):
                    options.update(network_backend=detour(backend, authority), local_address=None)
            init(self, *args, **options)

        connection.__init__ = diverted

    divert(httpcore.HTTPConnection, Detour)
    divert(httpcore.AsyncHTTPConnection, AsyncDetour)


def adjust_httpx(config: ModuleType) -> None:
    """Alone it would trust certifi's file, to which the user may have added."""
    create = config.create_ssl_context

    def created(*args: Any, **options: Any) -> Any:
        context, certifi = create(*args, **options), sys.modules.get("certifi")
        is_usual = not args and options.get("verify", True) is True
        if certifi and is_usual and is_ours("SSL_CERT_FILE"):
            context.load_verify_locations(certifi.where())
        return context

    vars(config)["create_ssl_context"] = created


def adjust_requests(requests: ModuleType) -> None:
    """It lets REQUESTS_CA_BUNDLE outrank the roots that it would use alone."""
    merge = requests.Session.merge_environment_settings

    def merged(self: Any, url: str, proxies: Any, stream: Any, verify: Any, cert: Any) -> Any:
        settings = merge(self, url, proxies, stream, verify, cert)
        if is_ours("REQUESTS_CA_BUNDLE") and settings["verify"] == ADDED["REQUESTS_CA_BUNDLE"]:
            own = os.environ.get("CURL_CA_BUNDLE") or verify or self.verify
            # A connection that comes by the proxy variable is not given our certificate.
            if own is not True or PROXY not in settings["proxies"].values():
                settings["verify"] = own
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
            "http.client": adjust_http_client,
            "httpcore": adjust_httpcore,
            "httpcore2": adjust_httpcore,
            "httpx._config": adjust_httpx,
            "requests": adjust_requests,
            "urllib.request": adjust_urllib,
            "urllib3.connection": adjust_urllib3,
        }
    )
    sys.meta_path.insert(0, adjuster)
run_users_own()
