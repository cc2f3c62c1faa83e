"""slowapi, set up as in its README, with an app and a limiter for each job."""

import asyncio
import time

import uvicorn
from fastapi import FastAPI, Request
from slowapi import Limiter, _rate_limit_exceeded_handler
from slowapi.errors import RateLimitExceeded
from slowapi.util import get_remote_address
from starlette.datastructures import Headers
from starlette.routing import Mount, Router
from starlette.types import Message, Receive, Scope, Send

from real_plan import JOBS, LATENCY, PORT, Settings, log, notation


def limited(settings: Settings) -> FastAPI:
    app = FastAPI()
    app.state.limiter = limiter = Limiter(key_func=get_remote_address)
    app.exception_handler(RateLimitExceeded)(_rate_limit_exceeded_handler)

    @app.get("/items")
    @limiter.limit(notation(settings))
    async def items(request: Request) -> str:
        await asyncio.sleep(LATENCY)
        return "ok"

    return app


router = Router([Mount(f"/{job}", limited(settings)) for job, settings in JOBS.items()])


async def logged(scope: Scope, receive: Receive, send: Send) -> None:
    path, at = scope["path"], time.time()

    async def log_and_send(message: Message) -> None:
        if message["type"] == "http.response.start":
            log(path, at, message["status"], dict(Headers(raw=message["headers"])))
        await send(message)

    await router(scope, receive, log_and_send)


uvicorn.run(logged, host="127.0.0.1", port=PORT, lifespan="off", access_log=False)
