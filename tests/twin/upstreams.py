"""HTTP/2 servers with TLS, reached alone or through either daemon."""

import signal
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import trustme

from daemons import PORTS, SERVERS, TABLES, Daemon, Site

WAYS = ["alone", *TABLES]
HOST = "shop.example.com"


class Upstream(Site):
    """Its programs see `hosts` as /etc/hosts, which a test may then change."""

    daemon: Daemon | None = None

    def __init__(self, folder: Path, way: str) -> None:
        super().__init__(folder)
        self.way = way
        self.pem, self.hosts, roots = folder / "server.pem", folder / "hosts", folder / "roots.pem"
        ca = trustme.CA()
        ca.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(self.pem)
        ca.cert_pem.write_to_path(roots)
        self.env |= dict.fromkeys(["SSL_CERT_FILE", "CURL_CA_BUNDLE"], str(roots))
        self.tls = ssl.create_default_context(cafile=roots)
        self.client = self.enter_context(httpx.Client(verify=self.tls))
        self.hosts.write_text(f"127.0.0.1 {HOST}\n")
        mount = 'mount --bind "$0" /etc/hosts; exec "$@"'
        self.under = ["unshare", "--mount", "sh", "-ec", mount, str(self.hosts)]

    def reach(self, url: str) -> str:
        """The URL that a client is given."""
        if self.way == "alone":
            return url
        self.daemon = self.paceline(self.way, url, under=self.under)
        return self.daemon.url

    @contextmanager
    def suspended(self) -> Iterator[None]:
        if self.daemon:
            self.daemon.process.send_signal(signal.SIGSTOP)
        yield
        if self.daemon:
            self.daemon.process.send_signal(signal.SIGCONT)

    def node(self) -> tuple[str, str]:
        """The URLs of the API and of its relay."""
        api, relay = next(PORTS), next(PORTS)
        self.start(api, "node22", SERVERS / "http2.js", str(api), str(relay), self.pem)
        return f"https://{HOST}:{api}", f"https://{HOST}:{relay}"

    def brief_nginx(self, scheme: str) -> str:
        """The URL of an nginx that keeps an idle connection for 2 s."""
        nginx = self.nginx(f"""server {{
            listen PORT {"ssl http2" if scheme == "https" else ""};
            ssl_certificate {self.pem}; ssl_certificate_key {self.pem};
            keepalive_timeout 2s;
            return 200 ok;
        }}""")
        return f"{scheme}://{HOST}:{nginx.port}"

    def curl(self, *arguments: str) -> str:
        argv = [*self.under, "curl", "--no-progress-meter", *arguments]
        return subprocess.check_output(argv, env=self.env, text=True, timeout=60)
