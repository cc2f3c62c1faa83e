"""The proxies under test and their upstream, each on a free loopback port with its own prefix."""

import asyncio
import json
import os
import shutil
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from measure import JobError
from servers import NGINX_PATHS, POLL_SECONDS, START_SECONDS, free_port, started, text_so_far

KIB = 1024
MIB = 1024 * KIB
SMALL_BYTES = KIB
LARGE_BYTES = 10 * MIB

NGINX = """
daemon off;
worker_processes {workers};
master_process {master};
pid nginx.pid;
error_log stderr crit;
events {{ worker_connections 8192; }}
http {{
    {paths}
    access_log off;
    keepalive_requests 100000000;
    client_max_body_size 0;
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    {http}
    upstream next {{ server 127.0.0.1:{next_port}; keepalive 1024; keepalive_requests 100000000; }}
    server {{ {server} }}
}}
"""

# `return` answers before it has read a body, so uploads are read by a hop that then drops them.
UPSTREAM = """
    listen 127.0.0.1:{port} backlog=4096;
    listen 127.0.0.1:{tls_port} ssl;
    ssl_protocols TLSv1.3;
    ssl_certificate {files}/certificate.pem;
    ssl_certificate_key {files}/key.pem;
    default_type application/json;
    location = /small {{ return 200 '{reply}'; }}
    location = /large {{ root {files}; sendfile on; }}
    location / {{
        client_body_buffer_size 11m;
        proxy_pass_request_body off;
        proxy_set_header Content-Length "";
        proxy_set_header Connection "";
        rewrite ^ /small break;
        proxy_pass http://next;
    }}
"""

NGINX_PROXY = """
    listen 127.0.0.1:{port} backlog=4096 {reuseport};
    proxy_max_temp_file_size 0;
    proxy_ssl_protocols TLSv1.3;
    {tuning}
    location / {{ proxy_pass {scheme}://next; }}
"""

HAPROXY = """
global
    nbthread 1
    maxconn 4096
defaults
    mode http
    http-reuse always
    timeout connect 10s
    timeout client 60s
    timeout server 60s
listen bench
    bind 127.0.0.1:{port}
    server next 127.0.0.1:{next_port}
"""


def find(program: str) -> str:
    # Debian puts servers in /usr/sbin, which only root has on its PATH.
    if found := shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])):
        return found
    raise JobError(f"{program} is missing: run `apt-get install {program}`")


@dataclass(frozen=True)
class Server:
    """A listening program, measured together with its worker processes."""

    port: int
    pid: int

    def processes(self) -> list[Path]:
        everyone = Path("/proc").glob("[0-9]*")
        children = [process for process in everyone if stat(process)[1:2] == [str(self.pid)]]
        return [Path(f"/proc/{self.pid}"), *children]

    def cpu_seconds(self) -> float:
        """User and system time."""
        ticks = sum(int(field) for process in self.processes() for field in stat(process)[11:13])
        return ticks / os.sysconf("SC_CLK_TCK")

    def memory_kib(self, field: str) -> int:
        """`VmRSS` is what is resident now, and `VmHWM` its peak."""
        statuses = "".join((process / "status").read_text() for process in self.processes())
        return sum(int(line.split()[1]) for line in statuses.splitlines() if line.startswith(field))


def stat(process: Path) -> list[str]:
    """The fields after a process's name, or none if it has ended."""
    try:
        return (process / "stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


@asynccontextmanager
async def listening(argv: list[str], port: int, prefix: Path) -> AsyncIterator[Server]:
    async with started(argv, f"http://127.0.0.1:{port}", prefix / "log") as program:
        try:
            for _ in range(round(START_SECONDS / POLL_SECONDS)):
                await asyncio.sleep(POLL_SECONDS)
                if program.process.returncode is not None or accepts(port):
                    break
            if program.process.returncode is not None or not accepts(port):
                raise JobError(f"{argv[0]} did not start: {text_so_far(program.log).strip()}")
            yield Server(port, program.process.pid)
        finally:
            # Killing nginx's master outright would leave its workers running.
            with suppress(ProcessLookupError, TimeoutError):
                program.process.terminate()
                await asyncio.wait_for(program.process.wait(), START_SECONDS)


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def nginx_argv(
    prefix: Path, server: str, next_port: int, workers: int = 1, http: str = ""
) -> list[str]:
    master = "on" if workers > 1 else "off"
    config = prefix / "nginx.conf"
    config.write_text(
        NGINX.format(
            paths=NGINX_PATHS,
            workers=workers,
            master=master,
            next_port=next_port,
            server=server,
            http=http,
        )
    )
    return [find("nginx"), "-p", str(prefix), "-c", str(config), "-e", "stderr"]


@dataclass(frozen=True)
class Upstream:
    """Its ports, and the folder that holds its certificate."""

    port: int
    tls_port: int
    files: Path


@asynccontextmanager
async def upstream(files: Path) -> AsyncIterator[Upstream]:
    """Serves /small and /large, and answers an upload to any other path as /small."""
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=bench"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    outputs = ["-keyout", f"{files}/key.pem", "-out", f"{files}/certificate.pem"]
    openssl = await asyncio.create_subprocess_exec(
        find("openssl"), *options.split(), *outputs, stderr=asyncio.subprocess.PIPE
    )
    _, complaint = await openssl.communicate()
    if openssl.returncode != 0:
        raise JobError(f"cannot make a certificate: {complaint.decode().strip()}")
    (files / "large").write_bytes(bytes(LARGE_BYTES))
    usage = {"prompt_tokens": 25_000, "completion_tokens": 200, "total_tokens": 25_200}
    empty = json.dumps({"text": "", "usage": usage})
    reply = json.dumps({"text": "x" * (SMALL_BYTES - len(empty)), "usage": usage})
    port, tls_port = free_port(), free_port()
    server = UPSTREAM.format(port=port, tls_port=tls_port, files=files, reply=reply)
    async with listening(nginx_argv(files, server, port), port, files):
        yield Upstream(port, tls_port, files)


@dataclass(frozen=True)
class Setup:
    """How a case sets up its proxies. HAProxy runs only with the defaults."""

    tls: bool = False
    workers: int = 1
    provider: str | None = None
    command: tuple[str, ...] = ("proxy",)
    nginx_http: str = ""
    nginx_tuning: str = ""


@asynccontextmanager
async def proxy(name: str, setup: Setup, to: Upstream) -> AsyncIterator[Server]:
    prefix, port = Path(tempfile.mkdtemp(prefix=name, dir=to.files)), free_port()
    scheme, next_port = ("https", to.tls_port) if setup.tls else ("http", to.port)
    if name == "nginx":
        reuseport = "reuseport" if setup.workers > 1 else ""
        server = NGINX_PROXY.format(
            port=port, reuseport=reuseport, tuning=setup.nginx_tuning, scheme=scheme
        )
        argv = nginx_argv(prefix, server, next_port, setup.workers, setup.nginx_http)
    elif name == "haproxy":
        config = prefix / "haproxy.cfg"
        config.write_text(HAPROXY.format(port=port, next_port=next_port))
        argv = [find("haproxy"), "-db", "-f", str(config)]
    else:
        argv = ["env", f"SSL_CERT_FILE={to.files}/certificate.pem", os.environ["PACELINE_BIN"]]
        argv += [*setup.command, f"--listen=127.0.0.1:{port}", f"--workers={setup.workers}"]
        argv += [f"--upstream={scheme}://127.0.0.1:{next_port}"]
        argv += [f"--provider={setup.provider}"] if setup.provider else []
    async with listening(argv, port, prefix) as running:
        yield running
