"""Ollama's own counts of recent prompts. A turn that extends one only needs a bound on what is new."""

import marshal
from dataclasses import dataclass

from versus_proxy.chat import Chat

KEPT = 512
# marshal is several times faster than repr, and this version of it writes equal values the same way.
_WITHOUT_REFERENCES = 2


@dataclass(frozen=True, slots=True)
class Anchor:
    messages: int
    tokens: int


class Anchors:
    def __init__(self) -> None:
        self._tokens: dict[int, int] = {}

    def find(self, prefixes: list[int]) -> Anchor | None:
        for length in range(len(prefixes), 0, -1):
            if tokens := self._tokens.get(prefixes[length - 1]):
                return Anchor(length, tokens)
        return None

    def remember(self, prefix: int, tokens: int) -> None:
        self._tokens[prefix] = tokens
        if len(self._tokens) > KEPT:
            del self._tokens[next(iter(self._tokens))]


def prefix_keys(chat: Chat, model_key: str) -> list[int]:
    """One key for each prefix of the history, covering all that shapes its rendering."""
    shape = {name: chat.body.get(name) for name in ("think", "tools", "raw", "context")}
    key = hash((model_key, chat.route, marshal.dumps(shape, _WITHOUT_REFERENCES)))
    keys = []
    for message in chat.messages:
        key = hash((key, *(v if type(v) is str else marshal.dumps(v, _WITHOUT_REFERENCES) for v in message.values())))
        keys.append(key)
    return keys
