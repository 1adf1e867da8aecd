"""Reads events out of llama-server's reply."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from versus_proxy.chat import Json
from versus_proxy.chat.events import SERVERS_FIELDS, Event, Finished, Logprobs, Text, Thinking, ToolCall, envelope
from versus_proxy.chat.messages import CalledFunction
from versus_proxy.upstream.failures import UnreachableError, UnreadableCallError, error_from

NANOSECONDS_PER_MILLISECOND = 1_000_000
# We write these ourselves, since one reply to the client may take several of the server's.
_NOT_PASSED_ON = ("id", "object", "created", "choices", "usage", "timings")


class EventReader:
    """Reads one reply. It holds each call until that is whole, as Ollama does. An error raises."""

    def __init__(self, model: str, *, passes_fields: bool = False, passes_timings: bool = False) -> None:
        """With `passes_fields`, each event carries the server's own fields, and with `passes_timings` those too."""
        self._model = model
        self._passes_fields = passes_fields
        self._passes_timings = passes_timings
        self._call: Json = {}
        self._has_broken_call = False
        self._reason: str | None = None
        self._usage: Json = {}
        self._timings: Json = {}
        self._fields: Json = {}

    @property
    def tokens(self) -> int:
        """The prompt and the reply so far, if the server was asked for timings with each token."""
        return sum(self._timings.get(part, 0) for part in ("cache_n", "prompt_n", "predicted_n"))

    def feed(self, line: bytes) -> Iterator[list[Event]]:
        """Read one line of a stream."""
        kind, _, data = line.strip().partition(b": ")
        with _readable():
            if data == b"[DONE]":
                yield from self.end()
            elif kind in (b"data", b"error"):
                yield from self._read({"error": json.loads(data)} if kind == b"error" else json.loads(data))

    def read_whole(self, body: bytes) -> Iterator[list[Event]]:
        """Read a reply that was not streamed."""
        with _readable():
            yield from self._read(json.loads(body))
            yield from self.end()

    def end(self, reason: str | None = None) -> Iterator[list[Event]]:
        """End the reply, for `reason` if it is we who stop it."""
        self._reason = reason or self._reason
        yield from self._whole_call()
        if self._has_broken_call:
            raise UnreadableCallError("llama-server gave a tool call whose arguments are not a JSON object")
        yield [self.finished()]

    def finished(self) -> Finished:
        """Make the reply's end from the server's latest figures."""
        timings = self._timings
        reading = round(timings.get("prompt_ms", 0) * NANOSECONDS_PER_MILLISECOND)
        writing = round(timings.get("predicted_ms", 0) * NANOSECONDS_PER_MILLISECOND)
        times = {"total_duration": reading + writing, "prompt_eval_duration": reading, "eval_duration": writing}
        return Finished(
            reason="length" if self._reason == "length" else "stop",
            prompt_tokens=self._usage.get("prompt_tokens", self.tokens - timings.get("predicted_n", 0) or None),
            reply_tokens=self._usage.get("completion_tokens", timings.get("predicted_n")),
            cached_tokens=timings.get("cache_n"),
            chunk=self._chunk() | times | {"done": True, "timings": timings},
        )

    def _chunk(self, **more: object) -> Json:
        # Its time of arrival tells whether a reply ended in a silence.
        return envelope(self._model) | ({SERVERS_FIELDS: self._fields | more} if self._passes_fields else {})

    def _read(self, piece: Json) -> Iterator[list[Event]]:
        if "error" in piece:
            raise error_from(str(piece["error"]["message"]), 500)
        self._usage = piece.get("usage") or self._usage
        # While the prompt is read, the figures are partly those of the reply before.
        if "prompt_progress" not in piece:
            self._timings = piece.get("timings") or self._timings
        self._fields = {name: value for name, value in piece.items() if name not in _NOT_PASSED_ON}
        timings = {"timings": piece["timings"]} if self._passes_timings and "timings" in piece else {}
        for choice in piece["choices"]:
            self._reason = choice.get("finish_reason") or self._reason
            delta = choice.get("delta") or choice.get("message") or {}
            chunk = self._chunk(**timings)
            events: list[Event] = [Thinking(thinking, chunk)] if (thinking := delta.get("reasoning_content")) else []
            if text := delta.get("content") or choice.get("text"):
                events.append(Text(text, chunk))
            if tokens := (choice.get("logprobs") or {}).get("content"):
                events.append(Logprobs(tokens, chunk))
            yield events or [Text("", chunk)]
            for index, part in enumerate(delta.get("tool_calls") or ()):
                yield from self._add_to_call({"index": index} | part)

    def _add_to_call(self, part: Json) -> Iterator[list[Event]]:
        if self._call.get("index", part["index"]) != part["index"]:
            yield from self._whole_call()
        call = self._call or {"index": part["index"], "id": "", "name": "", "pieces": []}
        function = part.get("function", {})
        call["id"] = part.get("id") or call["id"]
        call["name"] = function.get("name") or call["name"]
        call["pieces"].append(function.get("arguments", ""))
        self._call = call

    def _whole_call(self) -> Iterator[list[Event]]:
        call, self._call = self._call, {}
        if not call:
            return
        was_cut_off = self._reason == "length"
        try:
            arguments = json.loads("".join(call["pieces"]) or ("" if was_cut_off else "{}"))
        except (ValueError, RecursionError):
            arguments = None
        if isinstance(arguments, dict):
            function = CalledFunction(index=call["index"], name=call["name"], arguments=arguments)
            yield [ToolCall({"id": call["id"], "function": function}, self._chunk())]
        elif not was_cut_off:
            # The calls that follow it may be good.
            self._has_broken_call = True


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UnreachableError("llama-server sent a piece of a reply that can't be read", 502) from None
