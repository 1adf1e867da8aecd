"""How the rig works each real client. `talking` yields a function that gives an instruction and awaits the answer."""

import asyncio
import json
import os
import re
from collections.abc import Callable
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass

import pytest

from tests.clients.rig import AGENTS, MODEL, PATIENCE_SECONDS
from tests.fixtures import until
from versus_proxy.clients.vscode import FIRST_MENDED

EXTENSION = AGENTS / "ollama-vscode"
# For an interface to draw the answer, and take keys again.
SETTLE_SECONDS = 3
SEND_BUTTON = ".interactive-input-part [aria-label^=Send]"


@dataclass(frozen=True)
class Driver:
    # The name that `setup` knows it by.
    client: str
    tool: str
    # The tool's arguments that read a file.
    reading: Callable

    def proxy_settings(self):
        return {}

    def script(self, rig):
        rig.model.tool = self.tool
        rig.model.arguments = lambda number: self.reading(str(rig.file(number)))

    async def set_up(self, rig, *options):
        """Puts in place just what `versus-proxy setup` prints, and returns all that it said."""
        self.script(rig)
        printed = await rig.printed_setup(self.client, *options)
        self.install(rig, printed["files"])
        return printed

    def install(self, rig, files):
        for place, text in files.items():
            rig.write(place, text)


@dataclass(frozen=True)
class Headless(Driver):
    """A client that is started anew for each instruction."""

    command: tuple[str, ...]
    # The arguments that make it go on with its last conversation.
    resume: tuple[str, ...] = ()

    @asynccontextmanager
    async def talking(self, rig):
        async def say(instruction):
            resume = self.resume if rig.model.history else ()
            assert await rig.run(*self.command, *resume, instruction) == 0, rig.output[-1000:]

        yield say


async def _answered(rig, finishes_before):
    await until(lambda: rig.model.finishes > finishes_before, PATIENCE_SECONDS)
    await asyncio.sleep(SETTLE_SECONDS)


@contextmanager
def unwatched_terminal():
    """A pseudo-terminal whose screen nobody reads. Yields the end to type into, and the program's end."""
    import termios

    keyboard, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (40, 120))
    loop = asyncio.get_running_loop()
    loop.add_reader(keyboard, os.read, keyboard, 65536)
    try:
        yield keyboard, terminal
    finally:
        loop.remove_reader(keyboard)
        os.close(keyboard)
        os.close(terminal)


@dataclass(frozen=True)
class Cline(Headless):
    """It goes on with a conversation only on a terminal."""

    @asynccontextmanager
    async def talking(self, rig):
        # The local backend leaves no process behind.
        rig.environment |= {"TERM": "xterm-256color", "CLINE_SESSION_BACKEND_MODE": "local"}

        async def say(instruction):
            finishes = rig.model.finishes
            if finishes:
                # Escape closes an advertisement.
                for keys in ("\x1b", instruction, "\r"):
                    os.write(keyboard, keys.encode())
                    await asyncio.sleep(1)
            else:
                await stack.enter_async_context(rig.started(*self.command, "--tui", instruction, terminal=terminal))
            await _answered(rig, finishes)

        async with AsyncExitStack() as stack:
            keyboard, terminal = stack.enter_context(unwatched_terminal())
            yield say


@dataclass(frozen=True)
class VSCode(Driver):
    """VS Code as code-server serves it, in Chromium. Each route gets only its own model, so none has to be picked."""

    through_extension: bool

    def install(self, rig, files):
        models, settings = files.values()
        # It asks whether to go on after a few rounds.
        unattended = {"chat.agent.maxRequests": 1000, "telemetry.telemetryLevel": "off", "extensions.autoUpdate": False}
        rig.write("~/vscode/User/settings.json", json.dumps(json.loads(settings) | unattended))
        if not self.through_extension:
            rig.write("~/vscode/User/chatLanguageModels.json", models)

    def proxy_settings(self):
        """What `setup` advises for the extension's version."""
        if not self.through_extension:
            return {}
        return {"steady_vscode": tuple(map(int, _extension_version().split("."))) < FIRST_MENDED}

    @asynccontextmanager
    async def talking(self, rig):
        async with self.opened(rig) as page:

            async def say(instruction):
                finishes = rig.model.finishes
                await type_into_chat(page, instruction)
                await _answered(rig, finishes)
                await page.locator(SEND_BUTTON).wait_for()

            yield say

    @asynccontextmanager
    async def opened(self, rig):
        """Yields the page, when its chat is ready."""
        if self.through_extension:
            (rig.home / ".vscode/extensions").mkdir(parents=True)
            (rig.home / f".vscode/extensions/ollama.ollama-{_extension_version()}").symlink_to(EXTENSION)
        async with self._workbench(rig) as page:
            await _run_command(page, "Chat: Manage Language Models")
            await page.locator(".interactive-input-part").get_by_text(MODEL).first.wait_for()
            await page.keyboard.press("Escape")
            # An instruction that comes sooner only opens a dialog to sign in.
            await until(lambda: _chat_is_ready(rig), PATIENCE_SECONDS)
            await asyncio.sleep(SETTLE_SECONDS)
            yield page

    @asynccontextmanager
    async def _workbench(self, rig):
        playwright = pytest.importorskip("playwright.async_api")
        options = ["--auth=none", "--bind-addr=127.0.0.1:0", "--disable-telemetry", "--disable-update-check"]
        options += ["--disable-workspace-trust", f"--user-data-dir={rig.home}/vscode"]
        options += [f"--extensions-dir={rig.home}/.vscode/extensions"]
        listening = re.compile(r"listening on (http://\S+)")
        async with rig.started("code-server", *options), playwright.async_playwright() as browsers:
            await until(lambda: listening.search(rig.output), PATIENCE_SECONDS)
            browser = await browsers.chromium.launch(executable_path=rig.find("chromium"), env=rig.environment)
            page = await browser.new_page(reduced_motion="reduce")
            page.set_default_timeout(PATIENCE_SECONDS * 1000)
            await page.goto(f"{listening.search(rig.output)[1]}?folder={rig.project}")
            await page.locator(".interactive-input-part").wait_for()
            await asyncio.sleep(SETTLE_SECONDS)
            try:
                yield page
            finally:
                await page.screenshot(path=rig.home / "last-seen.png")


async def type_into_chat(page, words):
    await page.locator(".interactive-input-part .native-edit-context").first.focus()
    await page.keyboard.insert_text(words)
    await page.keyboard.press("Enter")


def _extension_version():
    if not EXTENSION.exists():
        pytest.skip(f"Ollama's extension is not built in {EXTENSION}")
    return json.loads((EXTENSION / "package.json").read_text())["version"]


async def _run_command(page, name):
    """A command is offered only once its extension has loaded, and an open palette doesn't notice that."""
    entry = page.locator(".quick-input-list").get_by_text(name)
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not await entry.count():
            await page.keyboard.press("Escape")
            await page.keyboard.press("F1")
            await page.locator(".quick-input-box input").fill(f">{name}")
            await asyncio.sleep(SETTLE_SECONDS)
    await entry.first.click()


def _chat_is_ready(rig):
    logs = rig.home.glob("vscode/logs/*/exthost*/GitHub.copilot-chat/*.log")
    return any("ConversationFeature: Activating" in log.read_text(errors="replace") for log in logs)


def _vscode_lines(path):
    return {"filePath": path, "startLine": 1, "endLine": 1000}


CODEX_QUIET = ("analytics.enabled", "feedback.enabled", "check_for_update_on_startup", "features.plugins")
CODEX = (
    *("codex", "exec", "--skip-git-repo-check", "--sandbox=danger-full-access"),
    *(f"--config={key}=false" for key in CODEX_QUIET),
)
CLINE = ("cline", "--act", "--auto-approve", "true")
DRIVERS = {
    "vscode": VSCode("vscode", "read_file", _vscode_lines, through_extension=False),
    "vscode-extension": VSCode("vscode", "read_file", _vscode_lines, through_extension=True),
    "claude-code": Headless("claude-code", "Read", lambda path: {"file_path": path}, ("claude", "-p"), ("-c",)),
    # Without --yolo it leaves out the tools that it would have to ask about, and its prompt is smaller than in use.
    "qwen-code": Headless("qwen-code", "read_file", lambda path: {"file_path": path}, ("qwen", "--yolo"), ("-c",)),
    "cline": Cline("cline", "read_files", lambda path: {"files": [{"path": path}]}, CLINE),
    "continue": Headless("continue", "Read", lambda path: {"filepath": path}, ("cn", "-p"), ("--resume",)),
    "opencode": Headless("opencode", "read", lambda path: {"filePath": path}, ("opencode", "run"), ("-c",)),
    "codex": Headless("codex", "exec_command", lambda path: {"cmd": f"cat {path}"}, CODEX, ("resume", "--last")),
}
