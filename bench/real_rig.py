"""Installs and starts the real limiters. One process of each serves all of its jobs."""

import asyncio
import json
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import asdict
from http import HTTPStatus
from pathlib import Path

import aiohttp

import real_configs
from measure import JobError
from proxy_servers import find
from real_limits import LATENCY, Limit
from servers import POLL_SECONDS, START_SECONDS, free_port, started, text_so_far

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "bench/real_servers"
TRAEFIK_PREFIX = ROOT / "target/traefik"
TRAEFIK = TRAEFIK_PREFIX / "bin/traefik"
TRAEFIK_PACKAGE = "traefik=3.7.1"
NODE_PACKAGES = (
    "@fastify/rate-limit",
    "express",
    "express-rate-limit",
    "fastify",
    "rate-limiter-flexible",
)
# These stand before `backend.js`; the rest are frameworks, which answer for themselves.
PROXIES = {
    "nginx": real_configs.nginx,
    "haproxy": real_configs.haproxy,
    "traefik": real_configs.traefik,
}
WARM_UP = "warm-up"


def install(what: str, tool: str, *arguments: str) -> None:
    if not shutil.which(tool):
        raise JobError(f"install {tool}, which fetches {what}, or name other rows with --case")
    print(f"Installing {what}", file=sys.stderr)
    if subprocess.run([tool, *arguments], cwd=ROOT, stdout=sys.stderr, check=False).returncode:
        raise JobError(f"{tool} could not install {what}")


def has_node_packages() -> bool:
    pins = json.loads((ROOT / "package.json").read_text())["devDependencies"]
    for name in NODE_PACKAGES:
        manifest = json.loads(text_so_far(ROOT / "node_modules" / name / "package.json") or "{}")
        if manifest.get("version") != pins[name]:
            return False
    return True


def command(server: str) -> list[str]:
    """How to start a server, which is installed first if need be."""
    if server == "traefik":
        if not TRAEFIK.exists():
            options = ["--yes", "--quiet", f"--prefix={TRAEFIK_PREFIX}", "--channel=conda-forge"]
            install("Traefik", "micromamba", "create", *options, TRAEFIK_PACKAGE)
        return [str(TRAEFIK)]
    if server in PROXIES:
        return [find(server)]
    if (script := PROGRAMS / f"{server}_app.py").exists():
        return [sys.executable, str(script)]
    if not shutil.which("node"):
        raise JobError("node is missing: install Node 20 or later")
    if server != "backend" and not has_node_packages():
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock"]
        install("the Node packages", "npm", "install", *options)
    return ["node", str(PROGRAMS / f"{server}.js")]


async def answers(url: str) -> bool:
    with suppress(aiohttp.ClientError):
        async with aiohttp.request("GET", url) as reply:
            return reply.status == HTTPStatus.OK
    return False


def log_of(server: str, files: Path) -> Path:
    return files / f"{server}.log"


@asynccontextmanager
async def serve(
    server: str, limits: dict[str, Limit], backend: str, files: Path
) -> AsyncIterator[str]:
    """Yields the origin once a spare limiter has let a request by, so no job pays for loading."""
    program, port, folder = command(server), free_port(), files / server
    origin, log = f"http://127.0.0.1:{port}", log_of(server, files)
    folder.mkdir()
    if limits:
        limits = limits | {WARM_UP: next(iter(limits.values()))}
    if server in PROXIES:
        arguments = PROXIES[server](limits, port, backend, folder)
    else:
        plan = folder / "plan.json"
        jobs = {job: asdict(limit) for job, limit in limits.items()}
        plan.write_text(json.dumps({"port": port, "latency": LATENCY, "jobs": jobs}))
        arguments = [str(plan)]
    async with started([*program, *arguments], origin, log) as running:
        try:
            async with asyncio.timeout(START_SECONDS):
                while not await answers(f"{origin}/{WARM_UP}/items"):
                    if running.process.returncode is not None:
                        raise TimeoutError
                    await asyncio.sleep(POLL_SECONDS)
        except TimeoutError:
            raise JobError(f"{server} did not start: {text_so_far(log).strip()}") from None
        yield origin
        if running.process.returncode is not None:
            raise JobError(f"{server} ended early: {text_so_far(log)[-2000:].strip()}")


@asynccontextmanager
async def serve_all(limits: dict[str, Limit], files: Path) -> AsyncIterator[dict[str, str]]:
    """Gives each job a limiter of its own under /JOB/, and yields each server's origin."""
    servers = sorted({limit.server for limit in limits.values()})
    async with AsyncExitStack() as stack:
        backend, origins = "", {}
        if PROXIES.keys() & servers:
            backend = await stack.enter_async_context(serve("backend", {}, "", files))
        for server in servers:
            own = {job: limit for job, limit in limits.items() if limit.server == server}
            origins[server] = await stack.enter_async_context(serve(server, own, backend, files))
        yield origins
