"""A model that goes round in circles is told so, and never stopped."""

import pytest

from tests.conversations import TASK, tool_round
from tests.turn.helpers import call, reply, task
from versus_proxy.chat.messages import as_reminder

GOOD = reply(call(path="a"))


def rounds(paths, result="same", between=None):
    messages = []
    for n, path in enumerate(paths):
        messages += tool_round(n, result.format(n=n), arguments={"path": path})
        messages += [{"role": "user", "content": between.format(n=n)}] if between else []
    return messages


async def is_told(run, messages):
    ran = await run(task(*messages), GOOD)
    assert (ran.calls, len(ran.sent)) == ([("read_file", {"path": "a"})], 1)
    return "repeat_pointed_out" in ran.kinds


@pytest.mark.parametrize(
    ("paths", "told"),
    [("aa", False), ("aaa", True), ("a" * 20, True), ("ababa", False), ("ababab", True), ("abcabcabc", True)],
)
async def test_the_note_comes_with_the_third_round(run, paths, told):
    assert await is_told(run, rounds(paths)) == told


@pytest.mark.parametrize(
    ("result", "told"),
    [
        ("Chunk ID: {n}f3a9c\nWall time: 0.{n} seconds\nProcess exited with code 1\nOutput:\nno such file", True),
        ("1 failed in 0.{n}2s", True),
        ('{{"request_id": "req_{n}", "at": "2026-01-01T10:00:0{n}Z", "error": "denied"}}', True),
        ("{n} of 9 jobs done", False),
        ("{n} failed in 0.12s", False),
    ],
)
async def test_ids_and_times_make_no_difference_but_progress_does(run, result, told):
    assert await is_told(run, rounds("aaa", result)) == told


@pytest.mark.parametrize(
    ("between", "told"),
    [
        ("<environment_details>\n10:0{n}\n</environment_details>", True),
        (as_reminder("Mind."), True),
        (as_reminder("Mind.") + "Again, please.", False),
    ],
)
async def test_only_the_users_own_words_start_the_count_afresh(run, between, told):
    assert await is_told(run, rounds("aaa", between=between)) == told


async def test_the_note_stays_where_it_is_so_that_the_cache_holds(run):
    three, later = [await run(task(*history), GOOD) for history in (rounds("aaa"), [*rounds("aaaaa"), TASK])]
    assert "same call several times" in three.correction
    assert later.sent[0].messages[:8] == three.sent[0].messages
