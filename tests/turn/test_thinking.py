"""A thought that leaves no room to act is closed, and the model acts on it in the same reply."""

import pytest

from tests.conversations import agent_chat, code, say, tool_round
from tests.turn.helpers import QWEN, call, reply, task
from tests.upstreams import last, piece
from versus_proxy.chat import Chat
from versus_proxy.upstream.failures import RejectedPromptError

GOOD = reply(call(path="a.py"))
READ = ("read_file", {"path": "a.py"})
JINJA = {"template": "{% for m in messages %}"}


def thinking(tokens):
    text = code(2 * tokens)[: 4 * tokens]
    return [piece(thinking=text[at : at + 4]) for at in range(0, len(text), 4)]


async def test_a_thought_is_closed_before_it_takes_the_room_to_act(run):
    ran = await run(task(), thinking(5000), GOOD, facts=QWEN)
    first, second = ran.sent
    assert (ran.calls, ran.said.text, ran.kinds, ran.turn.ending) == ([READ], "", ["long_thought"], "done")
    assert second.messages == [*first.messages, {"role": "assistant", "thinking": ran.said.thinking, "content": "\n"}]
    assert second.options["num_predict"] > first.options["num_predict"] / 5
    assert ran.said.finished.reply_tokens > first.options["num_predict"] * 0.7
    assert "think" not in second.body and "logprobs" not in second.body


async def test_a_long_thought_that_has_room_is_left_alone(run):
    ran = await run(task(), [*thinking(2200), *GOOD], facts=QWEN)
    assert (ran.calls, ran.kinds, len(ran.sent)) == ([READ], [], 1)


@pytest.mark.parametrize(
    ("request_", "settings"),
    [
        (task(), {"thinking_budget": 100}),
        (task(), {"thinking_budget": 100, "repair": False}),
        (Chat(task(), thinking_budget=100), {"thinking_budget": 900}),
        (task(options={"num_predict": 200}), {}),
    ],
)
async def test_a_budget_or_the_clients_limit_closes_it_sooner(run, request_, settings):
    ran = await run(request_, thinking(500), GOOD, facts=QWEN, **settings)
    assert (ran.calls, ran.kinds) == ([READ], ["long_thought"])
    assert 90 <= len(ran.said.thinking) / 4 <= 100


async def test_the_clients_limit_is_on_the_thought_and_the_answer_together(run):
    ran = await run(task(options={"num_predict": 2000}), thinking(1900), GOOD, facts=QWEN)
    assert ran.sent[1].options["num_predict"] == 500


async def test_a_thought_in_large_chunks_is_counted_by_its_tokens(run):
    ran = await run(task(), [piece(thinking=code(50, n)) for n in range(9)], GOOD, facts=QWEN, thinking_budget=120)
    assert 120 <= len(ran.said.thinking) / 4 < 200


@pytest.mark.parametrize(
    ("request_", "settings"),
    [
        (task(), {"repair": False}),
        (task(), {"on_overflow": "observe", "thinking_budget": 5}),
        (task({"role": "assistant", "content": "So"}), {"thinking_budget": 5}),
        (Chat({"model": "fake", "prompt": "Hi"}, "generate"), {"thinking_budget": 5}),
    ],
)
async def test_where_nothing_could_follow_it_no_thought_is_stopped(run, request_, settings):
    assert len((await run(request_, [*thinking(3500), *GOOD], facts=QWEN, **settings)).sent) == 1


@pytest.mark.parametrize(
    ("request_", "facts"), [(task(*tool_round(0, "ok")), JINJA), (say("fake", format="json"), QWEN)]
)
async def test_a_thought_that_cannot_be_closed_is_quoted_with_thinking_off(run, request_, facts):
    ran = await run(request_, thinking(5000), reply(piece("{}")), facts=facts)
    first, second = ran.sent
    assert (ran.said.text, second.body["think"]) == ("{}", False)
    assert (
        second.messages[: len(first.messages)] == first.messages and ran.said.thinking[-500:].strip() in ran.correction
    )


@pytest.mark.parametrize("second", [thinking(5000), reply(), [RejectedPromptError("no prefill", 400)]])
async def test_if_closing_it_comes_to_nothing_thinking_is_turned_off(run, second):
    ran = await run(task(), thinking(5000), second, GOOD, facts=QWEN)
    assert (ran.calls, ran.sent[2].body["think"]) == ([READ], False)
    assert not any("thinking" in message for message in ran.sent[2].messages)


async def test_a_closed_thought_costs_none_of_the_tries_for_a_bad_call(run):
    ran = await run(task(), thinking(5000), reply(call()), reply(call()), GOOD, facts=QWEN)
    assert ran.calls == [READ]


async def test_a_loop_in_thinking_is_closed_without_its_repetition(run):
    ran = await run(task(), [*thinking(50), *[piece(thinking="Wait, ")] * 999], GOOD, facts=QWEN)
    closed = ran.sent[1].messages[-1]["thinking"]
    assert (ran.calls, ran.kinds) == ([READ], ["loop"])
    assert closed.startswith(ran.said.thinking[:200]) and closed.count("Wait, ") < 100


async def test_after_a_call_met_the_wall_the_model_need_not_think_it_all_again(run):
    ran = await run(agent_chat("fake", 3), [*thinking(300), last(reason="length")], GOOD, facts=QWEN)
    assert (ran.calls, ran.sent[1].messages[-1]["thinking"]) == ([READ], ran.said.thinking)
