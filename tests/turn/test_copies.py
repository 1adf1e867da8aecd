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


@pytest.mark.parametrize("line", [MARKER, "[versus-proxy: opens each note", "<earlier-conversation>", "[versus] won."])
async def test_an_answer_is_delivered_whole_however_a_line_of_it_starts(run, line):
    text = f"The log reads:\n{line}\nThat is all."
    ran = await run(agent_chat("fake", 12), said(text))
    assert (ran.said.text, ran.kinds) == (text, [])
