"""Every dialect takes the same guard."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.conversations import TASK, TOOLS, code, tool
from tests.dialects.requests import PATHS, events, request
from tests.fixtures import post, rendered
from tests.upstreams import last, piece, replying, streamed
from versus_proxy.compression import zstd
from versus_proxy.server import visit

every_dialect = pytest.mark.parametrize("dialect", PATHS)
IMAGE = "data:image/png;base64,AAAA"


async def test_alone_the_task_is_lost_and_num_ctx_ignored(ollama):
    path, body = request("chat", "talker", 20, num_ctx=16384, _debug_render_only=True)
    assert TASK["content"] not in rendered(await post(ollama.url + path, body))


@every_dialect
@pytest.mark.both_servers
async def test_the_task_is_kept(live_proxy, dialect):
    reply = await (await live_proxy()).post(*request(dialect, "caller", 20, _debug_render_only=True))
    assert reply.action == "trim" and TASK["content"] in rendered(reply)


@pytest.mark.both_servers
async def test_a_message_in_parts_is_protected_whole(live_proxy):
    path, body = request("chat", "caller", 20, _debug_render_only=True)
    parts = [{"type": "text", "text": text} for text in (code(1500, 99), "Explain that.")]
    body["messages"][4:4] = [{"role": "user", "content": parts}]
    assert code(1500, 99).strip() in rendered(await (await live_proxy()).post(path, body))


@every_dialect
@pytest.mark.parametrize("fields", [{"num_ctx": 8192, "min_p": 0.1}, {"options": {"num_ctx": 8192, "min_p": 0.1}}])
async def test_ollamas_options_are_honoured(fake_proxy, dialect, fields):
    proxy = await fake_proxy()
    reply = await proxy.post(*request(dialect, "fake", **fields))
    assert reply.headers["X-Versus-Window"] == "8192"
    assert proxy.upstream.generations[0]["options"].keys() == {"num_ctx", "min_p", "num_predict"}


@every_dialect
@pytest.mark.both_servers
async def test_a_refusal_is_a_400_in_the_dialects_own_shape(live_proxy, dialect):
    reply = await (await live_proxy(on_overflow="refuse")).post(*request(dialect, "caller", 20, stream=True))
    error = reply.json["error"]
    assert (reply.status, error["type"], error["code"]) == (400, "invalid_request_error", "context_length_exceeded")
    assert error["message"].startswith("prompt is too long: ")
    assert reply.json.get("type") == ("error" if dialect == "anthropic" else None)


@every_dialect
@pytest.mark.both_servers
async def test_the_wall_is_explained(live_proxy, dialect):
    reply = await (await live_proxy(context_length=512)).post(*request(dialect, "rambler", tools=[], stream=True))
    assert "[versus-proxy: out of room" in reply.text
    ending = {"chat": '"length"', "responses": "response.completed", "anthropic": '"max_tokens"'}[dialect]
    assert ending in reply.text


@every_dialect
async def test_a_zstd_body(fake_proxy, dialect):
    path, body = request(dialect, "fake")
    packed = zstd.compress(json.dumps(body).encode())
    assert (await (await fake_proxy()).post(path, packed, headers={"Content-Encoding": "zstd"})).action == "pass"


@every_dialect
async def test_a_broken_stream_ends_in_an_error(fake_proxy, dialect):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(piece("Half"))
    end = events((await proxy.post(*request(dialect, "fake", stream=True))).text)[-1]
    assert "without finishing" in end.get("response", end)["error"]["message"]


@every_dialect
@pytest.mark.parametrize("speaks_first", [True, False])
async def test_a_silent_stream_is_kept_alive(fake_proxy, monkeypatch, dialect, speaks_first):
    monkeypatch.setattr(visit, "KEEP_ALIVE_SECONDS", 0.01)
    monkeypatch.setattr(visit, "START_ANYWAY_SECONDS", 999 if speaks_first else 0.01)
    proxy, heard = await fake_proxy(), asyncio.Event()

    async def silent(request, _):
        response = await streamed(request, *[piece("Writing.")] * speaks_first)
        await heard.wait()
        await response.write(json.dumps(last()).encode())
        return response

    proxy.upstream.reply = silent
    path, body = request(dialect, "fake", stream=True)
    sign = {"chat": b'"content":""', "responses": b"event: response.in_progress", "anthropic": b"event: ping"}[dialect]
    async with asyncio.timeout(20):
        response, text = await proxy.client.post(path, json=body), b""
        while text.count(sign) < 3:
            text += await response.content.readany()
        heard.set()
        said = events((text + await response.read()).decode())
    assert said[-1] == "[DONE]" or said[-1]["type"] in ("response.completed", "message_stop")
    assert dialect == "chat" or said[0]["type"] in ("response.created", "message_start")


@pytest.mark.parametrize(
    ("dialect", "part", "wanted"),
    [
        (
            "chat",
            {"type": "image_url", "image_url": {"url": IMAGE}},
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "object"}}}},
        ),
        (
            "responses",
            {"type": "input_image", "image_url": IMAGE},
            {"text": {"format": {"type": "json_schema", "schema": {"type": "object"}}}},
        ),
        (
            "anthropic",
            {"type": "image", "source": {"type": "base64", "data": "AAAA"}},
            {"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}},
        ),
    ],
)
async def test_images_and_structured_output_reach_ollama(fake_proxy, dialect, part, wanted):
    proxy = await fake_proxy()
    proxy.upstream.answers["/api/show"]["capabilities"].append("vision")
    path, body = request(dialect, "fake", **wanted)
    body["input" if dialect == "responses" else "messages"][-1] = {"role": "user", "content": [part]}
    await proxy.post(path, body)
    (sent,) = proxy.upstream.generations
    assert (sent["messages"][-1]["images"], sent["format"]) == (["AAAA"], {"type": "object"})


@pytest.mark.both_servers
async def test_a_developer_message_reaches_the_model(live_proxy):
    path, body = request("responses", "caller", _debug_render_only=True)
    body["input"].insert(0, {"role": "developer", "content": "Never push."})
    assert "Never push." in rendered(await (await live_proxy()).post(path, body))


@pytest.mark.both_servers
async def test_a_model_that_cannot_think_is_not_asked_to(live_proxy):
    body = request("anthropic", "talker", thinking={"type": "enabled", "budget_tokens": 1024})
    assert (await (await live_proxy()).post(*body)).json["content"] == [{"type": "text", "text": "Hello there."}]


async def test_namespace_and_custom_tools_come_back_as_they_were_declared(fake_proxy):
    proxy = await fake_proxy()
    member = {"type": "function"} | tool("search")["function"]
    tools = [{"type": "namespace", "name": "mcp__docs", "tools": [member]}, {"type": "custom", "name": "patch"}]
    calls = [{"function": {"name": name, "arguments": {"path": "x"}}} for name in ("mcp__docs.search", "patch")]
    proxy.upstream.reply = replying(piece(tool_calls=calls), last())
    path, body = request("responses", "fake", tools=tools)
    search, patch = (await proxy.post(path, body)).json["output"]
    assert (search["namespace"], search["name"]) == ("mcp__docs", "search")
    assert (patch["type"], patch["input"]) == ("custom_tool_call", "x")

    await proxy.post(path, body | {"input": [TASK, search, patch]})
    sent = proxy.upstream.generations[-1]
    assert [call["function"]["name"] for call in sent["messages"][-1]["tool_calls"]] == ["mcp__docs.search", "patch"]
    assert [tool["function"]["name"] for tool in sent["tools"]] == ["mcp__docs.search", "patch"]


@pytest.mark.parametrize(
    ("dialect", "search"),
    [("responses", {"type": "web_search"}), ("anthropic", {"type": "web_search_20250305", "name": "web_search"})],
)
async def test_web_search_goes_to_ollamas_own_route_unless_it_is_hidden(fake_proxy, dialect, search):
    async def own_route(request):
        return web.json_response({"got": await request.json()})

    proxy = await fake_proxy(profiles={"offline": {"deny_tools": ["web_search"]}})
    path, body = request(dialect, "fake", 1, tools=[*TOOLS, search])
    proxy.upstream.routes[path] = own_route
    proxy.upstream.answers["/api/version"] = {"version": "0.33.0"}
    reply = await proxy.post(path, body)
    assert (reply.action, reply.headers["X-Versus-Count"], reply.json) == ("unguarded", "estimate", {"got": body})
    assert int(reply.headers["X-Versus-Prompt-Tokens"]) > 600
    assert (await proxy.post(f"/p/offline{path}", body)).action == "pass"


@pytest.mark.parametrize(
    ("rounds", "settings", "action"),
    [
        (20, {}, "trim"),
        (1, {"call_rules": [{"pattern": "rm", "reason": "No"}]}, "pass"),
        (1, {"deny_tools": ["bash"]}, "pass"),
    ],
)
async def test_a_search_is_left_out_where_ollamas_route_would_cut_or_skip_a_rule(fake_proxy, rounds, settings, action):
    proxy = await fake_proxy(**settings)
    tools = [*TOOLS, tool("bash"), {"type": "web_search_20250305", "name": "web_search"}]
    reply = await proxy.post(*request("anthropic", "fake", rounds, tools=tools))
    assert (reply.action, reply.headers["X-Versus-Left-Out"]) == (action, "web_search")
    assert "web_search" not in str(proxy.upstream.generations[-1]["tools"])


async def test_an_ollama_whose_responses_route_cannot_search_stays_guarded(fake_proxy):
    reply = await (await fake_proxy()).post(*request("responses", "fake", 20, tools=[{"type": "web_search"}]))
    assert (reply.action, reply.headers["X-Versus-Left-Out"]) == ("trim", "web_search")


async def test_what_ollama_cannot_take_is_reported(fake_proxy):
    proxy = await fake_proxy()
    hosted = [{"type": "file_search"}, {"type": "web_search", "external_web_access": False}]
    reply = await proxy.post(*request("responses", "fake", tools=hosted))
    assert reply.headers["X-Versus-Left-Out"] == proxy.log[-1]["left_out"] == "file_search,web_search"

    absent = {"type": "function", "function": {"name": "absent"}}
    reply = await proxy.post(*request("chat", "fake", tool_choice=absent))
    assert reply.headers["X-Versus-Left-Out"] == "tool_choice"

    reply = await proxy.post(*request("responses", "fake", input=[TASK, {"type": "local_shell_call"}]))
    assert reply.headers["X-Versus-Left-Out"] == "local_shell_call"
    assert "[versus-proxy: a local_shell_call item" in proxy.upstream.generations[-1]["messages"][-1]["content"]

    pdf = {"type": "document", "source": {"type": "base64", "data": "AAAA"}}
    reply = await proxy.post(*request("anthropic", "fake", messages=[{"role": "user", "content": [pdf]}]))
    assert reply.headers["X-Versus-Left-Out"] == "document"
    assert proxy.upstream.generations[-1]["messages"][-1]["content"].startswith("[versus-proxy: a document block")


@pytest.mark.parametrize(
    ("dialect", "fields", "cause"),
    [
        ("chat", {"messages": []}, "no messages"),
        ("chat", {"messages": [{"role": "user", "content": 5}]}, "messages[0].content must be a string or an array"),
        ("chat", {"reasoning_effort": "huge"}, "reasoning effort must be one of"),
        ("chat", {"num_ctx": "big"}, "num_ctx must be a number"),
        ("responses", {"previous_response_id": "resp_1"}, "send the whole history"),
        ("responses", {"input": [{"type": "function_call", "arguments": "{"}]}, "input[0].arguments is not valid JSON"),
        ("responses", {"input": [{"role": "user", "content": [{"type": "hologram"}]}]}, "text, an image or a file"),
        ("anthropic", {"max_tokens": -1}, "max_tokens must not be negative"),
    ],
)
async def test_bad_input_names_its_cause(fake_proxy, dialect, fields, cause):
    reply = await (await fake_proxy(repair=False)).post(*request(dialect, "fake", **fields))
    assert reply.status == 400 and cause in reply.json["error"]["message"]


async def test_reasoning_content_is_the_models_thinking(fake_proxy):
    proxy = await fake_proxy()
    thought = {"role": "assistant", "content": "Hm.", "reasoning_content": "Why?"}
    await proxy.post(*request("chat", "fake", messages=[TASK, thought, TASK]))
    assert proxy.upstream.generations[0]["messages"][1]["thinking"] == "Why?"
