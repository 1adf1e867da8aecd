"""Requests that are too large to work on, an Ollama that drops one, and texts that it embeds only in part."""

import json
import threading
from collections import defaultdict
from contextlib import nullcontext

import pytest
from aiohttp import web

from tests.conversations import agent_chat, chat, code, say, tool
from tests.dialects.requests import PATHS
from tests.fixtures import post
from tests.lab.models import Recipe
from tests.upstreams import asked_nothing_of_a_model, last, piece, replying
from versus_proxy.chat import ProxyError, to_json, wire
from versus_proxy.history import steps, summaries
from versus_proxy.turn import overwrites
from versus_proxy.upstream.client import Client
from versus_proxy.upstream.failures import UnreachableError

HI = {"role": "user", "content": "a"}


@pytest.mark.parametrize("path", ["/api/chat", "/versus/count", *PATHS.values()])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (chat("fake", [HI] * 20_001), "20,001 messages, and the limit is 20,000"),
        (say("fake", TOOLS=[tool("a")] * 2_001), "2,001 tools, and the limit is 2,000"),
        (say("fake", unknown=[[]] * 500_000), "over 500,000 JSON values"),
    ],
    ids=["messages", "tools", "values"],
)
async def test_past_a_limit_the_request_is_refused_before_any_work(fake_proxy, path, body, cause):
    proxy = await fake_proxy()
    reply = await proxy.post(path, body)
    assert reply.status == 413 and cause in reply.text and asked_nothing_of_a_model(proxy)


@pytest.mark.parametrize("size", range(1, 8))
def test_what_stands_inside_a_string_is_no_value_wherever_a_slice_ends(monkeypatch, size):
    monkeypatch.setattr(wire, "LARGE_JSON", size)
    monkeypatch.setattr(wire, "MOST_VALUES", 4)
    body = {"a": json.dumps([{"b": "\\", "c": [1, 2]}] * 9) + "\\", "d": ['\\"', 1]}
    assert wire.parse_request(json.dumps(body).encode()) == body
    with pytest.raises(ProxyError, match="JSON values"):
        wire.parse_request(json.dumps(body | {"e": 1}).encode())


@pytest.mark.parametrize(("calls", "values", "status"), [(1, 600_000, 413), (6, 100_000, 413), (6, 10, 200)])
async def test_values_inside_the_text_of_arguments_count_but_not_inside_their_strings(
    fake_proxy, calls, values, status
):
    arguments = json.dumps({"rows": [1] * values, "csv": "1," * 100_000})
    call = {"id": "a", "function": {"name": "f", "arguments": arguments}}
    history = [HI, *[{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "ok"}] * calls, HI]
    reply = await (await fake_proxy()).post("/v1/chat/completions", chat("fake", history))
    assert (reply.status, "JSON values" in reply.text) == (status, status == 413)


async def test_a_large_history_is_read_once_and_off_the_event_loop_however_many_calls_are_judged(
    fake_proxy, monkeypatch
):
    def noting(function):
        def noted(*arguments):
            on_the_loop[function.__name__].append(threading.current_thread() is threading.main_thread())
            return function(*arguments)

        return noted

    on_the_loop = defaultdict(list)
    for module, name in [(steps, "_read_steps"), (summaries, "unwrap"), (overwrites, "_all_text")]:
        monkeypatch.setattr(module, name, noting(getattr(module, name)))
    proxy = await fake_proxy(call_rules=[{"pattern": "x", "reason": "No", "while_tools": ["a"], "while_pattern": "b"}])
    edits = [
        {"function": {"name": "edit", "arguments": {"path": f"{n}.py", "old": "def", "new": "x"}}} for n in range(10)
    ]
    proxy.upstream.reply = replying(*[piece(tool_calls=[edit]) for edit in edits], last())
    body = agent_chat("fake", 200, 1000) | {"tools": [tool("edit")]}
    assert len((await proxy.chat(body)).json["message"]["tool_calls"]) == 10
    assert (on_the_loop["_read_steps"], on_the_loop["_all_text"], set(on_the_loop["unwrap"])) == (
        [False],
        [False],
        {False},
    )


def test_a_large_body_keeps_every_character():
    body = say("fake", "é 日本 🙂 \\🙂 \ud83d " + "x" * 600_000)
    assert wire.parse_request(to_json(body)) == body


@pytest.mark.parametrize("model", ["fake", "big:cloud"])
async def test_a_generation_that_ollama_dropped_is_not_sent_again(fake_proxy, model):
    async def drop(request, _):
        request.transport.close()
        return web.Response()

    proxy = await fake_proxy()
    await proxy.chat(say("fake"))
    proxy.upstream.reply = drop
    reply = await proxy.chat(say(model))
    assert (reply.status, len(proxy.upstream.generations)) == (502, 2) and "closed the connection" in reply.text


async def test_a_question_on_a_connection_that_went_stale_is_asked_again(fake_proxy):
    async def show(request):
        if request.transport in used:
            request.transport.close()
        used.add(request.transport)
        return web.json_response(proxy.upstream.answers["/api/show"])

    proxy, used = await fake_proxy(), set()
    proxy.upstream.routes["/api/show"] = show
    assert [(await proxy.post("/api/show", {"model": "fake"})).status for _ in range(3)] == [200] * 3


async def test_work_that_outlives_the_proxy_gets_an_error_that_it_knows():
    async with Client.connect("http://127.0.0.1:9") as ollama:
        pass
    with pytest.raises(UnreachableError, match="shutting down"):
        await ollama.call("/api/show", {})


async def test_a_text_that_ollama_embeds_only_in_part_is_reported(ollama, live_proxy):
    ollama.add("embedder", Recipe("llama-spm", "PARAMETER num_ctx 256\n", kind="embedder"))
    proxy = await live_proxy()
    for text, cut in (("A short text.", None), (code(900), "input")):
        body = {"model": "embedder", "input": [text + "one tail", text + "another"]}
        ours, alone = await proxy.post("/api/embed", body), await post(f"{ollama.url}/api/embed", body)
        one, other = ours.json["embeddings"]
        assert one == pytest.approx(alone.json["embeddings"][0], abs=1e-3)
        assert (one == pytest.approx(other), ours.headers.get("X-Versus-Truncated")) == (bool(cut), cut)
        for encoding in ("float", "base64"):
            asked = body | {"encoding_format": encoding, "dimensions": 8}
            ours, alone = await proxy.post("/v1/embeddings", asked), await post(f"{ollama.url}/v1/embeddings", asked)
            assert (ours.json, ours.headers.get("X-Versus-Truncated")) == (alone.json, cut)
    assert len(proxy.logged("only the start")) == 3
    assert (await proxy.post("/api/embed", body | {"truncate": False})).status == 400


@pytest.mark.parametrize(("kind", "is_refused"), [("compaction", True), ("custom_tool_call", False)])
def test_values_count_inside_a_compaction_and_not_in_a_tools_free_text(kind, is_refused):
    rows = json.dumps([0] * 600_000)
    inner = {"retained": [{"tool_calls": [{"function": {"arguments": rows}}]}]}
    item = {"type": kind} | ({"encrypted_content": json.dumps(inner)} if is_refused else {"input": rows})
    with pytest.raises(ProxyError, match="JSON values") if is_refused else nullcontext():
        assert wire.parse_request(to_json({"input": [item]})) == {"input": [item]}
