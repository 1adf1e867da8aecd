"""Replies that go wrong, through Ollama's own parsers."""

import asyncio

import pytest

from tests.conversations import say
from tests.lab.models import CHATML, QWEN35, THOUGHT, Recipe
from tests.turn.cases import CASES, TOOLS, text_and_calls

READ_AS_JSON = '{"name": "read_file", "arguments": {"path": "a.py"}}'
INVOKE = '<invoke name="read_file">\n<parameter name="path">a.py</parameter>\n</invoke>'


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
async def test_each_case_ends_as_it_should(ollama, live_proxy, case):
    ollama.needs((0, 20), "run all of these parsers")
    case.add_to(ollama)
    proxy = await live_proxy()
    async with asyncio.timeout(120):
        reply = await proxy.post("/v1/chat/completions", case.request() | {"keep_alive": "2s"})
    text, calls = text_and_calls(reply.json)
    generations = len(proxy.upstream.generations)
    assert "logprobs" not in reply.text

    match case.right:
        case "unchanged":
            assert (text, calls, generations) == ("".join(case.pieces), [], 1)
        case "no call":
            assert (calls, generations) == ([], 1) and "call to write_file, which was not run" in text
        case "ask again" if case.name == "thinking-only":
            assert (text.strip(), calls, generations) == ("", [], 2)
        case "ask again":
            # A scripted model can only say the same again.
            assert (calls, generations) == ([], 3) and text.startswith("[versus-proxy: the model")
        case right:
            assert calls == right
            assert text.strip() in ("", "I will look first.", "Reading it.")
            assert generations == 1 or (generations == 2 and ollama.version >= (0, 30))


@pytest.mark.parametrize(
    ("modelfile", "pieces"),
    [
        (CHATML, ["</tool_response>\n", READ_AS_JSON, "\n</tool_call>"]),
        ("TEMPLATE {{ .Prompt }}\nRENDERER lfm2\nPARSER lfm2\n", ["[read_file(", 'path="a.py")]']),
        (CHATML.replace("<tool_call>", "<minimax:tool_call><invoke >"), ["Reading it.\n", INVOKE]),
        (QWEN35, [THOUGHT, INVOKE]),
    ],
    ids=["wrong tags", "LFM", "MiniMax", "invoke alone"],
)
async def test_other_botches_and_notations_become_the_call(ollama, live_proxy, modelfile, pieces):
    ollama.needs((0, 20), "run all of these parsers")
    ollama.add("botcher", Recipe("own", modelfile, tuple(pieces)))
    reply = await (await live_proxy()).post("/v1/chat/completions", say("botcher", tools=TOOLS))
    ollama.call("/api/chat", {"model": "botcher", "keep_alive": 0})
    assert text_and_calls(reply.json)[1] == [["read_file", {"path": "a.py"}]]


async def test_a_thought_with_thinking_off_is_moved_only_in_a_reply_that_is_not_streamed(ollama, live_proxy):
    ollama.needs((0, 17), "parse the scripted thinking")
    proxy = await live_proxy()
    body = say("caller", tools=TOOLS, think=False)
    message = (await proxy.chat(body)).json["message"]
    assert (message["thinking"], message["content"].strip()) == ("The file comes first.", "I will read it now.")
    assert message["tool_calls"] and proxy.log[-1]["repairs"] == "thinking_from_text:1"
    assert (await proxy.chat(body | {"stream": True})).lines[0]["message"]["content"].startswith("The file")


async def test_a_demanded_call_is_forced_on_a_model_that_only_talks(ollama, live_proxy):
    ollama.require("smollm")
    proxy = await live_proxy()
    choice = {"type": "function", "function": {"name": "read_file"}}
    body = say("smollm", "Say hello.", tools=TOOLS, tool_choice=choice, temperature=0, max_tokens=200)
    _, calls = text_and_calls((await proxy.post("/v1/chat/completions", body)).json)
    assert [name for name, _ in calls] == ["read_file"]
    assert ["format" in sent for sent in proxy.upstream.generations] == [False, True]
