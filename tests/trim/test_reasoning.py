"""The model keeps its thinking: in its step where the template shows it, and else in the logbook."""

import pytest

from tests.conversations import SYSTEM, TASK
from tests.trim.helpers import (
    assistant,
    filler,
    kinds,
    logbook_of,
    rounds,
    said_by,
    text_of,
    trimmed,
    user,
    with_thinking,
)

DONE = assistant("Done.")


def finding(number):
    return f"So the cause is number {number}."


def thinking(count, tokens=150, start=0, results=600):
    numbers = range(start, start + count)
    return [m for n in numbers for m in rounds(1, results, n, thinking=f"{filler(tokens, 'Hm')} {finding(n)}")]


def in_steps(result):
    return "\n".join(message.get("thinking", "") for message in result.messages)


@pytest.mark.parametrize("shown", ["all", "latest"])
def test_a_step_that_stays_keeps_its_thought_and_one_that_goes_leaves_its_end(shown):
    messages = [SYSTEM, TASK, *thinking(30)]
    result = trimmed(messages, 16000, costs=with_thinking(shown))
    assert all(message in messages for message in result.messages if message["role"] == "assistant")
    assert finding(10) in logbook_of(result) and finding(25) in in_steps(result)
    for number in range(10, 30):
        assert (finding(number) in in_steps(result)) != (finding(number) in logbook_of(result))


def test_a_finding_outlives_a_hundred_steps_that_only_say_what_is_next():
    messages = [SYSTEM, TASK, *thinking(1), *rounds(100, start=1, thinking="Now the next file.")]
    assert f"{finding(0)}\n" in logbook_of(trimmed(messages, 4000))


def test_the_current_tasks_thoughts_come_first():
    current = rounds(1, start=50, thinking=finding(50))
    result = trimmed([SYSTEM, TASK, *thinking(40), DONE, user("Next."), *current, *rounds(60, start=51)], 4000)
    assert finding(50) in logbook_of(result) and finding(0) not in logbook_of(result)


def test_what_a_model_says_beside_its_calls_counts_as_its_reasoning():
    messages = [SYSTEM, TASK, *rounds(1, content=finding(0)), *rounds(60, start=1)]
    assert f"You said: {finding(0)}" in logbook_of(trimmed(messages, 4000))


@pytest.mark.parametrize(("shown", "later"), [("none", []), ("latest", [DONE, user("Go on.")])])
def test_thinking_that_the_template_leaves_out_is_quoted_and_takes_no_room(shown, later):
    messages = [SYSTEM, TASK, *thinking(12, 3000, results=900), *later]
    result = trimmed(messages, 8000, costs=with_thinking(shown))
    assert all(finding(number) in logbook_of(result) for number in range(7, 12))
    assert said_by(result, "tool").count(filler(890)[2:]) >= 2 and 4000 < result.tokens <= 8000


def test_a_history_is_whole_again_once_its_thinking_is_left_out():
    messages = [SYSTEM, TASK, *thinking(12, 900, results=50)]
    assert trimmed(messages, 8000, costs=with_thinking("latest")).cuts
    assert not trimmed([*messages, DONE, user("Go on.")], 8000, costs=with_thinking("latest")).cuts


def test_a_wrapped_result_in_the_users_role_hides_no_thinking():
    steps = [[assistant("<read/>") | {"thinking": filler(900)}, user("<tool_response>x</tool_response>")]] * 9
    messages = [SYSTEM, TASK, *(message for step in steps for message in step)]
    assert trimmed(messages, 4000, costs=with_thinking("latest")).cuts


def test_only_a_thought_that_is_too_large_to_keep_is_emptied():
    kept, emptied = (trimmed([SYSTEM, TASK, *rounds(9), *thinking(1, tokens, 9)], 4000) for tokens in (2500, 5000))
    assert finding(9) in in_steps(kept) and "thinking" not in kinds(kept)
    assert finding(9) in logbook_of(emptied) and kinds(emptied)["thinking"] == 1 and "result9 " in text_of(emptied)


def test_a_thought_at_the_start_of_a_replys_text_is_quoted_too():
    messages = [SYSTEM, TASK, *rounds(1, content=f"<think>{filler(300)} {finding(0)}</think>"), *rounds(60, start=1)]
    logbook = logbook_of(trimmed(messages, 4000))
    assert "You thought: ... " in logbook and f"{finding(0)}\n" in logbook and "think>" not in logbook
