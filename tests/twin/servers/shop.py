"""A FastAPI app that knows nothing of proxies or idempotency keys, and counts what it does."""

import asyncio
import itertools
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request, Response, UploadFile
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import StreamingResponse

app = FastAPI()
app.add_middleware(
    CORSMiddleware, allow_origin_regex=r"http://localhost:\d+", allow_methods=["GET", "POST"]
)
done: list[str] = []
attempts = itertools.count()
released = asyncio.Semaphore(0)


@app.get("/runs")
async def runs() -> int:
    return len(done)


@app.post("/payments/")
async def pay(padding: int = 0) -> str:
    done.append("payment")
    return f"payment {len(done)}" + " " * padding


@app.post("/uploads")
async def upload(file: UploadFile) -> str:
    done.append("upload")
    return f"upload {len(done)} of {file.size} bytes"


@app.post("/busy-at-first")
async def busy_at_first(outcome: str = "") -> Response:
    if next(attempts) % 2 == 0:
        return Response(status_code=503, headers={"paceline-outcome": outcome} if outcome else {})
    return Response(await pay())


@app.api_route("/items", methods=["GET", "POST"])
async def items() -> None:
    done.append("items")
    # Long enough for a whole burst to arrive before its first reply.
    await asyncio.sleep(0.3)


@app.get("/seen")
async def seen(request: Request) -> dict[str, str]:
    return {"scheme": request.url.scheme, "headers": str(request.headers.items())}


@app.post("/release")
async def release() -> None:
    released.release()


@app.post("/held")
async def held() -> None:
    done.append("held")
    await released.acquire()


@app.api_route("/events", methods=["GET", "POST"])
async def events() -> StreamingResponse:
    async def stream() -> AsyncIterator[str]:
        for number in range(3):
            yield f"data: {number}\n\n"
            await released.acquire()

    return StreamingResponse(stream(), media_type="text/event-stream")
