"""A proxy or gateway that runs from a config file, and what can be read of it from outside."""

import os
import re
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from measure import JobError
from proxy_servers import Server, listening
from servers import free_port


@dataclass(frozen=True)
class Paceline:
    """A running process with an admin listener."""

    server: Server
    admin_port: int
    log: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server.port}"

    def count(self, folder: str) -> int:
        """`fd` counts descriptors and `task` threads. Both are 0 once the process has ended."""
        return len(list(Path(f"/proc/{self.server.pid}/{folder}").glob("*")))

    async def metric(self, pattern: str) -> float:
        """The sum of the series whose start, after `paceline_`, matches `pattern`."""
        async with aiohttp.request("GET", f"http://127.0.0.1:{self.admin_port}/metrics") as reply:
            lines = (await reply.text()).splitlines()
        series = [line for line in lines if re.match(f"paceline_(?:{pattern})", line)]
        if not series:
            raise JobError(f"no metric matches {pattern}")
        return sum(float(line.split()[-1]) for line in series)


@asynccontextmanager
async def configured(
    command: str, config: str, files: Path, wrapper: Sequence[str] = ()
) -> AsyncIterator[Paceline]:
    """`wrapper` is a command that execs the rest of its arguments."""
    prefix = Path(tempfile.mkdtemp(prefix=command, dir=files))
    port, admin_port, file = free_port(), free_port(), prefix / "paceline.toml"
    file.write_text(config)
    argv = [*wrapper, os.environ["PACELINE_BIN"], command, f"--config={file}"]
    argv += [f"--listen=127.0.0.1:{port}", f"--admin=127.0.0.1:{admin_port}"]
    async with listening(argv, port, prefix) as server:
        yield Paceline(server, admin_port, prefix / "log")
