"""Real clients do the job in job.py at 32k. Each prompt is left in the test's folder, to be read."""

import json
from dataclasses import replace

import pytest

from tests.clients import job
from tests.clients.drivers import DRIVERS
from tests.clients.rig import opt_in

pytestmark = opt_in

CLAUDE_WITH_EDITS = ("claude", "--allowedTools=Read,Write,Edit,Bash", "-p")


async def work(rig, name):
    driver = DRIVERS[name]
    if name == "claude-code":
        driver = replace(driver, command=CLAUDE_WITH_EDITS)
    for place, text in job.PROJECT.items():
        rig.write(place, text)
    await driver.set_up(rig)
    rig.model.moves = job.moves(job.HANDS[name], rig.project)
    try:
        async with driver.talking(rig) as say:
            for request in job.REQUESTS:
                await say(request)
    finally:
        for number, generation in enumerate(rig.model.history):
            (rig.home.parent / f"prompt-{number:02}-{generation.kind}.txt").write_text(generation.prompt)
        (rig.home.parent / "sent.json").write_text(json.dumps(rig.model.generations))


@pytest.mark.parametrize("name", job.HANDS)
async def test_each_move_finds_its_facts_in_the_trimmed_prompt(start_rig, name):
    rig = await start_rig(32768, job.Worker)
    await work(rig, name)
    assert rig.model.rounds == len(rig.model.moves) and rig.model.missing == []
    assert job.NEW_ROUNDING in (rig.project / "billing/money.py").read_text()
    assert rig.actions()[-1] == "trim"
    if name in ("claude-code", "opencode"):
        assert job.HOUSE_RULE in rig.model.of_kind("round")[-1].prompt


@pytest.mark.parametrize("name", job.HANDS)
async def test_a_summary_is_written_with_the_work_in_view_and_room_to_answer(start_rig, name):
    rig = await start_rig(32768, job.Worker, client_window=80000)
    await work(rig, name)
    summary = rig.model.of_kind("summary")[0]
    facts = (job.REQUESTS[0], job.PLAN, "billing/money.py", "billing/totals.py")
    assert [fact for fact in facts if fact not in summary.prompt] == []
    assert summary.tokens <= 32768 - 4096
