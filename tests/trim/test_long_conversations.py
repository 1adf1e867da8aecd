"""What a trim keeps over hundreds of turns: the prompt cache, and what the settings name."""

import pytest

from tests.conversations import SYSTEM, TASK, tool_round
from tests.trim.helpers import filler, size, trimmed


def rounds(count, start=0):
    return [message for n in range(start, start + count) for message in tool_round(n, filler(600, f"result{n}"))]


def unread(prompt, before):
    same = next((i for i, (new, old) in enumerate(zip(prompt, before, strict=False)) if new != old), len(before))
    return size(prompt) - size(prompt[:same])


@pytest.mark.parametrize(("budget", "times"), [(6144, 4), (61440, 15)])
def test_far_less_is_read_again_than_with_a_sliding_cut_and_the_budget_stays_in_use(budget, times):
    messages, before, sizes, read = [SYSTEM, TASK, *rounds(150)], [], [], 0
    for end in range(4, len(messages) + 1, 2):
        result = trimmed(messages[:end], budget)
        if result.cuts:
            read += unread(result.messages, before)
            sizes.append(result.tokens)
        before = result.messages
    # A cut that moves every turn reads the whole budget, or more, every turn.
    assert budget * len(sizes) / read >= times
    assert sum(sizes) / len(sizes) / budget >= 0.6


def test_the_newest_result_of_a_listed_tool_outlives_other_history():
    old, new = (tool_round(n, filler(300, f"phase{n}"), "mcp_versus_get_phase_state") for n in (900, 901))
    messages = [SYSTEM, TASK, *old, *rounds(3), *new, *rounds(200, start=3)]
    kept = trimmed(messages, 4000).messages
    assert new[1] in kept and old[1] not in kept
    assert new[1] not in trimmed(messages, 4000, keep_results=()).messages


def test_listed_calls_keep_their_arguments():
    decision = tool_round(900, "Recorded.", "versus_record_decision", {"text": filler(200, "use SQLite")})
    messages = [SYSTEM, TASK, *decision, *rounds(200)]
    assert decision[0] in trimmed(messages, 4000).messages
    assert "use SQLite" not in str(trimmed(messages, 4000, keep_arguments=()).messages)


def test_the_older_copy_of_a_file_read_twice_goes_first():
    twice = [tool_round(n, filler(2500, f"copy{n}"), arguments={"path": "same.py"}) for n in (1, 2)]
    other = tool_round(0, filler(100, "other"))
    messages = [SYSTEM, TASK, *other, *twice[0], *twice[1]]
    kept = trimmed(messages, 5000).messages
    assert other[1] in kept and twice[1][1] in kept
    assert "the same call was made again later" in kept[5]["content"]
