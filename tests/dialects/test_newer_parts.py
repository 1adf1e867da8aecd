"""Parts of a request that newer clients send. Each is translated, marked or clearly refused."""

import json

import pytest

from tests.conversations import TASK
from tests.dialects.requests import events
from tests.upstreams import last, piece, replying

SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}}


@pytest.fixture
async def proxy(fake_proxy):
    return await fake_proxy()


async def sent(proxy, path, **body):
    reply = await proxy.post(path, {"model": "fake", **body})
    assert reply.status == 200, reply.text
    generation = proxy.upstream.generations[-1]
    return reply, generation["messages"], [tool["function"]["name"] for tool in generation.get("tools", ())]


def calling(name, **arguments):
    return replying(piece(tool_calls=[{"id": "c", "function": {"name": name, "arguments": arguments}}]), last())


def anthropic_tool(name, **more):
    return {"name": name, "input_schema": SCHEMA, **more}


async def test_a_deferred_tool_is_shown_once_a_search_has_loaded_it(proxy):
    tools = [anthropic_tool("ToolSearch"), *(anthropic_tool(name, defer_loading=True) for name in ("Issue", "Unused"))]
    found = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "tool_reference", "tool_name": "Issue"}]}
    search = {"type": "tool_use", "id": "a", "name": "ToolSearch", "input": {"query": "Issue"}}
    history = [TASK, {"role": "assistant", "content": [search]}, {"role": "user", "content": [found]}]
    reply, messages, shown = await sent(proxy, "/v1/messages", messages=history, tools=tools)
    assert shown == ["ToolSearch", "Issue"] and messages[-1]["content"].startswith("Issue is loaded")
    assert "X-Versus-Left-Out" not in reply.headers

    proxy.upstream.reply = calling("Issue", query="7")
    _, messages, shown = await sent(proxy, "/v1/messages", messages=[TASK], tools=tools)
    assert shown == ["ToolSearch"] and "load it with ToolSearch first" in messages[-1]["content"]


async def test_tools_deferred_to_a_search_that_we_cannot_run_are_all_shown(proxy):
    tools = [{"type": "tool_search_tool_regex_20251119", "name": "search"}, anthropic_tool("Issue", defer_loading=True)]
    assert (await sent(proxy, "/v1/messages", messages=[TASK], tools=tools))[2] == ["Issue"]


@pytest.mark.parametrize(
    "block",
    [
        {"type": "search_result", "source": "wiki", "title": "Tax", "content": [{"type": "text", "text": "Round up."}]},
        {"type": "compaction", "content": "Round up."},
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Round up."}},
        {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "Round up."}]}},
    ],
)
async def test_an_anthropic_block_that_holds_text_gives_that_text(proxy, block):
    _, (message,), _ = await sent(proxy, "/v1/messages", messages=[{"role": "user", "content": [block]}])
    assert "Round up." in message["content"] and "versus-proxy" not in message["content"]


@pytest.mark.parametrize(
    ("path", "key", "part"),
    [
        ("/v1/chat/completions", "messages", {"type": "file", "file": {"file_id": "a"}}),
        ("/v1/responses", "input", {"type": "input_file", "file_id": "a"}),
    ],
)
async def test_a_file_in_the_history_does_not_end_the_conversation(proxy, path, key, part):
    reply, messages, _ = await sent(proxy, path, **{key: [{"role": "user", "content": [part]}, TASK]})
    assert "a file was left out" in messages[0]["content"] and "file" in reply.headers["X-Versus-Left-Out"]


async def test_a_custom_tool_on_chat_completions_takes_free_text(proxy):
    grammar = {"type": "grammar", "grammar": {"syntax": "lark", "definition": "start: PATCH"}}
    tools = [{"type": "custom", "custom": {"name": "patch", "format": grammar}}]
    proxy.upstream.reply = calling("patch", text="+a")
    reply, _, shown = await sent(proxy, "/v1/chat/completions", messages=[TASK], tools=tools)
    answer = reply.json["choices"][0]["message"]
    assert shown == ["patch"] and "start: PATCH" in str(proxy.upstream.generations[0]["tools"])
    assert answer["tool_calls"][0]["custom"] == {"name": "patch", "input": "+a"}
    history = [TASK, answer, {"role": "tool", "tool_call_id": "c", "content": "ok"}]
    _, messages, _ = await sent(proxy, "/v1/chat/completions", messages=history, tools=tools)
    assert messages[1]["tool_calls"][0]["function"] == {"name": "patch", "arguments": {"input": "+a"}}


async def test_a_subagent_gets_its_task(proxy):
    content = [{"type": "input_text", "text": "Task: "}, {"type": "encrypted_content", "encrypted_content": "count."}]
    item = {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": content}
    _, (message,), _ = await sent(proxy, "/v1/responses", input=[item])
    assert message == {"role": "user", "content": "From the agent /root:\nTask: count."}


async def test_a_clients_tool_search_loads_what_it_finds(proxy):
    issue = {"type": "function", "name": "issue", "parameters": SCHEMA, "defer_loading": True}
    tools = [{"type": "tool_search", "execution": "client", "parameters": SCHEMA}, issue]
    proxy.upstream.reply = calling("tool_search", query="issue")
    reply, _, shown = await sent(proxy, "/v1/responses", input=[TASK], tools=tools)
    (search,) = reply.json["output"]
    assert (shown, search["type"], search["arguments"]) == (["tool_search"], "tool_search_call", {"query": "issue"})

    found = {"type": "tool_search_output", "call_id": "c", "tools": [issue]}
    added = {"type": "additional_tools", "role": "developer", "tools": [issue | {"name": "more"}]}
    _, messages, shown = await sent(proxy, "/v1/responses", input=[TASK, added, search, found], tools=tools)
    assert shown == ["tool_search", "more", "issue"] and messages[-1]["content"].startswith("issue is loaded")


async def test_a_compaction_is_one_item_that_can_be_sent_back(proxy):
    proxy.upstream.reply = replying(piece(thinking="Hm."), piece("We renamed "), piece("it."), last())
    tools = [{"type": "function", "name": "issue", "parameters": SCHEMA}]
    trigger = [TASK, {"type": "compaction_trigger"}]
    reply, _, shown = await sent(proxy, "/v1/responses", input=trigger, tools=tools, stream=True)
    (item,) = [event["item"] for event in events(reply.text) if event["type"] == "response.output_item.done"]
    assert (shown, item["type"], proxy.log[-1]["purpose"]) == ([], "compaction", "summary")

    payload = json.loads(item["encrypted_content"]) | {"retained": [{"role": "user", "content": "Mind the tax."}]}
    _, messages, _ = await sent(proxy, "/v1/responses", input=[item | {"encrypted_content": json.dumps(payload)}, TASK])
    assert [message["content"] for message in messages[:2]] == ["Context summary:\nWe renamed it.", "Mind the tax."]


@pytest.mark.parametrize(
    ("item", "cause"),
    [({"type": "compaction", "encrypted_content": "gAAAA"}, "encrypted"), ({"type": "item_reference"}, "stored item")],
)
async def test_an_item_whose_text_we_cannot_have_is_refused(proxy, item, cause):
    reply = await proxy.post("/v1/responses", {"model": "fake", "input": [item, TASK]})
    assert reply.status == 400 and cause in reply.text and not proxy.upstream.generations


@pytest.mark.parametrize(
    ("values", "asked", "level"),
    [
        (["low", "medium", "xhigh"], "xhigh", "xhigh"),
        (["low", "medium", "xhigh"], "high", "xhigh"),
        (["high", "xhigh", "max"], "xhigh", "xhigh"),
        (["low", "high"], "minimal", "low"),
        ([False, True], "high", True),
        ([], "xhigh", "max"),
    ],
)
async def test_a_level_of_thinking_is_one_that_the_model_has(proxy, values, asked, level):
    proxy.upstream.answers["/api/show"] |= {"capabilities": ["completion", "thinking"], "thinking": {"values": values}}
    await sent(proxy, "/v1/chat/completions", messages=[TASK], reasoning_effort=asked)
    assert proxy.upstream.generations[0]["think"] == level


async def test_a_deferred_tool_that_nothing_can_load_or_that_is_chosen_is_shown(proxy):
    issue = anthropic_tool("Issue", defer_loading=True)
    assert (await sent(proxy, "/v1/messages", messages=[TASK], tools=[issue]))[2] == ["Issue"]
    proxy.upstream.reply = calling("Issue", query="7")
    chosen = {"tools": [anthropic_tool("ToolSearch"), issue], "tool_choice": {"type": "tool", "name": "Issue"}}
    assert "Issue" in (await sent(proxy, "/v1/messages", messages=[TASK], **chosen))[2]


async def test_documents_keep_their_titles_and_stay_apart(proxy):
    blocks = [{"type": "document", "title": title, "source": {"type": "text", "data": "900"}} for title in "AB"]
    _, (message,), _ = await sent(proxy, "/v1/messages", messages=[{"role": "user", "content": blocks}])
    assert message["content"] == "A\n900\nB\n900\n"


@pytest.mark.parametrize(
    ("path", "key", "reply"),
    [
        (
            "/v1/messages",
            "messages",
            [{"role": "assistant", "content": [{"type": "text", "text": "So."}, {"type": "x"}]}],
        ),
        ("/v1/responses", "input", [{"role": "assistant", "content": "So."}, {"type": "x"}]),
    ],
)
async def test_no_marker_goes_into_the_models_own_message(proxy, path, key, reply):
    answer, messages, _ = await sent(proxy, path, **{key: [TASK, *reply, TASK]})
    assert messages[1]["content"] == "So." and answer.headers["X-Versus-Left-Out"] == "x"


async def test_a_summary_is_never_empty_and_holds_no_notice(proxy):
    body = {"model": "fake", "input": [TASK, {"type": "compaction_trigger"}]}
    proxy.upstream.reply = replying(last())
    assert (await proxy.post("/v1/responses", body)).status == 502
    assert events((await proxy.post("/v1/responses", body | {"stream": True})).text)[-1]["type"] == "response.failed"
    proxy.upstream.reply = replying(piece("You asked to"), last(reason="length"))
    (item,) = (await proxy.post("/v1/responses", body)).json["output"]
    assert json.loads(item["encrypted_content"])["summary"] == "You asked to"
