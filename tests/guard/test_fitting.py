"""The guard's decisions, with no HTTP."""

import pytest

from tests.conversations import TASK, agent_chat, code, say
from tests.scripted import ScriptedUpstream, guard_over, prompt_of, quarters
from versus_proxy.chat import Chat, ProxyError
from versus_proxy.guard.decisions import Fitted, Refusal, Rejection
from versus_proxy.upstream.failures import PromptTooLongError


@pytest.fixture
def guard(tmp_path):
    return guard_over(ScriptedUpstream(), tmp_path)


async def test_a_chat_that_clearly_fits_passes_on_a_bound_with_no_rendering(guard):
    chat = Chat(agent_chat("fake", 1))
    fitted = await guard.fit(chat)
    assert (fitted.action, fitted.size.label, fitted.chat.messages) == ("pass", "bound", chat.messages)
    assert fitted.size.tokens >= quarters(prompt_of(chat)) and not guard.upstream.rendered
    assert fitted.capped and fitted.room == 4096 - fitted.size.tokens


async def test_a_close_one_is_counted_exactly(guard):
    chat = Chat(say("fake", "x" * (4 * 3072 - len("<user>"))))
    fitted = await guard.fit(chat)
    assert (fitted.action, fitted.size.label, fitted.size.tokens) == ("pass", "exact", 3072)


async def test_a_long_one_is_trimmed_and_each_cut_is_a_record(guard):
    chat = Chat(agent_chat("fake", 8))
    fitted = await guard.fit(chat)
    assert fitted.action == "trim" and TASK["content"] in fitted.chat.messages[1]["content"]
    assert quarters(prompt_of(fitted.chat)) <= fitted.size.tokens <= 3072 < fitted.untrimmed
    results = [cut for cut in fitted.cuts if cut.role == "tool"]
    assert results and all(cut.tool == "read_file" and cut.tokens > 400 for cut in results)
    assert all(chat.messages[cut.position] not in fitted.chat.messages for cut in fitted.cuts)


async def test_refuse_and_observe_send_no_trim(guard):
    chat = Chat(agent_chat("fake", 8))
    refusal = await guard.with_settings(on_overflow="refuse").fit(chat)
    assert isinstance(refusal, Refusal) and refusal.error.code == "context_length_exceeded"
    observing = guard.with_settings(on_overflow="observe")
    observed = await observing.fit(chat)
    assert (observed.action, observed.would, observed.capped, observed.chat.body) == ("pass", "trim", False, chat.body)
    assert (await observing.without_observe().fit(chat)).cuts == observed.cuts


async def test_one_rejection_tightens_the_fit_and_a_second_is_final(guard):
    chat = Chat(agent_chat("fake", 3))
    error = PromptTooLongError("too long", tokens=4500)
    first = await guard.fit(chat)
    second = await guard.fit(chat, [Rejection(first, error)])
    assert isinstance(second, Fitted) and (first.action, second.action) == ("pass", "trim")
    final = await guard.fit(chat, [Rejection(first, error), Rejection(second, error)])
    assert final.error.message.startswith("prompt is too long: 4500 tokens")


async def test_ollamas_count_of_a_history_is_the_base_of_the_next_bound(guard):
    before = (await guard.fit(Chat(agent_chat("fake", 2)))).size.tokens
    first = await guard.fit(Chat(agent_chat("fake", 1)))
    guard.learn(first, quarters(prompt_of(first.chat)))
    second = await guard.fit(Chat(agent_chat("fake", 2)))
    assert quarters(prompt_of(second.chat)) <= second.size.tokens < before


async def test_a_count_has_no_margin_in_it(guard):
    chat = Chat(say("fake", code(2900)))
    fitted = await guard.fit(chat)
    guard.learn(fitted, fitted.size.tokens + 100)
    assert (await guard.count(chat)).size.tokens == quarters(prompt_of(chat))


async def test_a_model_without_a_local_window_is_named(tmp_path):
    with pytest.raises(ProxyError, match="not a local chat model"):
        await guard_over(ScriptedUpstream(remote=True), tmp_path).fit(Chat(say("fake")))
