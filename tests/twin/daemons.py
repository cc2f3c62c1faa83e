"""Starts real servers, and paceline's daemons in front of them."""

import itertools
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import httpx

SERVERS = Path(__file__).with_name("servers")
TABLES = {"proxy": "upstream", "gateway": "gateway"}
KEYS = 'idempotency = "keys.sqlite"'
# The network is ours alone, and outgoing connections take higher ports.
PORTS = itertools.count(20000)
# A user namespace has no user but root.
NGINX = """
user root; daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off; client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    %s
}
"""


def wait_until(ready: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not ready():
        assert time.monotonic() < deadline, "waited for 30 s"
        time.sleep(0.05)


@dataclass
class Daemon:
    process: subprocess.Popen[bytes]
    port: int
    log: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def said(self, words: str) -> bool:
        assert self.process.poll() is None, self.log.read_text()
        return words in self.log.read_text()

    def listens(self) -> bool:
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Site(ExitStack):
    """Programs that share a folder, and end with the block."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.config = folder / "paceline.toml"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder)}

    def start(self, port: int, *argv: str | Path) -> Daemon:
        log = self.folder / f"{port}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                argv, cwd=self.folder, env=self.env, stdout=output, stderr=output
            )
        self.callback(lambda: print(*argv, "said:\n", log.read_text()[-2000:]))
        self.enter_context(process)
        self.callback(process.kill)
        daemon = Daemon(process, port, log)
        wait_until(daemon.listens)
        return daemon

    def configure(self, command: str, url: str, *settings: str) -> None:
        self.config.write_text("\n".join([f"[{TABLES[command]}.app]", f'url = "{url}"', *settings]))

    def paceline(self, command: str, url: str, *settings: str, under: Sequence[str] = ()) -> Daemon:
        self.configure(command, url, *settings)
        port = next(PORTS)
        flags = [f"--config={self.config}", f"--listen={port}"]
        return self.start(port, *under, os.environ["PACELINE_BIN"], command, *flags)

    def nginx(self, servers: str) -> Daemon:
        """`servers` listen on PORT."""
        port = next(PORTS)
        config = self.folder / "nginx.conf"
        config.write_text(NGINX % servers.replace("PORT", str(port)))
        return self.start(port, "nginx", "-p", self.folder, "-c", config, "-e", "stderr")

    def shop(self) -> Daemon:
        port = next(PORTS)
        flags = [f"--app-dir={SERVERS}", f"--port={port}"]
        return self.start(port, sys.executable, "-m", "uvicorn", "shop:app", *flags)


def runs(shop: Daemon) -> int:
    """How many requests the shop has acted on."""
    return int(httpx.get(f"{shop.url}/runs").text)
