"""The size of each real client's first request at 32k, lean and full. With -s it prints the benchmarks' table."""

import json

import pytest

from tests.clients import job
from tests.clients.drivers import DRIVERS
from tests.clients.editor import Editor
from tests.clients.rig import AGENTS, opt_in
from tests.clients.terminal import MANNERS, Terminal
from versus_proxy.clients.windows import habits_of

pytestmark = opt_in

GREETING = "Hello there"
CLAUDE_CODES_MOST = 9000


async def first_request(rig, client, option, *, is_interactive):
    """In a git repository that has one skill. An interactive client also has one MCP tool."""
    for place, text in job.PROJECT.items():
        rig.write(place, text)
    for words in (["init"], ["add", "."], ["commit", "--message=Start"]):
        await rig.run("git", "-c", "user.name=Ana", "-c", "user.email=ana@example.com", *words)
    DRIVERS[client].script(rig)
    if is_interactive:
        async with (Editor(rig, option) if client == "vscode" else Terminal(rig, client, option)).opened() as user:
            await user.say(GREETING, lambda: rig.model.finishes)
    else:
        rig.find(DRIVERS[client].command[0])
        await rig.run(*rig.through_run(), option, *DRIVERS[client].command, GREETING)
    (rig.home.parent / "sent.json").write_text(json.dumps(rig.model.generations))
    return rig.model.of_kind("round")[0]


@pytest.mark.parametrize("option", ["--lean", "--full"])
@pytest.mark.parametrize("client", [*MANNERS, "vscode", "cline", "continue"])
async def test_its_own_prompt_is_as_large_as_setup_says(start_rig, client, option):
    rig = await start_rig(32768, shrink_tools=False)
    first = await first_request(rig, client, option, is_interactive=client not in ("cline", "continue"))
    print(f"\n{client} {option}: {first.tokens:,}")
    assert first.tokens == pytest.approx(habits_of(client, lean=option == "--lean").own_prompt, rel=0.05)
    if (client, option) == ("claude-code", "--lean"):
        assert first.tokens <= CLAUDE_CODES_MOST
        kept = ("money", "mcp__tracker__get_issue", "EnterPlanMode", "general-purpose", "Explore", "AskUserQuestion")
        assert [name for name in kept if name not in first.prompt] == []


@pytest.mark.parametrize("option", ["--lean", "--full"])
async def test_opencode_2_loses_only_its_tools_for_itself(start_rig, option):
    rig = await start_rig(32768, shrink_tools=False)
    rig.environment["PATH"] = f"{AGENTS}/opencode-2/node_modules/.bin:{rig.environment['PATH']}"
    if "opencode-2" not in rig.find("opencode"):
        pytest.skip("OpenCode 2 is not installed")
    first = await first_request(rig, "opencode", option, is_interactive=False)
    print(f"\nopencode-2 {option}: {first.tokens:,}")
    assert ("session_rename" in first.prompt) == (option == "--full")
    assert all(name in first.prompt for name in ("money", "subagent", "read_mcp_resource"))
