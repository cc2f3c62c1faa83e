"""slowapi at its defaults, which send no headers, on some routes only."""

from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from slowapi import Limiter
from slowapi.util import get_remote_address

app = FastAPI()
limiter = Limiter(key_func=get_remote_address)
refusals: list[str] = []


@app.middleware("http")
async def count(request: Request, then: Callable[[Request], Awaitable[Response]]) -> Response:
    response = await then(request)
    if response.status_code == 429:
        refusals.append(request.url.path)
    return response


@app.get("/refused")
async def refused() -> int:
    return len(refusals)


@app.get("/login")
@limiter.limit("5/15 minutes")
async def login(request: Request) -> str:
    return "ok"


@app.get("/free/{number}")
async def free(number: int) -> int:
    return number


@app.get("/items/{number}")
@limiter.shared_limit("250/5 seconds", scope="items")
async def item(request: Request, number: int) -> int:
    return number


@app.get("/search")
@limiter.limit("5/10 seconds")
async def search(request: Request) -> str:
    return "ok"
