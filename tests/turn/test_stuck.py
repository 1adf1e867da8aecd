"""A runner that answers nothing after a parser's error."""

import asyncio

import pytest

from tests.turn.helpers import call, raw, task
from tests.upstreams import last, streamed
from versus_proxy.ollama import stuck

ERROR = {"error": "XML syntax error on line 5: element <function> closed by </tool_call>"}
MENDABLE = [raw("<tool_call><function=read_file><parameter=path>b.py</parameter>"), ERROR]
GOOD = [call(path="a.py"), last()]
FOR_EVER = 3600


@pytest.fixture
def proxy_over(fake_proxy, monkeypatch):
    """Each generation is the seconds that it takes to start, and its chunks."""
    monkeypatch.setattr(stuck, "LEAST_PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(stuck, "BYTES_PER_SECOND", 2000)

    async def start(*generations, version="0.24.0"):
        waiting = list(generations)

        async def reply(request, _):
            seconds, chunks = waiting.pop(0)
            await asyncio.sleep(seconds)
            return await streamed(request, *chunks)

        proxy = await fake_proxy()
        proxy.upstream.answers["/api/version"] = {"version": version}
        proxy.upstream.reply = reply
        return proxy

    return start


async def path_read(proxy, *later):
    (made,) = (await proxy.chat(task(*later))).json["message"]["tool_calls"]
    return made["function"]["arguments"]["path"]


def unloads(proxy):
    return sum(body.get("keep_alive") == 0 for _, body in proxy.upstream.requests)


async def test_it_is_unloaded_when_the_model_is_asked_again(proxy_over):
    proxy = await proxy_over((0, [ERROR]), (FOR_EVER, []), (0, GOOD))
    assert (await path_read(proxy), unloads(proxy)) == ("a.py", 1)
    _, waited, again = proxy.upstream.generations
    assert again == waited


async def test_it_is_unloaded_in_the_turn_after_a_mended_call_and_then_trusted_again(proxy_over):
    proxy = await proxy_over((0, MENDABLE), (FOR_EVER, []), (0, GOOD), (0.5, GOOD))
    assert [await path_read(proxy) for _ in range(3)] == ["b.py", "a.py", "a.py"]
    assert unloads(proxy) == 1


async def test_a_runner_gets_time_to_read_what_is_new(proxy_over):
    proxy = await proxy_over((0, MENDABLE), (0.5, GOOD))
    await path_read(proxy)
    assert (await path_read(proxy, {"role": "user", "content": "word " * 1000}), unloads(proxy)) == ("a.py", 0)


async def test_an_ollama_that_recovers_is_left_alone(proxy_over):
    proxy = await proxy_over((0, [ERROR]), (0.5, GOOD), version="0.33.0")
    assert (await path_read(proxy), unloads(proxy)) == ("a.py", 0)
