"""Ollama's own counts of recent prompts. A turn that extends one only needs a bound on what is new."""

from dataclasses import dataclass

from cachetools import FIFOCache

from versus_proxy.chat import Chat
from versus_proxy.upstream.model import Model

KEPT_PREFIXES = 512


@dataclass(frozen=True, slots=True)
class CountedPrefix:
    """The first messages of a history, which Ollama has counted as a prompt."""

    messages: int
    tokens: int


class CountedPrefixes:
    """Remembers Ollama's count of a history by its key, and finds the longest one that a new history starts with."""

    def __init__(self) -> None:
        self._tokens: FIFOCache[int, int] = FIFOCache(KEPT_PREFIXES)

    def longest(self, keys: list[int]) -> CountedPrefix | None:
        for length in range(len(keys), 0, -1):
            if tokens := self._tokens.get(keys[length - 1]):
                return CountedPrefix(length, tokens)
        return None

    def remember(self, key: int, tokens: int) -> None:
        self._tokens[key] = tokens


def bounds(prefix: CountedPrefix, chat: Chat, model: Model) -> bool:
    """Whether the prompt of `chat` is no more than the prefix's and its new messages.

    Some templates write the tools or the system prompt into a user's message only while that is the last one.
    """
    if model.renderer or chat.messages[-1].get("role") == "tool":
        return True
    return chat.messages[prefix.messages - 1].get("role") == "user" or prefix.messages == len(chat.messages)
