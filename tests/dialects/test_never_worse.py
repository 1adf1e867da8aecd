"""A good reply gives the official SDKs the same text and calls through the proxy as without it, on all four APIs."""

import json
import random

import anthropic
import ollama as ollama_package
import openai
import pytest

from tests.dialects.ordinary import exchange
from tests.lab import models
from tests.upstreams import last, piece, replying

ASKED = [{"role": "user", "content": "Go on with the invoice."}]


def functions(tools):
    return [{"name": name, "parameters": schema} for name, schema in tools.items()]


def chat_tools(tools):
    return [{"type": "function", "function": function} for function in functions(tools)]


class Sdks:
    """Each method gives a reply's text and calls."""

    def __init__(self, url):
        options = {"api_key": "unused", "max_retries": 0, "timeout": 60}
        self._ollama = ollama_package.AsyncClient(url)
        self._openai = openai.AsyncOpenAI(base_url=f"{url}/v1", **options)
        self._anthropic = anthropic.AsyncAnthropic(base_url=url, **options)

    async def native(self, model, tools, stream):
        reply = await self._ollama.chat(model, ASKED, tools=chat_tools(tools), stream=stream)
        messages = [chunk.message async for chunk in reply] if stream else [reply.message]
        made = [call.function for message in messages for call in message.tool_calls or ()]
        return "".join(message.content for message in messages), [(one.name, one.arguments) for one in made]

    async def chat(self, model, tools, stream):
        body = {"model": model, "messages": ASKED, "tools": chat_tools(tools)}
        reply = await self._openai.chat.completions.create(**body, stream=stream)
        parts = [chunk.choices[0].delta async for chunk in reply] if stream else [reply.choices[0].message]
        made = [call.function for part in parts for call in part.tool_calls or ()]
        return "".join(part.content or "" for part in parts), [(one.name, json.loads(one.arguments)) for one in made]

    async def responses(self, model, tools, stream):
        body = {"model": model, "input": ASKED, "tools": [{"type": "function", **one} for one in functions(tools)]}
        reply = await self._openai.responses.create(**body, stream=stream)
        if stream:
            events = [event async for event in reply]
            text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
            items = [event.item for event in events if event.type == "response.output_item.done"]
        else:
            text, items = reply.output_text, reply.output
        return text, [(item.name, json.loads(item.arguments)) for item in items if item.type == "function_call"]

    async def messages(self, model, tools, stream):
        offered = [{"name": name, "input_schema": schema} for name, schema in tools.items()]
        body = {"model": model, "messages": ASKED, "tools": offered, "max_tokens": 1000}
        if stream:
            async with self._anthropic.messages.stream(**body) as events:
                reply = await events.get_final_message()
        else:
            reply = await self._anthropic.messages.create(**body)
        text = "".join(block.text for block in reply.content if block.type == "text")
        return text, [(block.name, block.input) for block in reply.content if block.type == "tool_use"]


APIS = [Sdks.native, Sdks.chat, Sdks.responses, Sdks.messages]


def in_chunks(good, chance):
    step = chance.choice([1, 3, 50] if len(good.text) < 500 else [20, 200])
    chunks = [piece(good.text[at : at + step]) for at in range(0, len(good.text), step)]
    for index, (name, arguments) in enumerate(good.calls):
        chunks.append(piece(tool_calls=[{"function": {"index": index, "name": name, "arguments": arguments}}]))
    return [*chunks, last()]


@pytest.mark.parametrize("api", APIS)
async def test_a_good_reply_arrives_as_ollama_sent_it(fake_proxy, api):
    proxy = await fake_proxy()
    proxy.upstream.answers["/api/show"]["modelfile"] = models.QWEN35
    sdks = Sdks(proxy.url)
    for seed in range(200):
        good, chance = exchange(seed), random.Random(seed)
        proxy.upstream.reply = replying(*in_chunks(good, chance))
        assert await api(sdks, "fake", good.tools, stream=chance.random() < 0.7) == (good.text, good.calls), seed
        # The `ollama` package strips a default from the schema, so there the model is asked again, to no effect.
        if api is not Sdks.native:
            assert len(proxy.upstream.generations) == seed + 1, seed


@pytest.mark.parametrize("seed", range(12))
async def test_ollamas_own_routes_and_parser_give_the_same(ollama, live_proxy, seed):
    ollama.needs((0, 17), "parse the scripted thinking")
    good = exchange(seed)
    calls = ["".join(models.call(name, **written(arguments))) for name, arguments in good.calls]
    script = tuple(filter(None, [models.THOUGHT, good.text, *calls]))
    ollama.add("ordinary", models.Recipe("own", models.QWEN35, script))
    alone, through = Sdks(ollama.url), Sdks((await live_proxy()).url)
    for api in APIS:
        for stream in (False, True):
            expected = await api(alone, "ordinary", good.tools, stream)
            assert [name for name, _ in expected[1]] == [name for name, _ in good.calls]
            if api is Sdks.responses and expected[1] and not expected[0]:
                # Beside a call, this route of Ollama's may lose the text.
                expected = await Sdks.chat(alone, "ordinary", good.tools, stream)
            assert await api(through, "ordinary", good.tools, stream) == expected, (api, stream)
    ollama.call("/api/chat", {"model": "ordinary", "keep_alive": 0})


def written(arguments):
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
