"""The real programs that a benchmark starts on loopback: paceline and nginx."""

import asyncio
import os
import re
import shutil
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from measure import JobError, environment

# Both start in milliseconds; this allows for a very busy machine.
START_SECONDS = 20
POLL_SECONDS = 0.02

# Every path lies under the prefix.
NGINX_PATHS = """
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
"""
# Without a master there is one process to stop.
NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr crit;
events {{}}
http {{
    {paths}
    log_format status $status;
    access_log statuses.log status;
    limit_req_zone $server_port zone=quota:1m rate={rate}r/s;
    server {{
        listen 127.0.0.1:{port};
        location / {{
            limit_req zone=quota burst={excess} nodelay;
            limit_req_status 429;
            proxy_pass {upstream};
        }}
    }}
}}
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@asynccontextmanager
async def started(argv: list[str], upstream: str, log: Path) -> AsyncIterator["Program"]:
    """Runs a program, which never outlives the block."""
    try:
        with log.open("wb") as output:
            process = await asyncio.create_subprocess_exec(
                *argv,
                env=environment(upstream),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
    except OSError as error:
        raise JobError(f"cannot start {argv[0]}: {error.strerror}") from error
    try:
        yield Program(argv[0], process, log)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


@dataclass(frozen=True)
class Program:
    """A running program and the file that takes its output."""

    name: str
    process: asyncio.subprocess.Process
    log: Path

    async def wait_for(self, pattern: str, file: Path) -> str:
        """Waits until the program writes `pattern` to `file`, and returns its first group."""
        for _ in range(round(START_SECONDS / POLL_SECONDS)):
            if found := re.search(pattern, text_so_far(file)):
                return found[1]
            if self.process.returncode is not None:
                break
            await asyncio.sleep(POLL_SECONDS)
        raise JobError(f"{self.name} did not start: {text_so_far(self.log).strip()}")


def text_so_far(file: Path) -> str:
    return file.read_text() if file.exists() else ""


@asynccontextmanager
async def paceline(command: list[str], upstream: str, log: Path) -> AsyncIterator[str]:
    """Yields the origin on which the command listens."""
    argv = [os.environ["PACELINE_BIN"], *command, "--listen=127.0.0.1:0", f"--upstream={upstream}"]
    async with started(argv, upstream, log) as program:
        yield await program.wait_for(r"listening on (\S+) ", log)


def proxy(upstream: str, log: Path, *flags: str) -> AbstractAsyncContextManager[str]:
    """A `bulk` proxy that is told nothing of the quota."""
    return paceline(["proxy", "--profile=bulk", *flags], upstream, log)


def gateway(upstream: str, log: Path, flags: list[str]) -> AbstractAsyncContextManager[str]:
    return paceline(["gateway", *flags], upstream, log)


def find_nginx() -> str:
    # Debian puts it in /usr/sbin, which only root has on its PATH.
    if found := shutil.which("nginx", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])):
        return found
    raise JobError("nginx is missing: run `apt-get install nginx`, or name other cases with --case")


@dataclass(frozen=True)
class Nginx:
    """`limit_req` as a token bucket of `rate` a second that holds `burst`."""

    rate: int
    burst: int

    @asynccontextmanager
    async def serve(self, upstream: str, prefix: Path) -> AsyncIterator[str]:
        """Listens on a free loopback port, and yields the origin."""
        port = free_port()
        # nginx's `burst` counts the requests beyond the first.
        text = NGINX_CONFIG.format(
            paths=NGINX_PATHS, rate=self.rate, excess=self.burst - 1, port=port, upstream=upstream
        )
        config = prefix / "nginx.conf"
        config.write_text(text)
        argv = [find_nginx(), "-p", str(prefix), "-c", str(config), "-e", "stderr"]
        async with started(argv, upstream, prefix / "nginx.log") as program:
            # It writes its pid once it holds the port.
            await program.wait_for(r"(\d+)", prefix / "nginx.pid")
            yield f"http://127.0.0.1:{port}"

    @staticmethod
    def refusals(prefix: Path) -> int:
        return (prefix / "statuses.log").read_text().split().count("429")
