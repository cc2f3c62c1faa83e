"""What the Python servers share: the plan that their argument names, and the log of requests."""

import json
import logging
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.serving import make_server
from werkzeug.wrappers import Response


class Settings(TypedDict):
    """The fields of a `Limit` that these servers read."""

    quotas: list[tuple[int, int]]
    headers: str


PLAN = json.loads(Path(sys.argv[1]).read_text())
PORT: int = PLAN["port"]
LATENCY: float = PLAN["latency"]
JOBS: dict[str, Settings] = PLAN["jobs"]

# A line for each refusal would only cost CPU.
logging.disable(logging.WARNING)


def notation(settings: Settings) -> str:
    """The quotas as the `limits` package spells them."""
    return ";".join(f"{count}/{seconds} second" for count, seconds in settings["quotas"])


def log(path: str, at: float, status: int, headers: dict[str, str]) -> None:
    entry = {"path": path, "at": at, "status": status, "headers": headers}
    # One write, so that threads cannot mix their lines.
    os.write(sys.stdout.fileno(), f"{json.dumps(entry)}\n".encode())


def serve_wsgi(app: WSGIApplication) -> None:
    def logged(environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        path, at = environ["PATH_INFO"], time.time()
        response = Response.from_app(app, environ, buffered=True)
        log(path, at, response.status_code, dict(response.headers))
        return response(environ, start)

    make_server("127.0.0.1", PORT, logged, threaded=True).serve_forever()
