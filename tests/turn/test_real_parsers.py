"""Replies that go wrong, through Ollama's own parsers."""

import asyncio

import pytest

from tests.conversations import say
from tests.turn.cases import CASES, TOOLS, Case, text_and_calls
from versus_proxy.turn.follow_ups import stuck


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
        case "ask again":
            # A scripted model can only say the same again.
            assert (calls, generations) == ([], 3) and text.startswith("[versus-proxy: the model")
        case right:
            assert calls == right
            assert text.strip() in ("", "I will look first.", "Reading it.")
            assert generations == 1 or (generations == 2 and ollama.version >= (0, 30))


async def test_a_demanded_call_is_forced_on_a_model_that_only_talks(ollama, live_proxy):
    ollama.require("smollm")
    proxy = await live_proxy()
    choice = {"type": "function", "function": {"name": "read_file"}}
    body = say("smollm", "Say hello.", tools=TOOLS, tool_choice=choice, temperature=0, max_tokens=200)
    _, calls = text_and_calls((await proxy.post("/v1/chat/completions", body)).json)
    assert [name for name, _ in calls] == ["read_file"]
    assert ["format" in sent for sent in proxy.upstream.generations] == [False, True]


async def test_a_parsers_error_does_not_leave_the_turn_hanging(own_ollama, start_proxy, monkeypatch):
    monkeypatch.setattr(stuck, "PATIENCE_SECONDS", 2)
    own_ollama.needs((0, 20), "run this parser")
    pieces = ["<tool_call>\n<function=read_file>\n<parameter=path>\na.py\n", "</function>\n</tool_call>", "A1", "B2"]
    case = Case("unmendable", "", "qwen3-coder", pieces, "ask again")
    case.add_to(own_ollama)
    proxy = await start_proxy(own_ollama.url)
    async with asyncio.timeout(60):
        text, _ = text_and_calls((await proxy.post("/v1/chat/completions", case.request())).json)
    assert "could not be read" in text
    assert ("ollama stop unmendable" in text) == (own_ollama.version < (0, 32, 15))
