"""What the guard and a turn need from the server behind them: Ollama, or a recording of it."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Protocol

from versus_proxy.chat import Chat
from versus_proxy.chat.events import Event
from versus_proxy.tokens.counter import TokenCounter
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.window import Window


class Upstream(Protocol):
    async def describe(self, name: str, runner: str = "") -> Model:
        """A model's facts. Loads nothing."""

    def default_window(self, model: Model) -> int | None:
        """The window of a request that sets none, if that is known without loading anything."""

    async def real_window(self, model: Model, chat: Chat, expected: Window, *, doubt: bool = False) -> Window:
        """The window that `chat` will run with. With `doubt`, nothing that was learned before is trusted."""

    async def loaded_window(self, model: Model, chat: Chat, expected: Window) -> Window | None:
        """The window that the model is loaded with, if `chat` had better run in that than in the expected one."""

    async def load(self, chat: Chat) -> None:
        """Load the model just as `chat` is about to."""

    def counter(self, model: Model, named: str | None, rule: str | None) -> asyncio.Future[TokenCounter]:
        """The model's tokenizer, or the one `named`. It is being built from now on."""

    async def split_rule(self, model: Model, rendered: str, tokens: int) -> str | None:
        """The rule for splitting words under which `rendered` has just so many tokens."""

    def can_render(self, model: Model) -> bool: ...

    async def render(self, model: Model, chat: Chat) -> str | None:
        """The prompt that the model would read, or None if that can't be had."""

    async def keep_head(self, model: Model, chat: Chat, window: Window, counter: TokenCounter) -> None:
        """See to it that the system prompt and tools stay cached when a later trim changes what follows them."""

    def generate(self, chat: Chat) -> AsyncGenerator[list[Event]]:
        """The events of each chunk of the reply. Closing it stops the generation."""
