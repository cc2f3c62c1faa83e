"""Usage: calls.py KIND CALLS THREADS. Makes calls with an SDK at its defaults.

Prints, as JSON, how many calls ended with each answer or error.
"""

import json
import os
import sys
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

Call = Callable[[], str]


def read_stream(pieces: Iterable[str]) -> str:
    """The mock holds back a stream's end until it hears that the start has arrived."""
    rest = iter(pieces)
    first = next(rest)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(os.environ["RELEASE_URL"]).close()
    return "|".join([first, *rest])


def openai_calls() -> dict[str, Call]:
    import openai

    client = openai.OpenAI()
    completions, responses = client.chat.completions, client.responses
    messages: list[openai.types.chat.ChatCompletionMessageParam]
    messages = [{"role": "user", "content": "ping"}]

    def chat() -> str:
        return completions.create(model="test", messages=messages).choices[0].message.content or ""

    def stream() -> str:
        chunks = completions.create(model="test", messages=messages, stream=True)
        return read_stream(chunk.choices[0].delta.content or "" for chunk in chunks)

    def stored() -> str:
        return responses.create(model="test", input="ping", store=True, conversation="conv_1").id

    def stored_by_default() -> str:
        return responses.create(model="test", input="ping").id

    return {call.__name__: call for call in (chat, stream, stored, stored_by_default)}


def anthropic_calls() -> dict[str, Call]:
    import anthropic

    api = anthropic.Anthropic().messages
    messages: list[anthropic.types.MessageParam] = [{"role": "user", "content": "ping"}]

    def chat() -> str:
        reply = api.create(model="test", max_tokens=16, messages=messages)
        return "".join(block.text for block in reply.content if block.type == "text")

    def stream() -> str:
        with api.stream(model="test", max_tokens=16, messages=messages) as events:
            return read_stream(events.text_stream)

    return {call.__name__: call for call in (chat, stream)}


def gemini_calls() -> dict[str, Call]:
    from google import genai

    client = genai.Client()

    def chat() -> str:
        return client.models.generate_content(model="test", contents="ping").text or ""

    return {"chat": chat}


def ending(call: Call) -> str:
    try:
        return call()
    except Exception as error:
        print(repr(error), file=sys.stderr)
        # The error's type comes from the API's body, so it shows whose answer the SDK got.
        return f"{type(error).__name__}: {getattr(error, 'type', None)}"


def main() -> None:
    kind, calls, threads = sys.argv[1:]
    sdk, name = kind.split(".")
    call = {"openai": openai_calls, "anthropic": anthropic_calls, "gemini": gemini_calls}[sdk]()[
        name
    ]
    with ThreadPoolExecutor(int(threads)) as pool:
        print(json.dumps(Counter(pool.map(ending, [call] * int(calls)))))


if __name__ == "__main__":
    main()
