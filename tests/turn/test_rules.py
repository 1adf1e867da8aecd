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
        *("git -C app reset HEAD~1 --hard", "git clean -d -f", "git checkout -- .", "find . -name '*.py' -delete"),
        *("Remove-Item src -Recurse -Force", "rd /s /q src", "/bin/rm -r x"),
    ],
)
async def test_a_destructive_command_is_stopped_and_the_model_is_told_why(run, command):
    ran = await run(task(tools=TOOLS), shell(command), HARMLESS, **SHELL)
    assert (ran.calls, ran.said.text, ran.kinds) == ([], "I will ask first.", ["blocked_call"])
    assert SHELL["call_rules"][1 if "git" in command else 0]["reason"] in ran.correction


async def test_a_command_that_comes_as_a_list_of_words_is_stopped(run):
    tools = [tool("shell", command={"type": "array"})]
    ran = await run(task(tools=tools), reply(call("shell", command=["rm", "-rf", "src"])), HARMLESS, **SHELL)
    assert (ran.calls, ran.kinds) == ([], ["blocked_call"])


@pytest.mark.parametrize(
    "command",
    [
        *("rm a.pyc", "rm a && ls -R", "git push", "git reset a.py", "perform -r", "ls -rf"),
        *("docker run --rm app ls -R", "git push --follow-tags", "git checkout ./a.py", "git push && tail -f log"),
    ],
)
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


async def test_a_rule_reads_the_clients_history_without_our_notes(run):
    rules = [{"pattern": "rm", "while_tools": ["state"], "while_pattern": "locked$", "reason": "No."}]
    history = [message for n in range(3) for message in tool_round(n, "locked", "state", arguments={"of": "all"})]
    ran = await run(task(*history, tools=TOOLS), shell("rm a"), HARMLESS, call_rules=rules)
    assert (ran.calls, ran.kinds) == ([], ["repeat_pointed_out", "blocked_call"])


async def test_a_forbidden_call_is_not_passed_on_for_having_another_fault_too(run):
    ran = await run(task(tools=TOOLS), *[reply(call("bash", command="rm -rf /"))] * 3, **SHELL)
    assert (ran.calls, ran.turn.ending) == ([], "blocked")


@pytest.mark.parametrize(("path", "passes"), [("src/my app.py", False), ("docs/spec.md", True)])
async def test_a_patch_is_a_write_too(run, path, passes):
    request = task(*tool_round(0, '{"currentPhase": 2}', "get_phase_state"), tools=[tool("apply_patch", input=TEXT)])
    patch = reply(call("apply_patch", input=f"*** Begin Patch\n*** Add File: {path}\n+See a.py\n*** End Patch"))
    assert bool((await run(request, patch, HARMLESS, **PHASES)).calls) == passes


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
