"""Real clients, each set up as `setup` prints, through the proxy to a scripted model. See tests/README.md."""

import json
import sys

import pytest

from tests.clients.drivers import DRIVERS
from tests.clients.rig import AIDER, FILE_TOKENS, MODEL, Rig, opt_in
from tests.clients.scripted import INSTRUCTIONS
from tests.lab.llama_server import LabLlamaServer
from tests.upstreams import Tap
from versus_proxy.cli.setup import KEY_PLACEHOLDER
from versus_proxy.clients.setups import setup_for
from versus_proxy.clients.target import Target
from versus_proxy.guard.budget import Budget

pytestmark = opt_in

NOWHERE = "http://127.0.0.1:9/nowhere"


@pytest.mark.parametrize("name", ["claude-code", "qwen-code", "cline", "continue", "opencode", "codex"])
async def test_its_summary_of_a_trimmed_history_is_shown_the_instructions(start_rig, name):
    """A small `client_window` brings about what takes some 200 rounds under /p/managed."""
    rig = await start_rig(32768, client_window=72000)
    printed = await DRIVERS[name].set_up(rig)
    async with DRIVERS[name].talking(rig) as say:
        rig.model.rounds_allowed = 2
        await say(INSTRUCTIONS[0])
        rig.model.rounds_allowed = printed["compacts_at"] // FILE_TOKENS
        await say(INSTRUCTIONS[1])
    assert rig.model.of_kind("summary") and set(rig.actions()) == {"pass", "trim"}
    assert all(instruction in rig.model.of_kind("round")[-1].prompt for instruction in INSTRUCTIONS[:2])


@pytest.mark.parametrize("name", DRIVERS)
async def test_told_the_truth_it_compacts_where_setup_says(start_rig, name):
    rig = await start_rig(60000, **DRIVERS[name].proxy_settings())
    printed = await DRIVERS[name].set_up(rig, "--honest")
    rig.model.rounds_allowed = printed["compacts_at"] // FILE_TOKENS
    async with DRIVERS[name].talking(rig) as say:
        await say(INSTRUCTIONS[0])
    kinds = [generation.kind for generation in rig.model.history]
    largest = max(generation.tokens for generation in rig.model.history[: kinds.index("summary")])
    print(f"\n{name}: said {printed['compacts_at']:,}, compacted after {largest:,}")
    assert largest == pytest.approx(printed["compacts_at"], rel=0.1)


@pytest.mark.parametrize("steady_vscode", [False, True])
async def test_vscode_keeps_the_task_with_only_its_url_changed(start_rig, steady_vscode):
    rig, vscode = await start_rig(32768, steady_vscode=steady_vscode), DRIVERS["vscode-extension"]
    vscode.script(rig)
    vscode.install(rig, {"models": "", "settings": json.dumps({"ollama.endpoint": rig.proxy.url})})
    rig.model.rounds_allowed = 16
    async with vscode.talking(rig) as say:
        await say(INSTRUCTIONS[0])
    print(f"\n{len(rig.model.of_kind('summary'))} summaries in {rig.model.rounds} steps")
    assert rig.model.of_kind("summary") and "refuse" not in rig.actions()
    assert all(INSTRUCTIONS[0] in one.prompt for one in rig.model.of_kind("round"))


@pytest.mark.parametrize("name", ["vscode", "vscode-extension"])
async def test_vscode_sends_the_key(start_rig, monkeypatch, name):
    # With the placeholder as the real key, the printed text needs no edit.
    monkeypatch.setenv("VERSUS_API_KEY", KEY_PLACEHOLDER)
    rig = await start_rig(32768, api_key=KEY_PLACEHOLDER)
    await DRIVERS[name].set_up(rig)
    async with DRIVERS[name].talking(rig) as say:
        await say(INSTRUCTIONS[0])
    assert INSTRUCTIONS[0] in rig.model.of_kind("round")[0].prompt


@pytest.mark.parametrize(("name", "afterwards"), [("opencode", "summary"), ("codex", None)])
async def test_under_refuse_it_compacts_or_stops_but_does_not_repeat(start_rig, name, afterwards):
    rig = await start_rig(20000, on_overflow="refuse", client_window=262144)
    await DRIVERS[name].set_up(rig)
    rig.model.rounds_allowed = 10
    await rig.run(*DRIVERS[name].command, INSTRUCTIONS[0])
    assert rig.actions().count("refuse") == 1
    later = rig.model.history[rig.actions().index("refuse") :]
    assert (later[0].kind if later else None) == afterwards


@pytest.mark.parametrize("name", ["opencode", "codex"])
async def test_it_stops_when_its_own_prompt_does_not_fit(start_rig, name):
    rig = await start_rig(1500)
    printed = await DRIVERS[name].set_up(rig)
    await rig.run(*DRIVERS[name].command, INSTRUCTIONS[0])
    assert "too small" in printed["warnings"][0]
    assert rig.actions().count("refuse") == 1 and "fixed_prompt_too_large" in rig.output


async def ask_aider(rig, files, started_by):
    rig.find("aider")
    command = AIDER
    if started_by == "run":
        command = (*rig.through_run(), *AIDER)
    else:
        for place, text in (await rig.printed_setup("aider"))["files"].items():
            rig.write(place, text)
    paths = [rig.file(number) for number in range(1, files + 1)]
    await rig.run(*command, "--message", INSTRUCTIONS[0], *paths)
    return paths


@pytest.mark.parametrize("started_by", ["setup", "run"])
async def test_aider_keeps_files_that_fit(start_rig, started_by):
    rig = await start_rig(32768)
    paths = await ask_aider(rig, 20, started_by)
    (generation,) = rig.model.history
    assert all(path.read_text() in generation.prompt for path in paths) and INSTRUCTIONS[0] in generation.prompt


async def test_aider_is_refused_with_files_that_do_not_fit(start_rig):
    rig = await start_rig(32768)
    await ask_aider(rig, 30, "setup")
    assert set(rig.actions()) == {"refuse"} and rig.model.history == []
    assert "prompt is too long" in " ".join(rig.output.split())


@pytest.mark.parametrize("name", ["claude-code", "codex", "opencode", "qwen-code", "cline", "continue"])
async def test_run_beats_the_users_own_set_up_and_leaves_it_alone(start_rig, name):
    rig = await start_rig(32768, api_key="sesame")
    driver = DRIVERS[name]
    driver.script(rig)
    rig.model.rounds_allowed = 2
    # The user's own files name the same model at a port where nothing listens.
    own_files = setup_for(name, Target(NOWHERE, MODEL, Budget(8192, 2048))).files
    path, *_ = [rig.write(place, text) for place, text in own_files.items()]
    rig.environment["VERSUS_API_KEY"] = "sesame"

    rig.find(driver.command[0])
    assert await rig.run(*rig.through_run(), *driver.command, INSTRUCTIONS[0]) == 0, rig.output[-1000:]
    assert rig.file(2).read_text()[-40:].strip() in rig.model.of_kind("round")[-1].prompt
    assert {line["profile"] for line in rig.proxy.logged("chat")} == {"managed"}
    # Not byte for byte: OpenCode and Qwen Code stamp a version on any file of theirs that they read.
    assert NOWHERE in path.read_text() and rig.proxy.url not in path.read_text()


async def test_claude_code_works_past_the_window_of_llama_server(only_loopback, llama_server, start_proxy, tmp_path):
    """Nothing stands in here: the server's own template, grammar and parser run a model that calls one command."""
    with LabLlamaServer.single(llama_server.binary, tmp_path, "commander", window=32768) as server:
        rig = Rig(tmp_path / "home", await start_proxy(Tap(server.url)))
        rig.environment["VERSUS_PORT"] = str(rig.proxy.client.port)
        ours = ["-m", "versus_proxy", "run", "claude-code"]
        await rig.run(sys.executable, *ours, "-p", INSTRUCTIONS[0], "--max-turns=30", "--allowedTools=Bash")
    chats = rig.proxy.logged("chat")
    assert len(chats) >= 30 and not any("ending" in chat for chat in chats), rig.output
    assert chats[-1]["action"] == "trim" and max(chat["tokens"] for chat in chats) <= 32768 - 4096
    assert INSTRUCTIONS[0] in str(rig.model.generations[-1]["messages"])
    print(f"\n{len(chats)} turns, {rig.actions().count('trim')} trimmed")
