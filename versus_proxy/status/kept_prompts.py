"""The latest prompts, for the page. They are kept only with `show_prompts`, and only in memory."""

import asyncio
import os
import shlex
import subprocess
from dataclasses import asdict

from cachetools import FIFOCache

from versus_proxy.chat import Chat, to_json
from versus_proxy.diagnose.prompt_view import clients_passages, sent_passages
from versus_proxy.exchange import Exchange
from versus_proxy.guard.decisions import Decision
from versus_proxy.settings import Settings

MOST_BYTES = 64 * 2**20


def command_for_prompt(turn: int, settings: Settings) -> str | None:
    """Give the command that prints a turn's prompt from the recording, if there is one."""
    if not settings.record:
        return None
    words = ["versus-proxy", "explain", str(settings.record.absolute()), "--turn", str(turn), "--prompt"]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


class KeptPrompts:
    def __init__(self) -> None:
        self.are_kept = False
        # As JSON, so that the bound is on their true size.
        self._prompts: FIFOCache[int, bytes] = FIFOCache(MOST_BYTES, len)

    def keep(self, are_kept: bool) -> None:
        self.are_kept = are_kept
        if not are_kept:
            self._prompts.clear()

    async def add(self, turn: int, exchange: Exchange, asked: Chat) -> None:
        read = [outcome.fitted for outcome in exchange.outcomes if not outcome.was_rejected]
        if not (self.are_kept and read):
            return
        prompt = await asyncio.to_thread(_laid_out, asked, [fitted.chat for fitted in read], read[0])
        # The setting may have changed meanwhile.
        if self.are_kept and len(prompt) <= MOST_BYTES:
            self._prompts[turn] = prompt

    def get(self, turn: int) -> bytes | None:
        return self._prompts.get(turn)


def _laid_out(asked: Chat, generations: list[Chat], decision: Decision) -> bytes:
    sides = {"client": clients_passages(asked, decision), "sent": sent_passages(asked, generations, decision)}
    return to_json({side: list(map(asdict, passages)) for side, passages in sides.items()})
