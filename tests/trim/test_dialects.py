"""The user's words reach a real Ollama's prompt in the forms that each API gives them."""

import json

import pytest

from tests.conversations import code
from tests.dialects.requests import request
from tests.trim.helpers import assistant, reminder, user
from versus_proxy.chat.messages import ERROR_FLAG

RULE = "Strip each <system-reminder> from the log. 公開名は変えないで。"
NOTICE = "some of your earlier messages were shortened"
DIALECTS = ["chat", "responses", "anthropic"]


def parts(dialect, texts):
    return [{"type": "input_text" if dialect == "responses" else "text", "text": text} for text in texts]


def step(dialect, number, result, said=()):
    """A call, its result in parts, and what the user's message then has in parts."""
    call_id, arguments = f"own_{number}", {"path": f"own{number}.py"}
    function = {"name": "read_file", "arguments": json.dumps(arguments)}
    result, said = parts(dialect, result), parts(dialect, said)
    if dialect == "anthropic":
        use = {"type": "tool_use", "id": call_id, "name": "read_file", "input": arguments}
        return [assistant([use]), user([{"type": "tool_result", "tool_use_id": call_id, "content": result}, *said])]
    turn = [user(said)] if said else []
    if dialect == "responses":
        output = {"type": "function_call_output", "call_id": call_id, "output": result}
        return [{"type": "function_call", "call_id": call_id} | function, output, *turn]
    call = assistant(None) | {"tool_calls": [{"id": call_id, "type": "function", "function": function}]}
    return [call, {"role": "tool", "tool_call_id": call_id, "content": result}, *turn]


async def send(proxy, dialect, added):
    """The reply, and the messages that Ollama got."""
    path, body = request(dialect, "talker", 8)
    later = [message for number in range(100, 112) for message in step(dialect, number, [code(500, number)])]
    body["input" if dialect == "responses" else "messages"] += [*added, assistant("Done."), user("Go on."), *later]
    reply = await proxy.post(path, body)
    assert (reply.status, reply.action) == (200, "trim")
    return reply, str(proxy.upstream.generations[-1]["messages"])


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.both_servers
async def test_corrections_beside_results_and_inside_them_stay(live_proxy, dialect):
    proxy = await live_proxy()
    added = []
    for number in range(4):
        beside = [reminder(code(200)), f"{RULE} beside {number}", reminder(code(200))]
        inside = reminder(f"The user sent a new message: {RULE} inside {number}")
        added += step(dialect, number, [code(1500, number), inside])
        added += step(dialect, number + 50, [code(300, number)], beside)
    reply, sent = await send(proxy, dialect, added)
    assert all(f"{RULE} {place} {number}" in sent for number in range(4) for place in ("beside", "inside"))
    assert NOTICE not in reply.text and not proxy.logged("words that the user wrote")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.both_servers
async def test_words_that_cannot_stay_bring_the_warning_and_the_notice(live_proxy, dialect):
    proxy = await live_proxy()
    added = [message for number in range(8) for message in step(dialect, number, ["Read."], [code(900, number)])]
    reply, _ = await send(proxy, dialect, added)
    assert NOTICE in reply.text and len(proxy.logged("words that the user wrote")) == 1


@pytest.mark.both_servers
async def test_the_error_flag_of_a_result_reaches_the_model(live_proxy):
    proxy = await live_proxy()
    for flag, content in ((True, f"{ERROR_FLAG}No match."), (False, "No match.")):
        path, body = request("anthropic", "talker", 1)
        call, result = step("anthropic", 9, ["No match."])
        result["content"][0]["is_error"] = flag
        assert (await proxy.post(path, body | {"messages": [*body["messages"], call, result]})).status == 200
        assert proxy.upstream.generations[-1]["messages"][-1]["content"] == content


@pytest.mark.parametrize("fixed", [300, 1500])
async def test_a_tool_that_is_loaded_just_after_a_cut_moves_no_cut(fake_proxy, fixed):
    proxy = await fake_proxy()
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    tools = [
        {"name": name, "description": code(fixed // 3), "input_schema": schema}
        for name in ("read_file", "ToolSearch", "run")
    ]
    tools.append({"name": "get_issue", "description": code(300), "input_schema": schema, "defer_loading": True})
    search = {"type": "tool_use", "id": "search", "name": "ToolSearch", "input": {}}
    found = {
        "type": "tool_result",
        "tool_use_id": "search",
        "content": [{"type": "tool_reference", "tool_name": "get_issue"}],
    }

    async def whole_files(messages):
        reply = await proxy.post(
            "/v1/messages", {"model": "fake", "max_tokens": 9000, "tools": tools, "messages": messages}
        )
        assert reply.status == 200
        sent = [message["content"] for message in proxy.upstream.generations[-1]["messages"]]
        return {number for number in range(20) if code(200, number) in sent}

    messages = [user("Read them all.")]
    for number in range(20):
        messages += step("anthropic", number, [code(200, number)])
        before = await whole_files(messages)
        assert await whole_files([*messages, assistant([search]), user([found])]) <= before
    assert len(before) < 15
