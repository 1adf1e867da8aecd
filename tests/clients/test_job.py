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


@pytest.mark.parametrize("name", HANDS)
async def test_the_job_is_done_and_no_dialog_is_about_the_proxy(start_rig, name):
    rig = await start_rig(WINDOW, job.Worker)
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

    money, totals = ((rig.project / place).read_text() for place in job.CHANGED)
    assert money == job.MONEY.replace(job.OLD_ROUNDING, job.NEW_ROUNDING).replace("def cents", "def to_cents")
    assert "money.to_cents(" in totals and not rig.model.subagents_moves
    assert "trim" in rig.actions() and rig.model.of_kind("summary")[0].tokens <= WINDOW - 4096
    dialogs = [OUR_OWN_LINES.sub("", dialog) for dialog in user.dialogs]
    assert [dialog for dialog in dialogs if re.search(r"127\.0\.0\.1|proxy|gateway|base.url", dialog, re.I)] == []
