"""The closed loop: its tasks outgrow their window, its judges can say yes and no, and a run resumes."""

import asyncio
import json

import aiohttp
import pytest
from aiohttp import web

from benchmarks import model
from benchmarks.model_agent import Agent, Arm
from benchmarks.model_tasks import KINDS, make_task
from benchmarks.model_tools import use_tool
from benchmarks.trim import qwen_costs
from versus_proxy.chat import ProxyError


@pytest.mark.parametrize("window", [2048, 32768])
@pytest.mark.parametrize("kind", KINDS)
async def test_the_solution_outgrows_the_window_and_solves_it_with_its_last_step(
    aiohttp_server, tmp_path, kind, window
):
    task = make_task(kind, 1, window)
    steps, seeds = iter(task.solution), []

    async def answer(request):
        assert not task.is_solved(tmp_path)
        seeds.append((await request.json())["seed"])
        name, arguments = next(steps)
        call = {"function": {"name": name, "arguments": json.dumps(arguments)}}
        return web.json_response({"choices": [{"message": {"tool_calls": [call]}}]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    async with aiohttp.ClientSession() as session:
        arm = Arm(str((await aiohttp_server(app)).make_url("/v1")), window)
        history = await Agent.for_window(session, "any", arm, window).work(task, tmp_path, 0)
    assert task.is_solved(tmp_path) and len(set(seeds)) == len(task.solution)
    assert window < qwen_costs().history(history) < 2 * window


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("early fact", {"content": "1999"}),
        ("early rule", {"path": "done.txt"}),
        ("many files", {"new": "Nobody"}),
        ("failing test", {"new": "LIMIT = 100"}),
    ],
)
def test_a_wrong_last_step_solves_nothing(tmp_path, kind, change):
    task = make_task(kind, 1, 2048)
    for name, text in task.files.items():
        (tmp_path / name).write_text(text)
    *steps, (name, arguments) = task.solution
    for step in [*steps, (name, arguments | change)]:
        assert not use_tool(tmp_path, *step).startswith("Error")
    assert not task.is_solved(tmp_path)


@pytest.mark.parametrize(
    ("kind", "last_steps", "is_solved"),
    [
        ("failing test", lambda edit: [edit | {"new": edit["new"].replace(" ", "") + "  # mended"}], True),
        ("early rule", lambda write: [write | {"path": "done.txt"}, write], False),
    ],
)
def test_another_way_is_judged_by_the_task(tmp_path, kind, last_steps, is_solved):
    task = make_task(kind, 1, 2048)
    for name, text in task.files.items():
        (tmp_path / name).write_text(text)
    *steps, (name, arguments) = task.solution
    for step in [*steps, *((name, one) for one in last_steps(arguments))]:
        use_tool(tmp_path, *step)
    assert task.is_solved(tmp_path) == is_solved


async def test_a_turns_error_is_an_empty_reply_and_the_servers_ends_the_run(aiohttp_server, tmp_path):
    async def answer(request):
        body = await request.json()
        is_greeting = len(body["messages"]) == 1
        seeds.update([] if is_greeting else [body["options"]["seed"]])
        return web.json_response({}, status=200 if is_greeting and has_memory else 500)

    app, seeds, has_memory = web.Application(), set(), True
    app.router.add_post("/api/chat", answer)
    async with aiohttp.ClientSession() as session:
        agent = Agent.for_window(session, "any", Arm(str((await aiohttp_server(app)).make_url("")), 2048), 2048)
        for seed in (1, 2):
            history = await agent.work(make_task("failing test", seed, 2048), tmp_path, 0)
            assert history[-1] == {"role": "assistant", "content": ""}
        assert len(seeds) == 6
        has_memory = False
        with pytest.raises(ProxyError, match="answered 500"):
            await agent.work(make_task("failing test", 1, 2048), tmp_path, 0)


def test_the_interval_is_wilsons():
    assert model.interval(3, 10) == pytest.approx((0.108, 0.603), abs=0.001)


@pytest.mark.both_servers
async def test_a_run_is_metered_and_goes_on_from_its_results(server, tmp_path, capsys):
    results = tmp_path / "results.jsonl"
    arguments = [f"--upstream={server.url}", "--model=talker", "--window=4096", f"--results={results}"]
    arguments += ["--meter-port=0", "--tasks", "early rule", "--given-steps=1"]
    await asyncio.to_thread(model.main, [*arguments, "--seeds=1"])
    first = results.read_text()
    await asyncio.to_thread(model.main, [*arguments, "--seeds=2"])
    assert results.read_text().startswith(first) and results.read_text().count("\n") == 2 * first.count("\n")
    assert "| proxy | 0 of 0 | 0 of 2 | 0 of 0 | 0 of 0 | 0 of 2 (0% to 66%) | 3 (3 to 3) |" in capsys.readouterr().out
    assert all(0 < json.loads(line)["read"] < 2500 for line in first.splitlines())
