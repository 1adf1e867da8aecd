"""A model that answers nothing after a parser's error."""

import asyncio

import pytest

from tests.turn.helpers import call, task
from tests.upstreams import last, streamed
from versus_proxy.turn.follow_ups import stuck

ERROR = {"error": "XML syntax error on line 5: element <function> closed by </tool_call>"}


@pytest.mark.parametrize(("version", "waits"), [("0.24.0", False), ("0.32.15", True)])
async def test_a_second_try_is_given_up_only_where_ollama_gets_stuck(fake_proxy, monkeypatch, version, waits):
    monkeypatch.setattr(stuck, "PATIENCE_SECONDS", 0.05)
    generations = [(0, [ERROR]), (0.5, [call(path="a.py"), last()])]

    async def reply(request, _):
        seconds, chunks = generations.pop(0)
        await asyncio.sleep(seconds)
        return await streamed(request, *chunks)

    proxy = await fake_proxy()
    proxy.upstream.answers["/api/version"] = {"version": version}
    proxy.upstream.reply = reply
    message = (await proxy.chat(task())).json["message"]
    assert ("tool_calls" in message, "ollama stop fake" in message["content"]) == (waits, not waits)
    assert not any(body.get("keep_alive") == 0 for _, body in proxy.upstream.requests)
