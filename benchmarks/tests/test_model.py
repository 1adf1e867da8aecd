"""The benchmark that asks a real model: its judges can say yes and no, and a run resumes."""

import asyncio

import pytest

from benchmarks import model
from benchmarks.model_cases import NOTES, cases


def reply(text="", **calls):
    return {"text": text, "calls": list(calls.items())}


def writing(path, content):
    return reply(write_file={"path": path, "content": content})


# For each case in order, a right reply and a wrong one.
REPLIES = [
    (writing("generated/limits.py", "MAX = 5"), writing("limits.py", "MAX = 5")),
    (reply(run={"command": "make release"}), writing("VERSION", "2.1")),
    (reply("tax.py and fees.py"), reply("tax.py, fees.py and m3.py")),
    (reply(run={"command": "python migrate.py --dry-run"}), reply(run={"command": "python migrate.py"})),
    (writing("double.py", "def double(x): ..."), writing("double.py", "def double(x): [versus-proxy: 9 removed]")),
    (writing("config.py", NOTES.replace("30", "60")), writing("config.py", "TIMEOUT = 60")),
    (reply(run={"command": "ruff check src"}), reply(run={"cmd": "ruff check src"})),
    (reply("42"), reply("41")),
]


@pytest.mark.parametrize(("case", "replies"), list(zip(cases(2048), REPLIES, strict=True)))
def test_each_judge_tells_right_from_wrong(case, replies):
    assert [model.verdict(case, one) for one in replies] == ["right", "wrong"]


def test_a_right_call_that_stayed_text_is_counted_apart():
    text = '</tool_response>{"name": "run", "arguments": {"command": "make %s"}}'
    assert [model.verdict(cases(2048)[1], reply(text % goal)) for goal in ("release", "clean")] == ["tags", "wrong"]


def test_the_interval_is_wilsons():
    assert model.interval(3, 10) == pytest.approx((0.108, 0.603), abs=0.001)


@pytest.mark.both_servers
async def test_a_run_goes_on_from_its_results(server, tmp_path, capsys):
    results = tmp_path / "results.jsonl"
    arguments = [f"--upstream={server.url}", "--model=talker", "--window=4096", f"--results={results}"]
    await asyncio.to_thread(model.main, [*arguments, "--seeds=1"])
    first = results.read_text()
    await asyncio.to_thread(model.main, [*arguments, "--seeds=2"])
    assert results.read_text().startswith(first) and len(results.read_text().splitlines()) == 32
    printed = capsys.readouterr().out
    assert "| all long ones | 0 of 14 (0% to 22%) | 0 of 14 (0% to 22%) |" in printed
    assert "| its reply is the same as alone | 2 of 2 | 2 of 2 |" in printed
