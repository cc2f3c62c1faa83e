"""What each API says when all is well. Every text is "ok", and a wrong path is a 404."""

import gzip
import json
import re
from typing import Any

from aiohttp import web
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

Json = dict[str, Any]

TEXT = {"role": "assistant", "content": "ok"}
CHAT: Json = {
    "id": "chatcmpl-1",
    "object": "chat.completion",
    "created": 1,
    "model": "gpt-4o",
    "choices": [{"index": 0, "message": TEXT, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7},
}
OUTPUT = [{"type": "output_text", "text": "ok", "annotations": []}]
RESPONSE: Json = {
    "id": "resp_1",
    "object": "response",
    "created_at": 1,
    "model": "gpt-4o",
    "status": "completed",
    "output": [{"type": "message", "id": "msg_1", "role": "assistant", "content": OUTPUT}],
    "usage": {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7},
}
MESSAGE: Json = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "claude",
    "content": [{"type": "text", "text": "ok"}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 5, "output_tokens": 2},
}
MESSAGE_EVENTS: list[Json] = [
    {"type": "message_start", "message": MESSAGE | {"content": [], "stop_reason": None}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "ok"}},
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
    {"type": "message_stop"},
]
CONTENT = {"role": "model", "parts": [{"text": "ok"}]}
FIXED: dict[str, Json] = {
    r"(/v1|/openai/deployments/\w+)/chat/completions": CHAT,
    "/v1/responses": RESPONSE,
    "/v1/messages": MESSAGE,
    "/v1/files": {"id": "ok"},
    "/v1(beta)?/models/.+:generateContent": {"candidates": [{"content": CONTENT}]},
    "/model/.+/converse": {"output": {"message": TEXT | {"content": [{"text": "ok"}]}}},
    "/users/.+": {"name": "ok"},
    "/v1/customers|/oauth/token": {"id": "ok"},
    "/x|/orders|/items/.+": {"text": "ok"},
}


def anthropic_stream(events: list[Json]) -> web.Response:
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    headers = {"content-type": "text/event-stream", "content-encoding": "gzip"}
    return web.Response(body=gzip.compress(text.encode()), headers=headers)


def chat_stream(asked: Json) -> web.Response:
    choice = {"index": 0, "delta": TEXT, "finish_reason": "stop"}
    chunk = CHAT | {"object": "chat.completion.chunk"}
    chunks = [chunk | {"choices": [choice], "usage": None}]
    if asked.get("stream_options", {}).get("include_usage"):
        chunks.append(chunk | {"choices": []})
    text = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
    return web.Response(text=text, content_type="text/event-stream")


def is_signed(request: web.Request, body: bytes) -> bool:
    """Whether the SigV4 signature fits the request as it arrived, `Host` included."""
    fields = dict(re.findall(r"(\w+)=([^,]+)", request.headers["authorization"]))
    headers = {name: request.headers.get(name, "") for name in fields["SignedHeaders"].split(";")}
    arrived = AWSRequest(request.method, str(request.url), headers, body)
    arrived.context["timestamp"] = request.headers["x-amz-date"]
    signer = SigV4Auth(Credentials("unused", "secret"), "bedrock", "us-east-1")
    text = signer.string_to_sign(arrived, signer.canonical_request(arrived))
    return bool(signer.signature(text, arrived) == fields["Signature"])


async def gemini_live(request: web.Request) -> web.WebSocketResponse:
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    turn = {"serverContent": {"modelTurn": CONTENT, "turnComplete": True}}
    async for message in socket:
        await socket.send_json({"setupComplete": {}} if "setup" in message.json() else turn)
    return socket


async def reply(request: web.Request, body: bytes) -> web.StreamResponse:
    path, here = request.path, request.url
    asked = json.loads(body) if body.startswith(b"{") else {}
    if path.startswith("/model/") and not is_signed(request, body):
        return web.json_response({"message": "The signature does not match"}, status=403)
    match path:
        case "/v1/messages" if asked.get("stream"):
            return anthropic_stream(MESSAGE_EVENTS)
        case "/v1/chat/completions" if asked.get("stream"):
            return chat_stream(asked)
        case "/upload/v1beta/files" if "upload_id" in here.query:
            done = {"x-goog-upload-status": "final"}
            return web.json_response({"file": {"name": "ok"}}, headers=done)
        case "/upload/v1beta/files":
            upload = str(here.with_query(upload_id=1))
            return web.json_response({}, headers={"x-goog-upload-url": upload})
        case "/user/repos" if "page" in here.query:
            return web.json_response([{"name": "k"}])
        case "/user/repos":
            link = f'<{here.with_query(page=2)}>; rel="next"'
            return web.json_response([{"name": "o"}], headers={"link": link})
        case _ if path.startswith("/moved/"):
            return web.Response(status=302, headers={"location": "/x"})
        case _ if path.endswith(".BidiGenerateContent"):
            return await gemini_live(request)
    for pattern, answer in FIXED.items():
        if re.fullmatch(pattern, path):
            return web.json_response(answer)
    return web.json_response({"error": {"message": f"no {path}"}}, status=404)
