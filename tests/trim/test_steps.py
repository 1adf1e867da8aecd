"""Which steps stay in the prompt, and what happens to one that is too large."""

import pytest

from tests.conversations import SYSTEM, TASK, tool_round
from tests.trim.helpers import (
    assistant,
    filler,
    kinds,
    logbook_of,
    requests,
    rounds,
    size,
    source,
    step,
    text_of,
    trimmed,
    unread,
    user,
)
from versus_proxy.trim import Cut
from versus_proxy.trim.rereading import GOING_ROUND

# The limits of a 16k window.
BUDGET, CEILING = 12288, 16128


def test_old_thinking_goes_before_any_step():
    newest = rounds(1, 50, start=3, thinking=filler(500))
    result = trimmed([SYSTEM, TASK, *rounds(3, 50, thinking=filler(1100)), *newest], 4000)
    assert kinds(result) == {"thinking": 3} and result.messages[-2]["thinking"]


def test_a_cut_says_where_it_was_made_and_how_much_it_took():
    result = trimmed([SYSTEM, TASK, *rounds(1, 3000), *rounds(3, 400, start=1)], 4000)
    assert result.cuts[-1] == Cut("messages", 3, "tool", "read_file", 3005)


def test_a_read_of_the_file_in_use_outlives_newer_output():
    read = step("read", source("app", 50), path="/work/app.py")
    edit = step("edit", "Edited.", path="app.py", old="a", new="b")
    result = trimmed([SYSTEM, TASK, *read, *rounds(16, 400), *edit, *rounds(2, start=16)], 8000)
    assert result.messages[2:4] == read and "result0 " not in text_of(result)


def test_new_text_gives_way_to_a_large_newest_result():
    edits = [m for n in range(60) for m in step("edit", "Edited.", path=f"{n}.py", new_string=filler(100))]
    newest = tool_round(0, filler(6000))
    assert trimmed([SYSTEM, TASK, *edits, *newest], 8000).messages[-2:] == newest


def test_a_giant_newest_result_keeps_both_ends_and_says_where_the_cut_starts():
    result = trimmed([SYSTEM, TASK, *tool_round(0, source("app", 2000))], 4000)
    head, _, tail = result.messages[-1]["content"].partition("\n[versus-proxy: ")
    assert head.startswith("app_0 ") and "app_1999 " in tail and 2000 < result.tokens <= 4000
    assert f"from line {len(head.splitlines())} on" in tail and "again" not in tail


def test_parallel_results_share_the_room_and_small_ones_stay_whole():
    made = [tool_round(number, filler(40 if number % 2 else 900, number)) for number in range(12)]
    reply = assistant("") | {"tool_calls": [call["tool_calls"][0] for call, _ in made]}
    result = trimmed([SYSTEM, TASK, reply, *(output for _, output in made)], 4000)
    assert kinds(result) == {"middle": 6} and reply in result.messages and result.tokens <= 4000


def test_a_newest_write_that_is_larger_than_the_window_goes_whole_and_is_named():
    result = trimmed([SYSTEM, TASK, *step("write", "Written.", path="big.py", content=source("big", 900))], 4000)
    assert [message["role"] for message in result.messages] == ["system", "user"]
    assert "You changed big.py." in logbook_of(result)


def test_a_request_after_a_reply_that_cannot_stay_comes_last():
    result = trimmed([SYSTEM, TASK, assistant(filler(9000)), user("Shorter, please.")], 4000)
    assert logbook_of(result).endswith("</earlier-conversation>\n\nShorter, please.") and result.tokens <= 4000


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
    assert read < 1.8 * size(messages)
