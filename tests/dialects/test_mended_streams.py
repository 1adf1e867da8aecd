"""A reply of several generations is one valid reply to the official SDKs, streamed or whole."""

import json

import anthropic
import openai
import pytest

from tests.dialects import requests
from tests.turn.helpers import call
from tests.upstreams import last, piece, streamed

WRITTEN = 'Voilà.\n<tool_call>{"name": "readFile", "arguments": {"path": "b \\"中\\".py"}}</tool_call>'
# Each generation's chunks, and the text and paths that the client gets.
TURNS = {
    "a call in text, a letter a chunk": ([list(map(piece, WRITTEN))], "Voilà.\n", ['b "中".py']),
    "text after a good call and a bad one": (
        [[piece(thinking="Hm."), piece("One."), call(path="a"), call("nope")], [piece("One. Two."), call(path="b")]],
        "One. Two.",
        ["a", "b"],
    ),
    "thinking twice": ([[piece(thinking="Hm."), piece("\n")], [piece(thinking="Oh."), piece("Hi")]], "\nHi", []),
}


async def chat(url, stream):
    body = requests.chat("fake")
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused") as sdk:
        if stream:
            async with sdk.chat.completions.stream(**body) as events:
                reply = await events.get_final_completion()
        else:
            reply = await sdk.chat.completions.create(**body)
    message = reply.choices[0].message
    return message.content, [json.loads(one.function.arguments) for one in message.tool_calls or ()]


async def responses(url, stream):
    body = requests.responses("fake")
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused") as sdk:
        if stream:
            async with sdk.responses.stream(**body) as events:
                reply = await events.get_final_response()
        else:
            reply = await sdk.responses.create(**body)
    return reply.output_text, [json.loads(item.arguments) for item in reply.output if item.type == "function_call"]


async def messages(url, stream):
    body = requests.anthropic("fake")
    async with anthropic.AsyncAnthropic(base_url=url, api_key="unused", timeout=60) as sdk:
        if stream:
            async with sdk.messages.stream(**body) as events:
                reply = await events.get_final_message()
        else:
            reply = await sdk.messages.create(**body)
    text = "".join(block.text for block in reply.content if block.type == "text")
    return text, [block.input for block in reply.content if block.type == "tool_use"]


@pytest.mark.parametrize("ask", [chat, responses, messages])
@pytest.mark.parametrize("name", TURNS)
async def test_the_sdk_reads_one_reply(fake_proxy, name, ask):
    generations, text, paths = TURNS[name]
    proxy = await fake_proxy()
    proxy.upstream.answers["/api/show"]["modelfile"] = "PARSER qwen3"
    waiting = generations * 2
    proxy.upstream.reply = lambda request, _: streamed(request, *waiting.pop(0), last())
    for stream in (True, False):
        assert await ask(proxy.url, stream) == (text, [{"path": path} for path in paths])
    assert waiting == []
