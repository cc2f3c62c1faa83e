"""Vendors' SDKs, at their defaults."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

Call = Callable[[str], str]
CLAUDE = {"model": "claude", "max_tokens": 100}


def user(tag: str) -> list[dict]:
    return [{"role": "user", "content": tag}]


def chat(client: object) -> Call:
    create = partial(client.chat.completions.create, model="gpt-4o")
    return lambda tag: create(messages=user(tag)).choices[0].message.content


def openai(key: str, url: str) -> Call:
    from openai import OpenAI

    return chat(OpenAI(api_key=key, base_url=url or None))


def openai_dotenv(key: str, url: str) -> Call:
    from dotenv import load_dotenv
    from openai import OpenAI

    load_dotenv(".env")
    return chat(OpenAI())


def openai_transport(key: str, url: str) -> Call:
    import httpx2
    from openai import OpenAI

    return chat(OpenAI(api_key=key, http_client=httpx2.Client(transport=httpx2.HTTPTransport())))


def responses(key: str, url: str, first: tuple = (), **options: object) -> Call:
    from openai import OpenAI

    create = partial(OpenAI(api_key=key).responses.create, model="gpt-4o", **options)
    return lambda tag: create(input=[*first, *user(tag)]).output_text


SERVER_TOOL = {"type": "mcp", "server_label": "shop", "server_url": "https://api.example.com/mcp"}
server_tool = partial(responses, tools=[SERVER_TOOL])
conversation = partial(responses, conversation="conv_1")
MORE_TOOLS = {"type": "additional_tools", "role": "developer", "tools": [SERVER_TOOL]}
additional_tools = partial(responses, first=(MORE_TOOLS,), store=False)


def files_create(key: str, url: str) -> Call:
    from openai import OpenAI

    files = OpenAI(api_key=key).files
    return lambda tag: files.create(file=("a.jsonl", tag.encode()), purpose="batch").id


def anthropic(key: str | None, url: str, **options: object) -> Call:
    from anthropic import Anthropic

    create = partial(Anthropic(api_key=key).messages.create, **CLAUDE, **options)
    return lambda tag: create(messages=user(tag)).content[0].text


def anthropic_profile(key: str, url: str) -> Call:
    return anthropic(None, url)


def anthropic_cached(key: str, url: str) -> Call:
    prompt = {"type": "text", "text": "the " * 50_000, "cache_control": {"type": "ephemeral"}}
    return anthropic(key, url, system=[prompt])


def anthropic_stream(key: str, url: str) -> Call:
    from anthropic import Anthropic

    messages = Anthropic(api_key=key).messages

    def call(tag: str) -> str:
        with messages.stream(messages=user(tag), **CLAUDE) as stream:
            return stream.get_final_text()

    return call


def anthropic_beta(key: str, url: str, last: tuple = (), **options: object) -> Call:
    from anthropic import Anthropic

    create = partial(Anthropic(api_key=key).beta.messages.create, **CLAUDE, **options)
    return lambda tag: create(messages=[*user(tag), *last]).content[0].text


RUN_CODE = {"type": "code_execution_20250825", "name": "code_execution"}
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": RUN_CODE}}
tool_addition = partial(anthropic_beta, last=({"role": "system", "content": [ADDITION]},))
thread = partial(anthropic_beta, thread={"type": "continue", "previous_message_id": "msg_0"})


def gemini(key: str, url: str) -> Call:
    from google.genai import Client

    client = Client(api_key=key)
    return lambda tag: client.models.generate_content(model="gemini", contents=tag).text


def gemini_live(key: str, url: str) -> Call:
    from google.genai import Client

    client = Client(api_key=key)

    async def call(tag: str) -> str:
        async with client.aio.live.connect(model="gemini") as session:
            await session.send_client_content(turns={"parts": [{"text": tag}]})
            return "".join([message.text async for message in session.receive()])

    return lambda tag: asyncio.run(call(tag))


def litellm(key: str, url: str) -> Call:
    from litellm import completion

    create = partial(completion, model="openai/gpt-4o", api_key=key)
    return lambda tag: create(messages=user(tag)).choices[0].message.content


def langchain(key: str, url: str) -> Call:
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="gpt-4o", api_key=key)
    return lambda tag: model.invoke(tag).content


def langchain_stream_usage(key: str, url: str) -> Call:
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="gpt-4o", api_key=key)
    return lambda tag: "ok" if any(c.usage_metadata for c in [*model.stream(tag)]) else "no usage"


def boto3(key: str, url: str) -> Call:
    from boto3 import Session

    client = Session(key, "secret", region_name="us-east-1").client("bedrock-runtime")

    def call(tag: str) -> str:
        messages = [{"role": "user", "content": [{"text": tag}]}]
        # The colon is escaped in the path, which the signature covers.
        reply = client.converse(modelId="amazon.nova-lite-v1:0", messages=messages)
        return reply["output"]["message"]["content"][0]["text"]

    return call


def pygithub(key: str, url: str) -> Call:
    from github import Auth, Github

    # One client a call, since threads cannot share one.
    return lambda tag: Github(auth=Auth.Token(key)).get_user(tag).name


def pygithub_pages(key: str, url: str) -> Call:
    from github import Auth, Github

    client = Github(auth=Auth.Token(key), base_url=os.path.expandvars(url))
    return lambda _: "".join(repo.name for repo in client.get_user().get_repos())


def stripe(key: str, url: str) -> Call:
    import stripe

    # It trusts only its own bundle, so the mock's root has to stand in for that.
    stripe.ca_bundle_path = str(Path(os.environ["TWIN_CERTS"], "public.pem"))
    customers = stripe.StripeClient(key).v1.customers
    return lambda tag: customers.create({"name": tag}).id
