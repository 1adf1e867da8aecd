"""A guard over an upstream that lives in memory, for tests of the fitting and the turn that need no HTTP."""

import asyncio
import io
from dataclasses import replace

from versus_proxy.chat import to_json
from versus_proxy.guard.calibration import Calibration
from versus_proxy.guard.guard import Guard
from versus_proxy.server.log import make_logger
from versus_proxy.settings import Settings
from versus_proxy.state import StateFolder
from versus_proxy.tokens.counter import TokenCounter
from versus_proxy.upstream.chunks import events_of
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import Rendering, Window


def quarters(text):
    return -(-len(text) // 4)


def prompt_of(chat):
    """A template of the plainest kind."""
    lines = [to_json(chat.tools).decode()] if chat.tools else []
    for message in chat.messages:
        calls = "".join(to_json(call["function"]).decode() for call in message.get("tool_calls", ()))
        lines.append(f"<{message['role']}>{message.get('content', '')}{calls}")
    return "\n".join(lines)


class ScriptedUpstream:
    """One model with four characters a token. Each reply is a list of native chunks, and errors to raise."""

    def __init__(self, *replies, window=4096, **facts):
        self.replies = list(replies)
        self.default = window
        self.model = replace(Model("fake:latest", "f00d", "0.33.0", trained=262144), **facts)
        self.generated = []
        self.rendered = []
        self.open_generations = 0
        self._counter = TokenCounter("quarters", quarters)

    async def describe(self, name, runner=""):
        return self.model

    def default_window(self, model):
        return self.default

    async def window(self, model, chat, expected, **_):
        return Window(self.default, "server default") if expected.is_servers_default else expected

    def counter(self, model, named, rule):
        built = asyncio.Future()
        built.set_result(self._counter)
        return built

    async def render(self, model, chat):
        self.rendered.append(chat)
        return Rendering(prompt_of(chat))

    async def image_tokens(self, like, key, image):
        return None

    async def generate(self, generation):
        self.generated.append(generation.chat)
        self.open_generations += 1
        try:
            for step in self.replies.pop(0):
                if isinstance(step, Exception):
                    raise step
                yield events_of(step)
        finally:
            self.open_generations -= 1


def guard_over(upstream, folder, **settings):
    log = make_logger("json", io.StringIO())
    return Guard(upstream, Calibration(StateFolder(folder, log).corrections, log), Settings(**settings))
