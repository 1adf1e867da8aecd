"""The server's own figures on what it read, and the flags on what makes it read more."""

import pytest

from tests.conversations import TOOLS, agent_chat, say, tool
from tests.status.helpers import agent, counting_reply, rounds, status_of, user
from tests.upstreams import last, piece, replying

TASK = user("Go")


@pytest.mark.both_servers
async def test_a_turn_shows_the_servers_own_cached_count_and_prompt_time(live_proxy):
    proxy = await live_proxy()
    for length in (1, 2):
        reply = (await proxy.chat(agent_chat("talker", length, 400))).json
    turn = (await status_of(proxy))["requests"][-1]
    assert turn["prompt_seconds"] == reply["prompt_eval_duration"] / 1e9 > 0
    assert turn["cached_tokens"] == reply.get("prompt_eval_cached_count")


async def test_a_trim_raises_no_flag(fake_proxy):
    proxy = await fake_proxy()
    assert await flags_after(proxy, (agent_chat("fake", length, 400) for length in range(20))) == []
    assert proxy.log[-1]["action"] == "trim"


@pytest.fixture
async def proxy(fake_proxy):
    started = await fake_proxy(context_length="32k")
    started.upstream.reply = counting_reply
    return started


async def flags_after(proxy, bodies):
    for body in bodies:
        await proxy.chat(body)
    return [flag for one in (await status_of(proxy))["conversations"] for flag in one["flags"]]


def growing(length, **fields):
    return agent(TASK, *rounds(range(length)), **fields)


async def test_a_conversation_that_fits_raises_no_flag(proxy):
    assert await flags_after(proxy, map(growing, range(12))) == []


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (lambda n: growing(n, system={"role": "system", "content": f"It is 12:0{n}"}), "changing_prefix", "system"),
        (lambda n: growing(n, tools=[*TOOLS, tool(f"new{n}")]), "changing_prefix", "the tools changed"),
        (lambda n: agent(*rounds(range(n, n + 6))), "changing_prefix", "the history changed"),
        (lambda n: growing(n, options={"num_ctx": 8192 + n}), "reloading", 'drop_options = ["num_ctx"]'),
    ],
)
async def test_a_costly_habit_is_flagged_and_logged_once(proxy, body, kind, words):
    (flag,) = await flags_after(proxy, map(body, range(1, 7)))
    assert flag["kind"] == kind and words in flag["message"] + flag["fix"]
    (line,) = (line for line in proxy.log if "flag" in line)
    assert (line["level"], line["flag"], line["conversation"]) == ("warning", kind, 1)


async def test_a_flag_goes_when_the_habit_does(proxy):
    assert await flags_after(proxy, (growing(n, options={"num_ctx": 8192 + n}) for n in range(5)))
    assert await flags_after(proxy, map(growing, range(5, 16))) == []


@pytest.mark.parametrize(("times", "kinds"), [(2, []), (3, ["compacting"])])
async def test_compacting_again_and_again_is_flagged(proxy, times, kinds):
    bodies = []
    for number in range(times + 1):
        summary = user(f"<conversation-summary>{number}")
        bodies += [agent(summary, *rounds(range(n), number), options={"_conversationId": "a"}) for n in (0, 3)]
    assert [flag["kind"] for flag in await flags_after(proxy, bodies)] == kinds
    assert (await status_of(proxy))["conversations"][0]["compactions"] == times


def with_titles(count):
    return [body for n in range(1, count) for body in (growing(n), say("fake", f"Give step {n} a title"))]


async def test_side_requests_that_cost_the_cache_are_flagged(proxy):
    (flag,) = await flags_after(proxy, with_titles(6))
    assert flag["kind"] == "side_requests" and "OLLAMA_NUM_PARALLEL" in flag["fix"]


@pytest.mark.parametrize(
    ("version", "cached", "flags"), [("0.24.0", 900, 0), ("0.33.0", None, 0), ("0.33.0", 0, 1), ("0.33.0", 900, 0)]
)
async def test_side_requests_are_not_flagged_when_the_cache_held(proxy, version, cached, flags):
    proxy.upstream.answers["/api/version"] = {"version": version}
    proxy.upstream.reply = replying(piece("Hi"), last(1000) | {"prompt_eval_cached_count": cached})
    assert len(await flags_after(proxy, with_titles(6))) == flags


async def test_two_conversations_in_turn_are_no_side_requests(proxy):
    bodies = [agent(user(task), *rounds(range(n))) for n in range(1, 7) for task in "ab"]
    assert await flags_after(proxy, bodies) == []


async def test_requests_for_a_summary_are_flagged_also_when_they_are_refused(fake_proxy):
    proxy = await fake_proxy(on_overflow="refuse")
    asking = agent(TASK, *rounds(range(40), tokens=300), user("CRITICAL: Respond with TEXT ONLY."))
    assert [flag["kind"] for flag in await flags_after(proxy, [growing(1), *[asking] * 3])] == ["compacting"]
