"""Hiding, shortening, pricing and repairing tools; profiles and per-model options."""

import pytest

from tests.conversations import TOOLS, agent_chat, code, say, tool
from tests.dialects.requests import PATHS, request
from tests.fixtures import post
from versus_proxy.chat import tool_name

BROWSER = [tool(f"playwright_{verb}", code(400, n)) for n, verb in enumerate(["click", "type", "scroll"])]
MANY = [*TOOLS, *BROWSER, tool("mcp__github__issue")]
TEXT = {"type": "string"}


def with_schema(parameters):
    return say("caller", tools=[{"type": "function", "function": {"name": "odd", "parameters": parameters}}])


def with_property(schema):
    return {"type": "object", "properties": {"x": schema}}


def sent_tools(proxy):
    return proxy.upstream.generations[-1]["tools"]


@pytest.mark.parametrize(
    ("broken", "repaired"),
    [
        (with_property(True), with_property({})),
        (with_property(False), with_property({"not": {}, "description": "Not allowed."})),
        (with_property("string"), with_property(TEXT)),
        ({"type": "object", "properties": []}, {"type": "object", "properties": {}}),
        ({"type": "object", "properties": [{"name": "x"} | TEXT]}, with_property(TEXT)),
        (
            with_property(with_property(TEXT) | {"required": {"x": True}}),
            with_property(with_property(TEXT) | {"required": ["x"]}),
        ),
        (with_property({"required": {"when": "big"}}), with_property({"description": '(required: {"when": "big"})'})),
        (with_property(TEXT | {"required": True}), with_property(TEXT) | {"required": ["x"]}),
        (with_property(TEXT) | {"required": "x"}, with_property(TEXT) | {"required": ["x"]}),
        (with_property(TEXT) | {"type": ["object", "null"]}, with_property(TEXT)),
        (with_property({"type": [TEXT, "null"]}), with_property({"anyOf": [TEXT, {"type": "null"}]})),
        (with_property({"type": TEXT}), with_property(TEXT)),
        (with_property({"anyOf": [TEXT, True, False]}), with_property({"anyOf": [TEXT, {}]})),
        (with_property({"AnyOf": TEXT}), with_property({"anyOf": [TEXT]})),
        (with_property({"enum": "a"}), with_property({"enum": ["a"]})),
        (with_property({"description": ["One.", "Two."]}), with_property({"description": "One.\nTwo."})),
        (True, {"type": "object", "properties": {}}),
    ],
)
async def test_a_schema_that_ollama_rejects_is_repaired(ollama, live_proxy, broken, repaired):
    alone = await post(f"{ollama.url}/api/chat", with_schema(broken))
    # Older versions don't look as deep.
    assert alone.status == 400 or ollama.version < (0, 24)
    proxy = await live_proxy()
    assert (await proxy.chat(with_schema(broken))).status == 200
    assert sent_tools(proxy)[0]["function"]["parameters"] == repaired


async def test_a_schema_beyond_repair_is_named_and_can_be_hidden(fake_proxy):
    body = with_schema(with_property(7)) | {"model": "fake"}
    reply = await (await fake_proxy()).chat(body)
    assert reply.status == 400 and "'odd'" in reply.json["error"] and "parameters.properties.x" in reply.json["error"]
    assert (await (await fake_proxy(deny_tools="odd")).chat(body)).status == 200


@pytest.mark.parametrize(
    ("settings", "hidden"),
    [({}, 0), ({"deny_tools": "playwright_*,read_*"}, 3), ({"allow_tools": "mcp__*"}, 3), ({"deny_tools": "*"}, 4)],
)
async def test_rules_hide_tools_but_none_that_was_called(fake_proxy, settings, hidden):
    proxy = await fake_proxy(context_length="16k", **settings)
    reply = await proxy.chat(agent_chat("fake", 1) | {"tools": MANY})
    assert len(sent_tools(proxy)) == 5 - hidden and sent_tools(proxy)[0] == TOOLS[0]
    assert int(reply.headers.get("X-Versus-Hidden-Tools", 0)) == hidden


@pytest.mark.parametrize("dialect", PATHS)
async def test_a_chosen_tool_stays(fake_proxy, dialect):
    named = {"name": "playwright_type"}
    choice = {"type": "function", "function": named} if dialect == "chat" else {"type": "tool"} | named
    proxy = await fake_proxy(deny_tools="*")
    await proxy.post(*request(dialect, "fake", tools=MANY, tool_choice=choice))
    assert list(map(tool_name, sent_tools(proxy))) == ["playwright_type"]


async def test_descriptions_are_shortened(fake_proxy):
    long = "Runs one command in the shell. It has many more rules."
    proxy = await fake_proxy(description_limit=40)
    await proxy.chat(say("fake", tools=[tool("run", long, description=TEXT | {"description": long})]))
    short = "Runs one command in the shell."
    assert sent_tools(proxy) == [tool("run", short, description=TEXT | {"description": short})]


async def test_counts_and_refusals_price_tools_and_servers(live_proxy):
    proxy = await live_proxy(context_length=1024, shrink_tools=False)
    counted = (await proxy.post("/versus/count", say("caller", tools=MANY))).json
    assert counted["servers"].keys() == {"playwright_*", "mcp__github__*", "other"}
    browser = sum(counted["tools"][tool_name(one)] for one in BROWSER)
    assert counted["servers"]["playwright_*"] == browser > 1200
    error = (await proxy.chat(say("caller", tools=MANY))).json["error"]
    assert "MCP servers are playwright_* (1," in error and "tools are playwright_" in error


async def test_a_profile_is_picked_by_the_base_url(fake_proxy):
    proxy = await fake_proxy(deny_tools="read_*", profiles={"web": {"on_overflow": "refuse", "reserve": "2k"}})
    assert (await proxy.chat(agent_chat("fake", 20))).action == "trim"
    assert (await proxy.post("/p/web/api/chat", agent_chat("fake", 20))).action == "refuse"
    assert (await proxy.post("/p/web/api/chat", say("fake", tools=TOOLS))).headers["X-Versus-Hidden-Tools"] == "1"
    assert (await proxy.post("/p/web/api/show", {"model": "fake"})).json["max_output_tokens"] == 2048
    assert (await proxy.get("/p/web/api/version")).json == {"version": "0.24.0"}
    missing = await proxy.post("/p/wbe/v1/chat/completions", say("fake"))
    assert (missing.status, missing.json["error"]["message"]) == (404, "unknown profile 'wbe'; did you mean 'web'?")


@pytest.mark.parametrize("dialect", ["native", *PATHS])
async def test_a_models_section_sets_and_drops_options(fake_proxy, dialect):
    section = {"context_length": "8k", "repeat_penalty": 1.1, "top_k": 20, "stop": "END"}
    proxy = await fake_proxy(models={"fa*": section | {"drop_options": ["presence_penalty", "num_ctx"]}})
    options = {"options": {"num_ctx": 3000, "presence_penalty": 1, "top_k": 5, "num_predict": 9}}
    await (
        proxy.chat(say("fake", **options)) if dialect == "native" else proxy.post(*request(dialect, "fake", **options))
    )
    wanted = {"num_ctx": 8192, "repeat_penalty": 1.1, "top_k": 5, "stop": ["END"], "num_predict": 9}
    assert proxy.upstream.generations[0]["options"] == wanted
