"""Which steps stay in the prompt, and what happens to one that is too large."""

import re

import pytest

from tests.conversations import SYSTEM, TASK, tool_round
from tests.trim.helpers import (
    assistant,
    filler,
    kinds,
    logbook_of,
    reminder,
    requests,
    rounds,
    size,
    source,
    step,
    system,
    text_of,
    trimmed,
    unread,
    user,
)
from versus_proxy.trim import Cut
from versus_proxy.trim.rereading import GOING_ROUND

# The limits of a 16k window.
BUDGET, CEILING = 12288, 16128


def test_old_results_are_shortened_where_they_stand():
    output = f"F.......\n{source('line', 250)}\nFAILED test_discount\n1 failed, 7 passed"
    test = tool_round(9, output, "bash", {"command": "pytest -q"}, thinking="Round once, in total().")
    messages = [SYSTEM, TASK, *test, *rounds(3, 600)]
    result = trimmed(messages, 4000)
    shortened = result.messages.pop(3)
    assert result.messages == [*messages[:3], *messages[4:]]
    head, cut, tail = re.split(r"\n\[versus-proxy: ([\d,]+) characters cut\]\n", shortened["content"])
    assert (
        output.startswith(head) and output.endswith(tail) and tail.endswith("FAILED test_discount\n1 failed, 7 passed")
    )
    assert len(head) + int(cut.replace(",", "")) + len(tail) == len(output)
    assert result.cuts == [Cut("output", 3, "tool", "bash", size(test[1:]) - size([shortened]))]


def test_a_result_is_shortened_no_more_than_leaves_half_of_the_room_in_use():
    assert 2000 < trimmed([SYSTEM, TASK, *rounds(1, 3800), *rounds(3, 60, start=1)], 4000).tokens < 2400


def test_a_reminder_that_comes_with_a_result_does_not_displace_its_end():
    output = f"{filler(3000)}\n9 passed\n{reminder(filler(100))}"
    assert "9 passed" in text_of(trimmed([SYSTEM, TASK, *step("bash", output, command="make"), *rounds(3, 700)], 4000))


def test_the_system_prompt_is_never_cut():
    for later in ([], rounds(1), rounds(30)):
        result = trimmed([system(filler(4650)), TASK, *later], 3072, 3840)
        assert result.messages[0] == system(filler(4650)) and result.tokens > 4650


def test_a_read_of_the_file_in_use_outlives_newer_output():
    read = step("read", source("app", 50), path="/work/app.py")
    edit = step("edit", "Edited.", path="app.py", old="a", new="b")
    result = trimmed([SYSTEM, TASK, *read, *rounds(16, 400), *edit, *rounds(2, start=16)], 8000)
    assert result.messages[2:4] == read and "result0 " not in text_of(result)


def test_old_edits_give_way_to_a_large_newest_result():
    edits = [m for n in range(60) for m in step("edit", "Edited.", path=f"{n}.py", new_string=filler(100))]
    newest = tool_round(0, filler(6000))
    assert trimmed([SYSTEM, TASK, *edits, *newest], 8000).messages[-2:] == newest


def test_a_giant_newest_result_keeps_both_ends_and_names_the_missing_lines():
    result = trimmed([SYSTEM, TASK, *tool_round(0, source("app", 3000))], 4000)
    head, first, last, tail = re.split(r"\n\[versus-proxy: lines (\d+) to (\d+) .* range\]\n", text_of(result))
    assert head.endswith(source("app", int(first) - 1)) and tail.startswith(source("app", 3000 - int(last), int(last)))
    assert 2000 < result.tokens <= 4000


def test_a_giant_result_pushes_out_no_edit_and_is_the_first_to_go():
    read = step("read", source("small", 60), path="small.py")
    edit = step("edit", "Edited.", path="small.py", old="a", new=filler(300))
    messages = [SYSTEM, TASK, *read, *edit, *step("read", source("giant", 3000), path="giant.py")]
    assert trimmed(messages, 8000).messages[:6] == messages[:6]
    later = trimmed([*messages, *rounds(1, 3000)], 8000)
    assert later.messages[:6] == messages[:6] and size(later.messages[7:8]) < 400


@pytest.mark.parametrize("calls", [400, 700])
def test_of_hundreds_of_parallel_reads_what_fits_is_shown(calls):
    made = [tool_round(number, filler(300, f"file{number}")) for number in range(calls)]
    reply = assistant("") | {"tool_calls": [call["tool_calls"][0] for call, _ in made]}
    result = trimmed([SYSTEM, TASK, reply, *(output for _, output in made)], 28672, 32512)
    assert reply in result.messages and len(result.messages) == calls + 3
    assert "file0 " in text_of(result) and 28672 / 2 < result.tokens <= 28672


def test_parallel_results_share_the_room_and_small_ones_stay_whole():
    made = [tool_round(number, filler(40 if number % 2 else 900, number)) for number in range(12)]
    reply = assistant("") | {"tool_calls": [call["tool_calls"][0] for call, _ in made]}
    result = trimmed([SYSTEM, TASK, reply, *(output for _, output in made)], 4000)
    assert kinds(result) == {"middle": 6} and reply in result.messages and result.tokens <= 4000


def test_a_write_that_is_larger_than_the_window_cannot_go_until_its_result_was_seen_or_the_user_speaks():
    messages = [SYSTEM, TASK, *step("write", "Written.", path="big.py", content=source("big", 900))]
    assert trimmed(messages, 4000).messages == messages
    result = trimmed([*messages, user("Go on.")], 4000)
    assert [message["role"] for message in result.messages] == ["system", "user"] and "big.py" in logbook_of(result)


def test_a_request_after_a_reply_that_cannot_stay_comes_last():
    result = trimmed([SYSTEM, TASK, assistant(filler(9000)), user("Shorter, please.")], 4000)
    assert logbook_of(result).endswith("</earlier-conversation>\n\nShorter, please.") and 2000 < result.tokens <= 4000


@pytest.mark.parametrize(("between", "after"), [(0, 0), (40, 0), (9, 3)])
def test_a_result_that_only_says_unchanged_always_has_the_real_output_in_view(between, after):
    first = step("read", filler(500, "real"), path="app.py")
    again = step("read", "File unchanged since last read.", path="app.py")
    before = [*rounds(1, 1500), *first, *rounds(between, start=1)]
    result = trimmed([SYSTEM, TASK, *before, *again, *rounds(after, 700, start=50)], 4000)
    assert text_of(result).count(filler(500, "real")) == ("File unchanged" in text_of(result))


def compare(files, tokens, most_reads=40):
    """An agent reads whichever file isn't in view, until all are or it is told that they can't be."""
    texts = {f"f{number}.py": filler(tokens, f"file{number}") for number in range(files)}
    messages = [SYSTEM, TASK]
    for reads in range(most_reads):
        result = trimmed(messages, BUDGET, CEILING)
        missing = [path for path, text in texts.items() if text not in text_of(result)]
        if not missing or GOING_ROUND in text_of(result):
            return reads, result
        messages += step("read", texts[missing[0]], path=missing[0])
    raise AssertionError("it never stops")


def test_files_that_fit_together_in_the_window_come_to_be_in_view_together():
    reads, result = compare(5, 2940)
    assert reads <= 10 and GOING_ROUND not in text_of(result) and BUDGET < result.tokens <= 16384 - 1024


@pytest.mark.parametrize(("files", "tokens"), [(6, 2940), (12, 1500), (1, 20000)])
def test_the_model_is_told_of_files_that_do_not(files, tokens):
    _, result = compare(files, tokens)
    assert GOING_ROUND in result.messages[-1]["content"]


@pytest.mark.parametrize("tokens", [5000, 9000, 9500, 10500, 13000, 20000])
def test_a_model_that_reads_three_large_files_in_turn_is_told_by_the_third_round(tokens):
    reads = [message for name in "abc" for message in step("read", filler(tokens, name), path=f"{name}.py")]
    messages = [system(filler(2000)), TASK, *reads * 3]
    notes = [GOING_ROUND in trimmed(request, 28672, 32512).messages[-1]["content"] for request in requests(messages)]
    assert not any(notes[:7]) and notes[-1]


def test_the_same_test_output_after_each_edit_brings_no_note():
    work = [*step("edit", "Edited.", path="a.py", old="a", new="b"), *step("bash", filler(3000), command="pytest")]
    assert GOING_ROUND not in text_of(trimmed([SYSTEM, TASK, *work * 9], 8000))


def test_one_file_read_again_takes_no_reserve_and_brings_no_note():
    again = step("read", filler(2000, "app"), path="app.py")
    messages = [SYSTEM, TASK, *again, *rounds(20, 900), *again, *rounds(30, 900, start=20), *again]
    for request in requests(messages):
        result = trimmed(request, BUDGET, CEILING)
        assert result.tokens <= BUDGET and GOING_ROUND not in text_of(result)


def test_little_is_read_again():
    messages = [SYSTEM, TASK, *rounds(200, 600)]
    before, read = [], 0
    for request in requests(messages):
        prompt = trimmed(request, 28672).messages
        read += unread(prompt, before)
        before = prompt
    assert read < 2 * size(messages)
