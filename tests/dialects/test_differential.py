"""Ollama's own routes are the oracle: a request that fits gets the same prompt and the same events."""

import re

import pytest

from tests.conversations import TOOLS, tool
from tests.dialects.generated import generated, heard
from tests.dialects.requests import PATHS, events, request
from tests.fixtures import post

VARYING = {"id", "item_id", "call_id", "created", "created_at", "completed_at", "sequence_number"}
NESTED = tool("edit", "Edit <one> file.", text={"type": "string"}, at={"type": "array", "items": {"type": "integer"}})


@pytest.fixture(params=PATHS)
def dialect(request, ollama):
    ollama.needs(() if request.param == "chat" else (0, 15), "serve this route itself")
    return request.param


def steady(value):
    """Without ids, times and empty fields."""
    if isinstance(value, dict):
        kept = {key: steady(inner) for key, inner in value.items() if key not in VARYING}
        return {key: inner for key, inner in kept.items() if inner not in (None, "", [], {})}
    return [steady(inner) for inner in value] if isinstance(value, list) else value


def within(theirs, ours):
    """Whether we say all that Ollama says. The API references ask for a few fields that it leaves out."""
    if isinstance(theirs, dict):
        return isinstance(ours, dict) and all(key in ours and within(theirs[key], ours[key]) for key in theirs)
    if isinstance(theirs, list):
        return len(theirs) == len(ours) and all(map(within, theirs, ours))
    return theirs == ours


def comparable(dialect, reply, stream):
    parsed = steady(events(reply.text) if stream else [reply.json])
    if dialect == "chat" and stream:
        # Versions differ in which chunk carries the role and the finish reason.
        choices = [choice for event in parsed[:-1] for choice in event.get("choices", ())]
        said = [{key: value} for choice in choices for key, value in choice.get("delta", {}).items() if key != "role"]
        return [said, [choice["finish_reason"] for choice in choices if "finish_reason" in choice], *parsed[-2:]]
    for event in parsed:
        if event.get("type") == "message_start":
            # Ollama estimates this one from the number of characters.
            del event["message"]["usage"]
    return parsed


async def test_the_prompt_is_the_same(own_ollama, start_proxy, dialect):
    own_ollama.needs((0, 14), "keep a tool's parameters in order")
    own_ollama.restart(traced=True)
    proxy = await start_proxy(own_ollama.url)
    for model in ("caller", "talker"):
        path, body = request(dialect, model, 2, 40, [*TOOLS, NESTED])
        ours, theirs = await proxy.post(path, body), await post(own_ollama.url + path, body)
        assert ours.json["usage"] == theirs.json["usage"]
    prompts = own_ollama.traced_prompts()
    assert prompts[0::2] == prompts[1::2] and (len(prompts) == 4 or own_ollama.version >= (0, 30))


async def test_content_parts_give_the_same_prompt(ollama, live_proxy):
    path, body = request("chat", "caller", 1, 20, _debug_render_only=True)
    for message in (body["messages"][1], body["messages"][3]):
        message["content"] = [{"type": "text", "text": text} for text in (message["content"], "And more.")]
    ours, theirs = await (await live_proxy()).post(path, body), await post(ollama.url + path, body)
    assert ours.json["_debug_info"] == theirs.json["_debug_info"]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("model", ["talker", "twocalls"])
async def test_the_events_are_the_same(ollama, live_proxy, dialect, model, stream):
    if model == "twocalls":
        ollama.needs((0, 18) if dialect == "anthropic" else (0, 17), "number parallel calls and their blocks rightly")
    usage = {"stream_options": {"include_usage": True}} if dialect == "chat" else {}
    path, body = request(dialect, model, 1, 40, stream=stream, **usage)
    ours, theirs = await (await live_proxy()).post(path, body), await post(ollama.url + path, body)
    if ollama.version < (0, 30):
        # These give parallel calls the same index.
        theirs.text = re.sub(r'"output_index":\d+,', "", theirs.text)
    ours_said, theirs_said = comparable(dialect, ours, stream), comparable(dialect, theirs, stream)
    assert within(theirs_said, ours_said), f"{theirs_said}\n{ours_said}"
    assert ours.headers["Content-Type"].split(";")[0] == theirs.headers["Content-Type"].split(";")[0]


@pytest.mark.parametrize(
    "fields", [{"logprobs": True, "top_logprobs": 1}, {"stop": "ere"}, {"max_tokens": 1}], ids=lambda f: next(iter(f))
)
async def test_logprobs_stops_and_limits_are_the_same(ollama, live_proxy, fields):
    path, body = request("chat", "talker", tools=[], **fields)
    ours, theirs = await (await live_proxy()).post(path, body), await post(ollama.url + path, body)
    assert steady(ours.json) == steady(theirs.json)


async def test_a_completion_is_the_same(ollama, live_proxy):
    body = {"model": "talker", "prompt": "Hi"}
    ours, theirs = (
        await (await live_proxy()).post("/v1/completions", body),
        await post(f"{ollama.url}/v1/completions", body),
    )
    assert steady(ours.json) == steady(theirs.json)


async def test_an_unknown_model_is_the_same_kind_of_error(ollama, live_proxy, dialect):
    path, body = request(dialect, "absent")
    ours, theirs = await (await live_proxy()).post(path, body), await post(ollama.url + path, body)
    assert (ours.status, ours.json["error"]["type"]) == (theirs.status, "not_found_error")
    assert theirs.json["error"]["type"] == "not_found_error" or ollama.version < (0, 18)


def without_our_additions(body):
    """Take out what Ollama's own route drops or rejects, and we honour. The manual lists these."""
    messages = [
        {key: value for key, value in message.items() if key != "reasoning_content"} for message in body["messages"]
    ]
    messages = [message | {"role": "system"} if message["role"] == "developer" else message for message in messages]
    # The lab's Go template would move a later one to the top.
    messages = [message for at, message in enumerate(messages) if not at or message["role"] != "system"]
    body = body | {"messages": messages, "tools": body.get("tools", [])[:1]}
    takes_effort = body["model"] == "caller" and body.get("reasoning_effort") != "xhigh"
    return {name: value for name, value in body.items() if name != "reasoning_effort" or takes_effort}


async def test_generated_requests_get_the_same_prompt_and_reply(ollama, live_proxy):
    proxy = await live_proxy()
    bodies = [without_our_additions(body) for body in map(generated, range(40)) if body["model"] != "qwen3"]
    # With more images, Ollama alone drops messages that fit, on its own estimate.
    for number, body in enumerate(body for body in bodies if str(body).count("base64") <= 3):
        assert await heard(proxy.url, body) == await heard(ollama.url, body), number
        asked = body | {"_debug_render_only": True, "stream": False}
        ours, theirs = [await post(url + PATHS["chat"], asked) for url in (proxy.url, ollama.url)]
        assert ours.json["_debug_info"] == theirs.json["_debug_info"], number
