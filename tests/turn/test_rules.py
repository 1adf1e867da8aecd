"""Rules on calls, with the manual's own examples."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from pydantic import ValidationError

from tests.conversations import tool, tool_round
from tests.turn.helpers import call, reply, task
from tests.upstreams import piece
from versus_proxy.settings import Settings

MANUAL = (Path(__file__).parents[2] / "docs/replies.md").read_text()
SHELL, PHASES = (tomllib.loads(text) for text in re.findall(r"```toml\n(\[\[call_rules.*?)```", MANUAL, re.DOTALL))
TEXT = {"type": "string"}
TOOLS = [tool("run_in_terminal", command=TEXT), tool("create_file", filePath=TEXT, content=TEXT)]
HARMLESS = reply(piece("I will ask first."))


def shell(command):
    return reply(call("run_in_terminal", command=command))


@pytest.mark.parametrize(
    "command",
    [
        *("rm -rf /", "cd src\nrm -fr .", "sudo rm -v -R x", "rm x --recursive", "git reset --hard HEAD~3"),
        *("git clean -fdx", "git push origin main --force", "git push -f"),
    ],
)
async def test_a_destructive_command_is_stopped_and_the_model_is_told_why(run, command):
    ran = await run(task(tools=TOOLS), shell(command), HARMLESS, **SHELL)
    assert (ran.calls, ran.said.text, ran.kinds) == ([], "I will ask first.", ["blocked_call"])
    assert SHELL["call_rules"][0]["reason"] in ran.correction


@pytest.mark.parametrize("command", ["rm a.pyc", "rm a && ls -R", "git push", "git reset a.py", "perform -r", "ls -rf"])
async def test_other_commands_pass(run, command):
    assert (await run(task(tools=TOOLS), shell(command), **SHELL)).calls


@pytest.mark.parametrize("settings", [{}, {"repair": False}])
async def test_the_user_is_told_if_the_model_persists(run, settings):
    ran = await run(task(tools=TOOLS), *[shell("rm -rf /")] * 3, **SHELL, **settings)
    assert (ran.calls, ran.turn.ending) == ([], "blocked")
    assert SHELL["call_rules"][0]["reason"].rstrip(".") in ran.said.text


async def test_a_rescued_call_is_held_to_the_rules_too(run):
    written = json.dumps({"name": "runInTerminal", "arguments": {"command": "rm -rf /"}})
    ran = await run(task(tools=TOOLS), reply(piece(written)), HARMLESS, **SHELL)
    assert (ran.calls, ran.kinds) == ([], ["blocked_call"])


@pytest.mark.parametrize(
    ("phases", "path", "passes"),
    [
        ([4], "src/app.py", False),
        ([5, 2], "C:\\My Code\\app.ts", False),
        ([4], "docs/spec.md", True),
        ([4, 5], "src/app.py", True),
        ([], "src/app.py", True),
    ],
)
async def test_source_files_are_written_only_from_phase_5_on(run, phases, path, passes):
    states = [json.dumps({"currentPhase": phase}, indent=2) for phase in phases]
    rounds = [tool_round(n, state, "mcp_versus-localq_get_phase_state") for n, state in enumerate(states)]
    history = [message for pair in [*rounds, tool_round(9, '"currentPhase": 1')] for message in pair]
    write = reply(call("create_file", filePath=path, content='"path": "a.py"'))
    assert bool((await run(task(*history, tools=TOOLS), write, HARMLESS, **PHASES)).calls) == passes


async def test_a_pattern_that_would_backtrack_for_ever_does_not(run):
    rules = [{"tools": "*", "pattern": "^(a+)+$", "reason": "No."}]
    assert (await run(task(tools=TOOLS), shell("a" * 1_000_000 + "!\ud83d"), call_rules=rules)).calls


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"pattern": "("}, "missing \\)"),
        ({"pattern": "(?!a)"}, "no look-around"),
        ({"pattern": "\brm\b"}, "single quotes"),
        ({"reason": " "}, "reason"),
        ({"tools": []}, "tools"),
        ({"while_tools": ["a"]}, "go together"),
        ({"tool": "a"}, "did you mean 'tools'"),
    ],
)
def test_a_bad_rule_is_an_error_that_names_the_cause(rule, cause):
    with pytest.raises(ValidationError, match=cause):
        Settings(call_rules=[{"pattern": "a", "reason": "No."} | rule])
