"""A scratch home in which a real client runs, with nothing of this machine's environment."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.cli.helpers import run_command
from tests.conversations import code

AGENTS = Path(os.environ.get("VERSUS_TEST_AGENTS", ""))
opt_in = pytest.mark.skipif(
    "VERSUS_TEST_AGENTS" not in os.environ, reason="opt in: VERSUS_TEST_AGENTS names a folder with the real clients"
)

MODEL = "caller"
AIDER = ("aider", "--no-git", "--yes-always", "--no-analytics", "--no-check-update", "--no-show-release-notes")
ROOT = Path(__file__).parents[2]
FILES = 70
FILE_TOKENS = 1200
PATIENCE_SECONDS = 400
NO_TELEMETRY_OR_UPDATES = {
    "DO_NOT_TRACK": "1",
    "npm_config_offline": "true",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLINE_NO_AUTO_UPDATE": "1",
    "CLINE_TELEMETRY_DISABLED": "1",
    "CONTINUE_ALLOW_ANONYMOUS_TELEMETRY": "0",
    "CONTINUE_METRICS_ENABLED": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_SHARE": "1",
    "QWEN_USAGE_STATISTICS_ENABLED": "false",
}


class Rig:
    """The client's home and project, the proxy, and the scripted model behind it."""

    def __init__(self, home, proxy):
        self.home = home
        self.proxy = proxy
        self.model = proxy.upstream
        self.project = home / "project"
        self.project.mkdir(parents=True)
        for number in range(1, FILES + 1):
            self.file(number).write_text(code(FILE_TOKENS, number) + "\n")
        # With a list of prices in its cache, Aider doesn't try to download one.
        self.write("~/.aider/caches/model_prices_and_context_window.json", '{"none": {}}')
        path = os.pathsep.join([str(AGENTS / "node_modules/.bin"), os.environ["PATH"]])
        self.environment = {"PATH": path, "HOME": str(home), **NO_TELEMETRY_OR_UPDATES}

    def file(self, number):
        return self.project / f"part{number}.py"

    @property
    def output(self):
        return (self.home / "output").read_text(errors="replace")

    def actions(self):
        return [line.get("action") for line in self.proxy.logged("chat")]

    async def printed_setup(self, client, *options):
        result = await run_command("setup", client, "--url", self.proxy.url, "--model", MODEL, "--json", *options)
        return json.loads(result.stdout)

    def write(self, place, text):
        """A place is under the home if it starts with `~/`, and else in the project."""
        path = self.home / place.removeprefix("~/") if place.startswith("~/") else self.project / place
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def through_run(self):
        """The words that put `versus-proxy run`, with the rig's proxy as the running one, before a command."""
        self.environment |= {"VERSUS_PORT": str(self.proxy.client.port), "PYTHONPATH": str(ROOT)}
        return sys.executable, "-m", "versus_proxy", "run", "--model", MODEL

    def find(self, program):
        return shutil.which(program, path=self.environment["PATH"]) or pytest.skip(f"{program} is not installed")

    @asynccontextmanager
    async def started(self, program, *arguments, terminal=None):
        """Runs a program for as long as the block lasts, on a pseudo-terminal or with its output in a file."""
        with (self.home / "output").open("a") as output:
            process = await asyncio.create_subprocess_exec(
                self.find(program),
                *arguments,
                cwd=self.project,
                env=self.environment,
                stdin=terminal or subprocess.DEVNULL,
                stdout=terminal or output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            _kill_with_children(process.pid)
            await process.wait()

    async def run(self, program, *arguments):
        """The program's exit status."""
        async with self.started(program, *arguments) as process, asyncio.timeout(PATIENCE_SECONDS):
            return await process.wait()


def _kill_with_children(pid):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
