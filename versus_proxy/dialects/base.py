"""What every dialect provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.chat.events import Event


class Dialect(ABC):
    """Decodes one request and encodes its reply. It serves that request alone, so it may keep the stream's state."""

    name: ClassVar[str]
    stream_type: ClassVar[str]

    def __init__(self) -> None:
        self._prompt_tokens: Callable[[], int] = int
        self._was_trimmed: Callable[[], bool] = bool
        self._is_llama_server = False

    def begin_reply(
        self, prompt_tokens: Callable[[], int], was_trimmed: Callable[[], bool], *, is_llama_server: bool
    ) -> None:
        """Take what encoding needs to know. `prompt_tokens` gives our count, for usage that precedes the server's."""
        self._prompt_tokens = prompt_tokens
        self._was_trimmed = was_trimmed
        self._is_llama_server = is_llama_server

    @abstractmethod
    def decode(self, body: Json) -> Chat:
        """Translate `body` into a native request."""

    @abstractmethod
    def encode_events(self, events: Sequence[Event]) -> bytes:
        """Encode events that arrived together, for a stream. The result may be empty."""

    @abstractmethod
    def encode_reply(self, events: Sequence[Event]) -> Json:
        """Encode all the events of a reply as one body."""

    @abstractmethod
    def encode_error(self, error: ProxyError) -> Json:
        """Encode the body of an error status."""

    @abstractmethod
    def encode_stream_error(self, error: ProxyError) -> bytes:
        """Encode an error that comes after the stream has started."""

    @abstractmethod
    def keep_alive(self) -> bytes:
        """Encode an event that adds nothing to the reply, and that the client counts as a sign of life."""
