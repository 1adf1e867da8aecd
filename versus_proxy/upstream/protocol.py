"""What the guard and a turn need from a server, or from a recording of one."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from versus_proxy.chat import Chat, Message, to_json
from versus_proxy.chat.events import Event
from versus_proxy.tokens.counter import TokenCounter
from versus_proxy.upstream.model import Model

ASSUMED_WINDOW = 32768

Source = Literal[
    "request", "model setting", "Modelfile", "context-length", "loaded", "server default", "assumed", "slot"
]

KEY_LENGTH = 32
KEPT_RENDERINGS = 32
# The sample conversation and a chat's frame repeat from turn to turn; whole histories don't.
KEPT_MESSAGES = 15
KEPT_MESSAGE_BYTES = 2048

RUNNER_FIELDS = ("model", "runner", "options", "keep_alive", "shift")
_NOT_IN_THE_PROMPT = (*RUNNER_FIELDS, "stream", "truncate", "_debug_render_only")


@dataclass(frozen=True, slots=True)
class Window:
    """How many tokens the prompt and the reply have together, and what set that."""

    tokens: int
    source: Source

    @property
    def is_chosen_by_proxy(self) -> bool:
        """True if Ollama knows of this window only when we send it."""
        return self.source in ("model setting", "context-length", "loaded")

    @property
    def is_servers_default(self) -> bool:
        return self.source in ("server default", "assumed")


@dataclass(frozen=True, slots=True)
class Rendering:
    """The prompt that the model would read."""

    text: str
    # Where the server counts it too.
    tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Generation:
    """A chat to run, with what the guard knows of it."""

    chat: Chat
    model: Model
    window: Window
    counter: TokenCounter
    # The server must reject a prompt that is too long, and not shorten it.
    is_guarded: bool
    # A later turn may keep its system prompt and tools, and change all that follows them.
    may_be_trimmed_later: bool = False
    # The messages as the client sent them.
    original: Sequence[Message] = ()

    @property
    def native(self) -> Chat:
        """The chat as Ollama and recordings take it. It is always streamed, so that the reply can be watched."""
        chat = self.chat.with_fields(stream=True)
        return chat.with_fields(truncate=False) if self.is_guarded else chat


class Upstream(Protocol):
    async def describe(self, name: str, runner: str = "") -> Model: ...

    def default_window(self, model: Model) -> int | None:
        """Return the window of a request that sets none, if that is known without asking."""

    async def window(
        self, model: Model, chat: Chat, expected: Window, *, may_differ: bool = False, doubt: bool = False
    ) -> Window:
        """Find the window that `chat` will run with.

        With `may_differ` it can be one that spares a reload. With `doubt`, nothing that was learned before is trusted.
        """

    def counter(self, model: Model, named: str | None, rule: str | None) -> asyncio.Future[TokenCounter]:
        """Start to build the model's tokenizer, or the one `named`. `rule` replaces the model's own split rule."""

    async def render(self, model: Model, chat: Chat) -> Rendering | None: ...

    async def image_tokens(self, like: Generation, key: str, image: str) -> int | None:
        """Have the server count an image, which `key` names. None if it can't."""

    def generate(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        """Yield the events of each chunk of the reply. Closing the generator stops the generation."""


def render_key(chat: Chat) -> str:
    """Hash all of a request that shapes its prompt. Recordings store renderings under this key."""
    shaping = {key: value for key, value in chat.body.items() if key not in _NOT_IN_THE_PROMPT}
    return hashlib.sha256(to_json(shaping)).hexdigest()[:KEY_LENGTH]


def is_small(chat: Chat) -> bool:
    return len(chat.messages) <= KEPT_MESSAGES and len(to_json(chat.messages)) <= KEPT_MESSAGE_BYTES
