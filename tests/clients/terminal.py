"""A user who starts an agent with `versus-proxy run` in tmux, and says yes to whatever it asks."""

import asyncio
import json
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.clients import tracker
from tests.clients.rig import MODEL, PATIENCE_SECONDS

ROOT = Path(__file__).parents[2]
TRACKER = {"command": sys.executable, "args": [tracker.__file__]}
CODEX_CONFIG = f"""\
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
# Its sandbox can't start inside the tests' own namespace.
sandbox_mode = "danger-full-access"
mcp_servers.tracker = {{ command = {json.dumps(sys.executable)}, args = [{json.dumps(tracker.__file__)}] }}
"""
QUIET_SECONDS = 3


@dataclass(frozen=True)
class Manner:
    program: str
    # The user's own, by place.
    files: dict
    # Patterns on the screen: when it takes a message; and each dialog, with the keys that agree to it.
    ready: str
    dialogs: dict
    compact: str = "/compact"
    quit: str = "/exit"


MANNERS = {
    "claude-code": Manner(
        "claude",
        {".mcp.json": json.dumps({"mcpServers": {"tracker": TRACKER}})},
        r"for shortcuts|mode on",
        {
            r"Choose the text style|Press Enter to continue": ["Enter"],
            r"❯ No, exit": ["Down", "Enter"],
            r"❯ Continue without using this MCP": ["Up", "Enter"],
            r"❯ 1\. Yes": ["Enter"],
        },
    ),
    "codex": Manner("codex", {"~/.codex/config.toml": CODEX_CONFIG}, r"for shortcuts", {r"› 1\. ": ["Enter"]}),
    "opencode": Manner(
        "opencode",
        {
            "opencode.json": json.dumps(
                {"mcp": {"tracker": {"type": "local", "command": [sys.executable, tracker.__file__]}}}
            )
        },
        r"ctrl\+p",
        {r"Allow once": ["Enter"]},
    ),
    "qwen-code": Manner(
        "qwen",
        {
            "~/.qwen/settings.json": json.dumps(
                {"mcpServers": {"tracker": TRACKER}, "general": {"enableAutoUpdate": False}}
            )
        },
        r"Type your message",
        {r"[›●] 1\. (Yes|Allow)": ["Enter"]},
        compact="/compress",
        quit="/quit",
    ),
}


class Terminal:
    def __init__(self, rig, name, *options):
        # The screen at each dialog.
        self.dialogs = []
        self._rig = rig
        self._command = " ".join(["versus-proxy run --model", MODEL, *options, name])
        self._manner = MANNERS[name]

    @asynccontextmanager
    async def opened(self):
        rig = self._rig
        rig.find("tmux"), rig.find(self._manner.program)
        for place, text in self._manner.files.items():
            rig.write(place, text)
        rig.environment |= {"VERSUS_PORT": str(rig.proxy.client.port), "PYTHONPATH": str(ROOT), "LANG": "C.UTF-8"}
        self._tmux("new-session", "-d", "-x", "200", "-y", "50", "sh")
        try:
            await self._start(self._command)
            yield self
        finally:
            (rig.home.parent / "screen.txt").write_text(self.screen)
            self._tmux("kill-server")

    @property
    def screen(self):
        return self._tmux("capture-pane", "-p", "-J")

    async def say(self, words, until):
        await self._type(words)
        await self._wait(until)

    async def compact(self, until):
        await self.say(self._manner.compact, until)

    async def leave_and_come_back(self):
        hint = re.compile(r"through the proxy: (.*)")
        await self.say(self._manner.quit, lambda: hint.search(self.screen))
        await self._start(hint.search(self.screen)[1].strip())

    async def _start(self, command):
        await self._type("clear")
        await self.say(command, lambda: re.search(self._manner.ready, self.screen))

    async def _type(self, words):
        # An Enter that comes with the words is taken for part of a paste.
        for keys in (["-l", words], ["Enter"]):
            self._tmux("send-keys", *keys)
            await asyncio.sleep(1)

    async def _wait(self, condition):
        """Until it holds and no dialog has come for a while."""
        quiet = 0
        async with asyncio.timeout(PATIENCE_SECONDS):
            while quiet < QUIET_SECONDS:
                await asyncio.sleep(1)
                quiet = quiet + 1 if not await self._agree() and condition() else 0

    async def _agree(self):
        screen = self.screen
        keys = next((keys for dialog, keys in self._manner.dialogs.items() if re.search(dialog, screen)), [])
        self.dialogs += [screen] if keys else []
        for key in keys:
            self._tmux("send-keys", key)
            await asyncio.sleep(1)
        return bool(keys)

    def _tmux(self, *words):
        rig = self._rig
        command = ["tmux", "-S", rig.home / "tmux", *words]
        return subprocess.run(command, env=rig.environment, cwd=rig.project, capture_output=True, text=True).stdout
