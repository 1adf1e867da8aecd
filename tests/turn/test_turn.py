"""The turn loop, with no HTTP."""

import pytest

from tests.conversations import agent_chat, code, say
from tests.scripted import ScriptedUpstream, guard_over
from tests.upstreams import last, piece
from versus_proxy.chat import Chat, ProxyError
from versus_proxy.chat.events import Finished, joined
from versus_proxy.turn.turn import Turn
from versus_proxy.upstream.failures import PromptTooLongError, UpstreamError

TOO_LONG = PromptTooLongError("too long", tokens=4500)


@pytest.fixture
def turn_of(tmp_path):
    def make(body, *replies, **settings):
        upstream = ScriptedUpstream(*replies)
        return Turn(guard_over(upstream, tmp_path, **settings), Chat(body)), upstream

    return make


async def events_of(turn):
    events = [event async for together in turn.run() for event in together]
    assert [event for event in events if isinstance(event, Finished)] == events[-1:]
    return events


async def test_a_good_reply_takes_one_generation_and_keeps_its_chunks(turn_of):
    chunks = [piece(thinking="Hm."), piece("Hi"), last() | {"message": piece(" there")["message"]}]
    turn, upstream = turn_of(say("fake"), chunks)
    assert [together[-1].chunk async for together in turn.run()] == chunks
    assert (turn.ending, len(upstream.generated)) == ("done", 1)


async def test_a_rejected_prompt_is_fitted_again_and_the_turn_still_ends_once(turn_of):
    turn, upstream = turn_of(agent_chat("fake", 3), [TOO_LONG], [piece("Hi"), last()])
    assert joined(await events_of(turn)).text == "Hi"
    assert [decision.action for decision in turn.decisions] == ["pass", "trim"]
    assert len(upstream.generated) == 2


async def test_a_second_rejection_is_a_refusal(turn_of):
    turn, _ = turn_of(agent_chat("fake", 3), [TOO_LONG], [TOO_LONG])
    with pytest.raises(ProxyError, match="prompt is too long"):
        await events_of(turn)
    assert [decision.action for decision in turn.decisions] == ["pass", "trim", "refuse"]


async def test_a_refused_chat_is_never_sent(turn_of):
    turn, upstream = turn_of(say("fake", code(9000)))
    with pytest.raises(ProxyError, match="prompt is too long"):
        await events_of(turn)
    assert not upstream.generated


async def test_a_reply_that_meets_the_wall_ends_in_a_notice(turn_of):
    turn, _ = turn_of(say("fake"), [piece("One"), last(reason="length")])
    said = joined(await events_of(turn))
    assert said.text.startswith("One\n\n[versus-proxy: out of room") and turn.ending == "wall"


async def test_an_error_in_mid_reply_raises_after_what_came_before_it(turn_of):
    turn, _ = turn_of(say("fake"), [piece("Half"), UpstreamError("runner died", 500)])
    running = turn.run()
    assert joined(await anext(running)).text == "Half"
    with pytest.raises(UpstreamError):
        await anext(running)
    assert turn.ending is None


async def test_closing_the_turn_stops_the_generation(turn_of):
    turn, upstream = turn_of(say("fake"), [piece("One"), piece("Two"), last()])
    running = turn.run()
    await anext(running)
    assert upstream.open_generations == 1
    await running.aclose()
    assert upstream.open_generations == 0
