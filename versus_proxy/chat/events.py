"""What a reply is made of.

Events travel in lists, each list holding those that arrived together, so that a good reply reaches the client chunk for
chunk. An event keeps the chunk of Ollama's that it came from; that is empty for one that we made.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from versus_proxy.chat.messages import Call
from versus_proxy.chat.wire import Json


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    chunk: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Thinking:
    text: str
    chunk: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ToolCall:
    call: Call
    chunk: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Logprobs:
    tokens: list[Json]
    chunk: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Finished:
    """The end of a reply, and always the last of its list."""

    reason: str | None
    prompt_tokens: int | None = None
    reply_tokens: int | None = None
    chunk: Json = field(default_factory=dict)
    # How many of the prompt's tokens came from the cache, where Ollama says so.
    cached_tokens: int | None = None

    @property
    def prompt_seconds(self) -> float | None:
        nanoseconds = self.chunk.get("prompt_eval_duration")
        return nanoseconds / 1e9 if nanoseconds else None


Event = Text | Thinking | ToolCall | Logprobs | Finished


@dataclass(frozen=True, slots=True)
class Said:
    """Some events, each kind joined."""

    text: str
    thinking: str
    calls: list[Call]
    logprobs: list[Json]
    finished: Finished | None


def joined(events: Sequence[Event]) -> Said:
    texts: list[str] = []
    thoughts: list[str] = []
    calls: list[Call] = []
    logprobs: list[Json] = []
    finished = None
    for event in events:
        match event:
            case Text():
                texts.append(event.text)
            case Thinking():
                thoughts.append(event.text)
            case ToolCall():
                calls.append(event.call)
            case Logprobs():
                logprobs += event.tokens
            case Finished():
                finished = event
    return Said("".join(texts), "".join(thoughts), calls, logprobs, finished)
