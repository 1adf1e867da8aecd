"""The estimate of what Ollama read, and the flags on what makes it read more."""

from os.path import commonprefix

import pytest

from tests.conversations import TOOLS, agent_chat, say, tool
from tests.fixtures import post, rendered
from tests.status.helpers import agent, counting_reply, rounds, status_of, user
from tests.upstreams import last, piece, replying
from versus_proxy.tokens.vocabulary import from_vocabulary

TASK = user("Go")


async def test_the_estimates_are_near_what_real_prompts_give(ollama, live_proxy):
    vocabulary = ollama.call("/api/show", {"model": "talker", "verbose": True})["model_info"]
    count = from_vocabulary(vocabulary, llama_server=ollama.version >= (0, 30)).count

    async def read(bodies):
        """The tokens after what each of Ollama's prompts shares with the one before."""
        total = 0
        before = ""
        for body in bodies:
            only_render = body | {"_debug_render_only": True, "stream": False}
            prompt = rendered(await post(f"{ollama.url}/api/chat", only_render))
            total += count(prompt[len(commonprefix([before, prompt])) :])  # noqa: RUF071
            before = prompt
        return total

    proxy = await live_proxy()
    asked = [agent_chat("talker", length, 400) for length in range(20)]
    for body in asked:
        await proxy.chat(body)
    status = await status_of(proxy)
    (conversation,) = status["conversations"]
    ours = await read(proxy.upstream.generations)
    alone = await read(asked)
    print(conversation["estimated_read"], ours, conversation["estimated_read_alone"], alone)
    assert conversation["estimated_read"] == pytest.approx(ours, rel=0.1)
    assert conversation["estimated_read_alone"] == pytest.approx(alone, rel=0.1)
    assert status["totals"]["estimated_saved"] == conversation["estimated_saved"] > ours
    assert conversation["flags"] == []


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


async def test_a_conversation_that_fits_saves_nothing_and_raises_no_flag(proxy):
    assert await flags_after(proxy, map(growing, range(12))) == []
    totals = (await status_of(proxy))["totals"]
    assert totals["estimated_saved"] == 0 < totals["estimated_read"]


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


async def test_side_requests_are_not_flagged_when_ollama_shows_that_its_cache_held(proxy):
    proxy.upstream.reply = replying(piece("Hi"), last(1000) | {"prompt_eval_duration": 10**9})
    await proxy.chat(growing(0))
    proxy.upstream.reply = replying(piece("Hi"), last(1000) | {"prompt_eval_duration": 10**7})
    assert await flags_after(proxy, with_titles(6)[1:]) == []


async def test_two_conversations_in_turn_are_no_side_requests(proxy):
    bodies = [agent(user(task), *rounds(range(n))) for n in range(1, 7) for task in "ab"]
    assert await flags_after(proxy, bodies) == []
