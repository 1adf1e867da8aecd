"""Seeded mutations of good requests and replies: no 500 and no hang."""

import asyncio
import copy
import json
import random

import pytest

from tests.conversations import TOOLS, agent_chat, tool
from tests.dialects.requests import PATHS, request
from tests.upstreams import last, piece, replying

ODD = [
    None,
    True,
    False,
    0,
    -1,
    1.5,
    2**70,
    "",
    "x",
    "\ud83d",
    "{",
    "tool",
    "namespace",
    [],
    [None],
    [[]],
    ["a"],
    [{}],
    {},
]
ODD += [{"type": "x"}, {"type": []}, {"name": 1}, {"a": {"b": []}}]
TOOL = tool("edit", at={"anyOf": [{"type": "string", "enum": ["a"]}], "properties": {"x": {}}, "required": ["x"]})
COMMON = {"tool_choice": {"name": "edit"}, "options": {"num_ctx": 2048, "stop": ["a"]}, "stop": "b", "think": True}
FORMAT = {"type": "json_schema", "json_schema": {"schema": {}}}
IMAGE = "data:image/png;base64,AAAA"


def good_request(dialect):
    if dialect == "native":
        return "/api/chat", agent_chat("fake", 3, 300) | {"tools": [*TOOLS, TOOL]} | COMMON
    if dialect in ("/api/generate", "/v1/completions"):
        return dialect, {
            "model": "fake",
            "prompt": "a",
            "suffix": "b",
            "logprobs": 1,
            "images": ["AA"],
            "context": [1],
        } | COMMON
    path, body = request(dialect, "fake", 3, 300, [*TOOLS, TOOL], **COMMON)
    extra, part = {
        "chat": (
            {"response_format": FORMAT, "reasoning": {"effort": "low"}, "stream_options": {"include_usage": True}},
            {"type": "image_url", "image_url": {"url": IMAGE}},
        ),
        "responses": (
            {"text": {"format": FORMAT}, "reasoning": {"effort": "low"}, "include": []},
            {"type": "input_image", "image_url": IMAGE},
        ),
        "anthropic": (
            {"thinking": {"type": "enabled"}, "output_config": {"effort": "low", "format": FORMAT}},
            {"type": "image", "source": {"type": "base64", "data": "AA"}},
        ),
    }[dialect]
    body["input" if "input" in body else "messages"].append(
        {"role": "user", "content": [{"type": "text", "text": "See"}, part]}
    )
    return path, body | extra


def mutated(value, chance):
    def places(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    value = json.loads(json.dumps(value))
    for _ in range(chance.randint(1, 2)):
        node, key = chance.choice(list(places(value)))
        if chance.random() < 0.15:
            del node[key]
        else:
            node[key] = copy.deepcopy(chance.choice(ODD))
    return value


every_route = pytest.mark.parametrize("dialect", ["native", "/api/generate", "/v1/completions", *PATHS])


@every_route
async def test_requests(fake_proxy, tmp_path, dialect):
    proxy = await fake_proxy(
        image_tokens=99, description_limit=20, deny_tools="x", record=tmp_path / "r", record_masks="invoice"
    )
    chance, (path, good), statuses = random.Random(1), good_request(dialect), set()
    for number in range(250):
        body = mutated(good | {"stream": bool(number % 2)}, chance)
        reply = await asyncio.wait_for(proxy.post(path, body), 20)
        assert reply.status < 500, body
        statuses.add(reply.status)
    assert {200, 400} <= statuses
    assert [(await proxy.get(f"/versus/{route}")).status for route in ("status", "metrics")] == [200, 200]


@every_route
async def test_replies(fake_proxy, dialect):
    proxy, chance, (path, body), statuses = (
        await fake_proxy(image_tokens=99),
        random.Random(2),
        good_request(dialect),
        set(),
    )
    call = {"id": "c", "function": {"name": "edit", "arguments": {"a": 1}}}
    token = {"token": "a", "logprob": -1, "top_logprobs": [{"token": "b", "logprob": -2}]}
    good = [
        piece("a", thinking="b") | {"response": "a", "logprobs": [token]},
        piece(tool_calls=[call]),
        last(reason="length"),
    ]
    for number in range(150):
        proxy.upstream.reply = replying(*(chunks := mutated(good, chance)))
        reply = await asyncio.wait_for(proxy.post(path, body | {"stream": bool(number % 2)}), 20)
        assert reply.status != 500, chunks
        statuses.add(reply.status)
    assert {200, 502} <= statuses
