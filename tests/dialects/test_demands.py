"""What the OpenAI and Anthropic routes can ask for and report beyond Ollama's own."""

import json

import pytest

from tests.conversations import TOOLS, tool
from tests.dialects.requests import PATHS, request
from tests.turn.helpers import call
from tests.upstreams import last, piece, replying, streamed

TWO_TOOLS = [*TOOLS, tool("list_folder")]
NONE = {"chat": "none", "responses": "none", "anthropic": {"type": "none"}}
REQUIRED = {"chat": "required", "responses": "required", "anthropic": {"type": "any"}}
NAMED = {
    "chat": {"type": "function", "function": {"name": "list_folder"}},
    "responses": {"type": "function", "name": "list_folder"},
    "anthropic": {"type": "tool", "name": "list_folder"},
}
ONE_CALL = dict.fromkeys(("chat", "responses"), {"parallel_tool_calls": False})  # noqa: RUF024
ONE_CALL["anthropic"] = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}

pytestmark = pytest.mark.parametrize("dialect", PATHS)


async def answer(fake_proxy, dialect, *generations, **fields):
    proxy, waiting = await fake_proxy(), list(generations)
    proxy.upstream.reply = lambda request, _: streamed(request, *waiting.pop(0), last())
    reply = await proxy.post(*request(dialect, "fake", tools=TWO_TOOLS, **fields))
    assert (reply.status, waiting, reply.headers.get("X-Versus-Left-Out")) == (200, [], None)
    return reply.text, proxy.upstream.generations


async def test_with_the_choice_none_no_tool_is_offered_and_no_call_delivered(fake_proxy, dialect):
    text, sent = await answer(fake_proxy, dialect, [call(path="a.py")], [piece("Words.")], tool_choice=NONE[dialect])
    assert "a.py" not in text and "Words." in text and "tools" not in sent[0]


async def test_a_required_call_that_comes_by_itself_costs_nothing(fake_proxy, dialect):
    text, sent = await answer(fake_proxy, dialect, [call(path="a.py")], tool_choice=REQUIRED[dialect])
    assert "a.py" in text and "format" not in sent[0]


@pytest.mark.parametrize("first", [piece("Words."), call(path="a.py")])
async def test_a_named_call_that_does_not_come_is_forced(fake_proxy, dialect, first):
    forced = piece(json.dumps({"name": "list_folder", "arguments": {"path": "src"}}, indent=1))
    text, sent = await answer(fake_proxy, dialect, [first], [forced], tool_choice=NAMED[dialect])
    assert '"name":"list_folder"' in text and "a.py" not in text
    assert [one["properties"]["name"] for one in sent[1]["format"]["anyOf"]] == [{"const": "list_folder"}]


async def test_a_client_that_takes_one_call_gets_the_first(fake_proxy, dialect):
    text, _ = await answer(fake_proxy, dialect, [call(path="a.py"), call(path="b.py"), call()], **ONE_CALL[dialect])
    assert "a.py" in text and "b.py" not in text


async def test_cached_tokens_are_passed_on(fake_proxy, dialect):
    proxy = await fake_proxy()
    proxy.upstream.reply = replying(piece("Hi"), last(100) | {"prompt_eval_cached_count": 90})
    wanted = {
        "chat": {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 90}},
        "responses": {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 90}},
        "anthropic": {"input_tokens": 10, "cache_read_input_tokens": 90},
    }
    assert (await proxy.post(*request(dialect, "fake"))).json["usage"].items() >= wanted[dialect].items()
