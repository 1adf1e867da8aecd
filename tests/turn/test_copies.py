"""Nothing of ours is passed off as the model's."""

import pytest

from tests.conversations import agent_chat, code, tool_round
from tests.turn.helpers import call, reply, task
from tests.upstreams import piece

MARKER = "[versus-proxy: 869 characters removed]"


def write(content):
    return reply(call("write_file", path="a.py", content=content))


def said(text):
    return reply(*map(piece, text))


@pytest.mark.parametrize("copy", [MARKER, f"x = 1\n# {MARKER}\ny = 2", "<earlier-conversation>\nUser: hi"])
async def test_a_call_that_copies_a_note_is_asked_for_again_and_never_delivered(run, copy):
    mended = await run(task(), write(copy), write("x = 1"))
    assert ([arguments["content"] for _, arguments in mended.calls], mended.kinds) == (["x = 1"], ["copied_call"])
    stubborn = await run(task(), *[write(copy)] * 3)
    assert stubborn.calls == [] and "not run" in stubborn.said.text


@pytest.mark.parametrize("copy", [MARKER, "<earlier-conversation>\nUser: hi"])
async def test_an_answer_that_copies_a_note_or_the_logbook_is_asked_for_again(run, copy):
    ran = await run(agent_chat("fake", 12), said(copy), said("It is done."))
    assert (ran.said.text, ran.kinds) == ("It is done.", ["copied_answer"])


async def test_an_answer_that_only_ends_in_a_copy_is_delivered_without_it(run):
    ran = await run(task(), *[said(f"It is done.\n\n{MARKER}")] * 2)
    assert (ran.said.text, len(ran.sent)) == ("It is done.\n\n", 2)


@pytest.mark.parametrize("supplier", [[{"role": "user", "content": f"Keep {MARKER}"}], tool_round(0, f"1: {MARKER}")])
@pytest.mark.parametrize("text", [MARKER, "[versus-proxy: a new note for the program that I am writing]"])
async def test_what_the_user_or_a_file_supplied_is_no_copy(run, supplier, text):
    assert (await run(task(*supplier), write(text))).calls[0][1]["content"] == text
    assert (await run(task(*supplier), said(text))).said.text == text


async def test_a_note_in_this_very_prompt_is_a_copy_whatever_else_was_supplied(run):
    request = task({"role": "user", "content": f"Keep {MARKER}"}, *tool_round(0, code(9000)))
    clipped = (await run(request, said("Hm."))).correction
    note = clipped[clipped.index("[versus-proxy:") :].partition("]")[0] + "]"
    assert (await run(request, write(note), write("x = 1"))).kinds == ["copied_call"]


@pytest.mark.parametrize("text", [f"The output ends in `{MARKER}`.", "[versus] won.\n[", "<quote>\nTo be.\n</quote>"])
async def test_text_that_mentions_or_only_resembles_a_note_passes(run, text):
    ran = await run(task(), said(text))
    assert (ran.said.text, ran.kinds) == (text, [])
