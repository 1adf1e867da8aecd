"""llama-server's stream as Ollama's chunks, which is also how recordings hold it."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime

from versus_proxy.chat import Chat, Json
from versus_proxy.upstream.errors import UnreachableError

NANOSECONDS_PER_MILLISECOND = 1_000_000


class ReplyTranslator:
    """Holds each call until it is whole, as Ollama does."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._call: Json = {}
        self._reason: str | None = None
        self._usage: Json = {}
        self._timings: Json = {}

    def chunks(self, line: bytes) -> Iterator[Json]:
        kind, _, data = line.strip().partition(b": ")
        if data == b"[DONE]":
            yield from self._end()
        elif kind in (b"data", b"error"):
            try:
                event = json.loads(data)
                yield from self._read({"error": event} if kind == b"error" else event)
            except (ValueError, LookupError, TypeError, AttributeError):
                raise UnreachableError("llama-server sent a piece of a reply that can't be read", 502) from None

    def _read(self, event: Json) -> Iterator[Json]:
        if "error" in event:
            yield {"error": event["error"]["message"]}
            return
        self._usage = event.get("usage") or self._usage
        self._timings = event.get("timings") or self._timings
        for choice in event["choices"]:
            self._reason = choice.get("finish_reason") or self._reason
            delta = choice.get("delta", {})
            chunk = self._chunk(delta.get("content") or choice.get("text") or "", delta.get("reasoning_content"))
            if choice.get("logprobs"):
                chunk["logprobs"] = choice["logprobs"]["content"]
            yield chunk
            for piece in delta.get("tool_calls") or ():
                yield from self._add_to_call(piece)

    def _add_to_call(self, piece: Json) -> Iterator[Json]:
        if self._call.get("index", piece["index"]) != piece["index"]:
            yield from self._whole_call()
        call = self._call or {"index": piece["index"], "id": "", "name": "", "pieces": []}
        function = piece.get("function", {})
        call["id"] = piece.get("id") or call["id"]
        call["name"] = function.get("name") or call["name"]
        call["pieces"].append(function.get("arguments", ""))
        self._call = call

    def _whole_call(self) -> Iterator[Json]:
        call, self._call = self._call, {}
        if not call:
            return
        was_cut_off = self._reason == "length"
        try:
            arguments = json.loads("".join(call["pieces"]) or ("" if was_cut_off else "{}"))
        except (ValueError, RecursionError):
            arguments = None
        if isinstance(arguments, dict):
            function = {"index": call["index"], "name": call["name"], "arguments": arguments}
            yield self._chunk("", calls=[{"id": call["id"], "function": function}])
        elif not was_cut_off:
            yield {"error": "llama-server gave a tool call whose arguments are not a JSON object"}

    def _end(self) -> Iterator[Json]:
        yield from self._whole_call()
        totals = self._usage | self._timings
        reading = round(totals.get("prompt_ms", 0) * NANOSECONDS_PER_MILLISECOND)
        writing = round(totals.get("predicted_ms", 0) * NANOSECONDS_PER_MILLISECOND)
        yield self._chunk("") | {
            "done": True,
            "done_reason": "length" if self._reason == "length" else "stop",
            "total_duration": reading + writing,
            "prompt_eval_count": totals.get("prompt_tokens"),
            "prompt_eval_cached_count": totals.get("cache_n"),
            "prompt_eval_duration": reading,
            "eval_count": totals.get("completion_tokens"),
            "eval_duration": writing,
            "timings": self._timings,
        }

    def _chunk(self, text: str, thinking: str | None = None, calls: list[Json] | None = None) -> Json:
        more = {name: value for name, value in (("thinking", thinking), ("tool_calls", calls)) if value}
        if self._chat.route == "chat":
            return envelope(self._chat) | {"message": {"role": "assistant", "content": text} | more}
        return envelope(self._chat) | {"response": text} | more


def envelope(chat: Chat) -> Json:
    return {"model": chat.model, "created_at": datetime.now(UTC).isoformat().replace("+00:00", "Z"), "done": False}
