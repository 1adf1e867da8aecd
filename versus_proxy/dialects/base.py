"""What every dialect provides. One instance serves one request, so it may keep the stream's state."""

from abc import ABC, abstractmethod
from typing import ClassVar

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.guard.model import Model


class Dialect(ABC):
    name: ClassVar[str]
    stream_type: ClassVar[str]
    translated: ClassVar[bool] = False

    def __init__(self) -> None:
        # What `decode` found that Ollama has no way to take. The user is told.
        self.left_out: list[str] = []
        # Our own count, for a dialect that reports usage before Ollama has.
        self.prompt_tokens = 0

    @abstractmethod
    def decode(self, body: Json) -> Chat:
        """The native request that `body` means."""

    @abstractmethod
    def encode_chunk(self, chunk: Json) -> bytes:
        """One native chunk as this dialect streams it. May be empty."""

    @abstractmethod
    def encode_reply(self, reply: Json) -> Json:
        """A whole native reply."""

    @abstractmethod
    def encode_error(self, error: ProxyError) -> Json:
        """The body of an error status."""

    @abstractmethod
    def encode_stream_error(self, error: ProxyError) -> bytes:
        """An error after the stream has started."""

    def for_model(self, chat: Chat, model: Model) -> Chat:
        """The decoded chat, once its model is known."""
        return chat

    def keep_alive(self) -> bytes:
        """What a silent stream may carry without meaning anything."""
        return b""
