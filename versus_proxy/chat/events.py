"""The events of which a reply is made.

Events that arrived together travel in one list, so that a good reply reaches the client chunk for chunk. An event keeps
the chunk of Ollama's that it came from. That chunk is empty for an event that we made.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from versus_proxy.chat.messages import Call
from versus_proxy.chat.request import Route
from versus_proxy.chat.wire import Json

# Under this key, a chunk holds the fields of llama-server's own, for a client that speaks its API.
SERVERS_FIELDS = "llama_server"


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

    @property
    def reply_seconds(self) -> float | None:
        nanoseconds = self.chunk.get("eval_duration")
        return nanoseconds / 1e9 if nanoseconds else None

    @property
    def stop_sequence(self) -> str | None:
        """The sequence that ended the reply, where that is known. No server's stream names one."""
        return self.chunk.get("stop_sequence")


Event = Text | Thinking | ToolCall | Logprobs | Finished


@dataclass(frozen=True, slots=True)
class Said:
    """The text, thinking and calls of several events, each kind joined."""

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


def as_chunk(events: Sequence[Event], model: str, route: Route) -> Json:
    """Write events as Ollama does. They go into the chunk that they came from, so fields that we don't know pass."""
    said, last = joined(events), events[-1]
    if last.chunk and (said.finished or not last.chunk.get("done")):
        chunk = last.chunk.copy()
    else:
        chunk = envelope(model) | {"done": bool(said.finished)}
    if route == "chat":
        words = chunk["message"] = {"role": "assistant"} | chunk.get("message", {}) | {"content": said.text}
    else:
        words = chunk = chunk | {"response": said.text}
    _put(words, "thinking", said.thinking or None)
    _put(words, "tool_calls", said.calls or None)
    _put(chunk, "logprobs", said.logprobs or None)
    if said.finished:
        _put(chunk, "done_reason", said.finished.reason)
        _put(chunk, "prompt_eval_count", said.finished.prompt_tokens)
        _put(chunk, "prompt_eval_cached_count", said.finished.cached_tokens)
        _put(chunk, "eval_count", said.finished.reply_tokens)
    return chunk


def envelope(model: str) -> Json:
    return {"model": model, "created_at": datetime.now(UTC).isoformat().replace("+00:00", "Z"), "done": False}


def _put(target: Json, key: str, value: object) -> None:
    if value is None:
        target.pop(key, None)
    else:
        target[key] = value
