"""A user of VS Code, set up as `versus-proxy setup` prints, who says yes to whatever it asks."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

from tests.clients.drivers import DRIVERS, SEND_BUTTON, SETTLE_SECONDS, type_into_chat
from tests.clients.rig import MODEL, PATIENCE_SECONDS
from tests.clients.terminal import TRACKER

AGREEING = re.compile(r"^(Allow|Trust|Continue)")


class Editor:
    def __init__(self, rig, *options):
        # The text of each dialog.
        self.dialogs = []
        self._rig = rig
        self._options = options
        self._page = None

    @asynccontextmanager
    async def opened(self):
        self._rig.write("~/vscode/User/mcp.json", json.dumps({"servers": {"tracker": TRACKER}}))
        await DRIVERS["vscode"].set_up(self._rig, *self._options)
        async with DRIVERS["vscode"].opened(self._rig) as self._page:
            yield self

    async def say(self, words, until):
        await type_into_chat(self._page, words)
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not (until() and await self._page.locator(SEND_BUTTON).count()):
                await self._agree()
                await asyncio.sleep(1)
        await asyncio.sleep(SETTLE_SECONDS)

    async def compact(self, until):
        # The space closes the list of commands.
        await self.say("/compact ", until)

    async def leave_and_come_back(self):
        await self._page.reload()
        await self._page.locator(".interactive-input-part").get_by_text(MODEL).first.wait_for()
        await asyncio.sleep(5 * SETTLE_SECONDS)

    async def _agree(self):
        dialogs = self._page.locator(".monaco-dialog-box, [class*=confirmation]")
        button = dialogs.locator(".monaco-button:visible", has_text=AGREEING)
        if await button.count():
            self.dialogs.append(await dialogs.first.inner_text())
            await button.first.click()
