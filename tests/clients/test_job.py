"""Real clients do the job in job.py at 32k, as a user runs them. The prompts are left in the test's folder."""

import json
import re

import pytest

from tests.clients import job
from tests.clients.drivers import DRIVERS
from tests.clients.editor import Editor
from tests.clients.hands import HANDS
from tests.clients.rig import opt_in
from tests.clients.terminal import Terminal

pytestmark = opt_in

WINDOW = 32768
LONG_RESULT = 1000
# What `run` itself prints, and the test's own folder, are no dialog.
OUR_OWN_LINES = re.compile(r"^.*(?:versus-proxy run|Watch it at|/home/project).*$", re.MULTILINE)


async def work(rig, user, name):
    model = rig.model
    model.subagents_moves = job.subagents_moves(HANDS[name], rig.project)
    for request, moves in job.parts(HANDS[name], rig.project).items():
        if request == job.QUESTION:
            await user.compact(lambda: model.of_kind("summary"))
            await user.leave_and_come_back()
        model.moves = moves
        await user.say(request, lambda: model.missing or not model.moves)
        assert model.missing == []


async def check_the_cards(rig):
    """Compare what the page says with the prompts that the server rendered."""
    status = (await rig.proxy.get("/versus/status")).json
    turns = [one for one in status["requests"] if one["generations"]]
    cards = {kind: set() for kind in ("round", "subagent", "summary", "side")}
    for turn, generation in zip(turns, in_order_of_ending(rig.model.history, turns), strict=True):
        cards[generation.kind].add(turn["conversation"])
        full = (await rig.proxy.get(f"/versus/requests/{turn['id']}")).json
        had = {one["position"]: one["text"] for one in full["prompt"]["client"] if one["role"] == "tool"}
        for position, text in had.items():
            is_cut = any(cut["position"] == position for cut in full["cut_list"])
            # The job reads some files twice.
            if list(had.values()).count(text) == 1 and len(text) > LONG_RESULT:
                assert (text.strip() in generation.prompt) != is_cut, (turn["id"], position)
        # What shorter tools save is in no row.
        if turn["cuts"] and generation.kind == "round" and not turn["abridged_tools"]:
            went = turn["untrimmed"] - generation.tokens
            assert sum(cut["tokens"] for cut in full["cut_list"]) == pytest.approx(went, rel=0.15)
        said = [one["text"] for one in full["prompt"]["client"] if one["role"] == "user"]
        for words in (job.TASK, job.AGREEMENT, job.CORRECTION, job.QUESTION):
            assert words in generation.prompt or not any(words in text for text in said) or turn["instructions_cut"]

    (main,) = [card for card in status["conversations"] if card["id"] in cards["round"]]
    assert cards["summary"] == cards["round"] and len(cards["subagent"] - cards["round"]) == 1
    assert (main["compactions"], main["words_cut"]) == (1, None)
    assert "changing_prefix" not in [flag["kind"] for flag in main["flags"]]


def in_order_of_ending(generations, turns):
    """Requests that overlap may end in another order than they began."""
    waiting = list(generations)
    return [waiting.pop([one.tokens for one in waiting].index(turn["tokens"])) for turn in turns]


@pytest.mark.parametrize("name", HANDS)
async def test_the_job_is_done_and_no_dialog_is_about_the_proxy(start_rig, name):
    rig = await start_rig(WINDOW, job.Worker, show_prompts=True)
    for place, text in job.PROJECT.items():
        rig.write(place, text)
    DRIVERS[name].script(rig)
    try:
        async with (Editor(rig) if name == "vscode" else Terminal(rig, name)).opened() as user:
            await work(rig, user, name)
    finally:
        for number, generation in enumerate(rig.model.history):
            (rig.home.parent / f"prompt-{number:02}-{generation.kind}.txt").write_text(generation.prompt)
        (rig.home.parent / "sent.json").write_text(json.dumps(rig.model.generations))
        (rig.home.parent / "status.json").write_text((await rig.proxy.get("/versus/status")).text)

    await check_the_cards(rig)
    money, totals = ((rig.project / place).read_text() for place in job.CHANGED)
    assert money == job.MONEY.replace(job.OLD_ROUNDING, job.NEW_ROUNDING).replace("def cents", "def to_cents")
    assert "money.to_cents(" in totals and not rig.model.subagents_moves
    assert "trim" in rig.actions() and rig.model.of_kind("summary")[0].tokens <= WINDOW - 4096
    dialogs = [OUR_OWN_LINES.sub("", dialog) for dialog in user.dialogs]
    assert [dialog for dialog in dialogs if re.search(r"127\.0\.0\.1|proxy|gateway|base.url", dialog, re.I)] == []
