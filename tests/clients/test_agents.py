"""Real OpenCode and Codex, headless, through the proxy to a real Ollama. Opt in with VERSUS_TEST_AGENTS.

It names a folder in which `npm install opencode-ai @openai/codex` has run.
"""

import asyncio
import json
import os
import subprocess
from contextlib import asynccontextmanager, suppress
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from tests.conversations import code
from tests.fixtures import until
from tests.lab.models import QWEN35, THOUGHT, Recipe, call
from versus_proxy.clients.setups import CLIENTS, Target
from versus_proxy.guard.window import Budget

FOLDER = os.environ.get("VERSUS_TEST_AGENTS")
pytestmark = pytest.mark.skipif(not FOLDER, reason="opt in: VERSUS_TEST_AGENTS names a folder with OpenCode and Codex")

WINDOW = 16384
TASK = "Read big.py until you are stopped."
# Each model answers everything with the same call, so only the test or a refusal ends a run.
READS = {
    "opencode": call("bash", command="cat big.py", description="Read"),
    "codex": call("exec_command", cmd="cat big.py"),
}


@pytest.fixture(params=READS)
def agent(request, ollama):
    ollama.add(request.param, Recipe(modelfile=QWEN35, script=(THOUGHT, "Reading it.\n\n", *READS[request.param])))
    return request.param


@asynccontextmanager
async def running(agent, proxy, home, believed_window):
    """The agent, set up with just what `versus-proxy setup` prints."""
    (config,) = CLIENTS[agent](Target(proxy.url, agent, Budget(believed_window, 4096))).files.values()
    (work := home / "work").mkdir()
    (work / "big.py").write_text(code(1500))
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "DO_NOT_TRACK": "1"}
    if agent == "opencode":
        (work / "opencode.json").write_text(config)
        switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")
        env |= {f"OPENCODE_DISABLE_{switch}": "1" for switch in switches} | {"npm_config_offline": "true"}
        # It gives up after three calls that are the same.
        env["OPENCODE_PERMISSION"] = json.dumps({"doom_loop": "allow"})
        command = [next(Path(FOLDER).glob("node_modules/opencode-*/bin/opencode")), "run", "--title=Test", TASK]
    else:
        (home / ".codex").mkdir()
        (home / ".codex/config.toml").write_text(config)
        quiet = ["analytics.enabled", "feedback.enabled", "check_for_update_on_startup", "features.plugins"]
        command = [Path(FOLDER) / "node_modules/.bin/codex", "exec", *(f"--config={key}=false" for key in quiet)]
        command += ["--skip-git-repo-check", "--sandbox=danger-full-access", TASK]
    with (home / "output").open("w") as output:
        process = await asyncio.create_subprocess_exec(
            *command, cwd=work, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for one in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
                one.kill()
        await process.wait()


def actions(proxy):
    return [line.get("action") for line in proxy.logged("chat")]


def tool_outputs(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


async def test_with_our_set_up_it_calls_tools_and_compacts_by_itself(agent, live_proxy, tmp_path):
    def compacted():
        sizes = [len(tool_outputs(request)) for request in proxy.upstream.generations]
        return any(after < before for before, after in pairwise(sizes))

    proxy = await live_proxy(context_length=WINDOW)
    async with running(agent, proxy, tmp_path, WINDOW):
        await until(compacted, 180)
    assert code(1500)[-40:] in tool_outputs(proxy.upstream.generations[1])[0]
    assert set(actions(proxy)) <= {"pass", "trim"}


async def test_under_trim_it_works_past_the_window_with_its_task_kept(agent, live_proxy, tmp_path):
    proxy = await live_proxy(context_length=WINDOW)
    async with running(agent, proxy, tmp_path, 262144):
        await until(lambda: actions(proxy).count("trim") >= 6, 180)
    assert set(actions(proxy)) == {"pass", "trim"}
    assert all(TASK in json.dumps(request["messages"]) for request in proxy.upstream.generations)


async def test_under_refuse_it_compacts_or_stops_but_does_not_loop(agent, live_proxy, tmp_path):
    def since_refusal():
        return actions(proxy)[actions(proxy).index("refuse") :] if "refuse" in actions(proxy) else []

    proxy = await live_proxy(context_length=WINDOW, on_overflow="refuse")
    async with running(agent, proxy, tmp_path, 262144) as process:
        await until(lambda: process.returncode is not None or len(since_refusal()) >= 4, 180)
    # OpenCode asks for a summary, which fits. It then stops, because the scripted model answers with a call.
    assert since_refusal() == {"opencode": ["refuse", "pass"], "codex": ["refuse"]}[agent]


async def test_it_stops_when_its_tools_alone_do_not_fit(agent, live_proxy, tmp_path):
    proxy = await live_proxy(context_length=2048)
    async with running(agent, proxy, tmp_path, 262144) as process, asyncio.timeout(120):
        await process.wait()
    assert actions(proxy) == ["refuse"] and "fixed_prompt_too_large" in (tmp_path / "output").read_text()
