"""Reads events out of the chunks of Ollama's replies."""

import json
from collections.abc import Iterator

from versus_proxy.chat import Json, ProxyError
from versus_proxy.chat.events import Event, Finished, Logprobs, Text, Thinking, ToolCall
from versus_proxy.chat.messages import checked_call, checked_message
from versus_proxy.chat.wire import NUMBER, Kind, fields
from versus_proxy.upstream.failures import NotJsonError, UnreachableError, error_from

_CHUNK: dict[str, Kind] = {
    "message": dict,
    "response": str,
    "thinking": str,
    "tool_calls": list,
    "logprobs": list,
    "done": bool,
    "done_reason": str,
    "prompt_eval_count": int,
    "prompt_eval_cached_count": int,
    "prompt_eval_duration": NUMBER,
    "eval_count": int,
    "eval_duration": NUMBER,
}


class ReplyReader:
    """Reads one streamed reply, however its bytes are split. An error line raises."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._pending: list[bytes] = []

    def feed(self, data: bytes) -> Iterator[list[Event]]:
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._pending, lines[0]])
            self._pending.clear()
        self._pending.append(rest)
        return (self._read(line) for line in lines if line.strip())

    def end(self) -> Iterator[list[Event]]:
        """Read a last line that lacks its newline."""
        return self.feed(b"\n")

    def _read(self, line: bytes) -> list[Event]:
        chunk = parse_answer(line, self._address)
        try:
            return events_of(chunk)
        except ProxyError as error:
            raise UnreachableError(f"{self._address} did not answer as Ollama does: {error.message}", 502) from None


def parse_answer(raw: bytes, address: str) -> Json:
    try:
        parsed = json.loads(raw)
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise NotJsonError(f"{address} did not answer with Ollama's JSON", 502)
    if "error" in parsed:
        raise error_from(str(parsed["error"]), 500)
    return parsed


def events_of(given: Json) -> list[Event]:
    """Read one chunk's events. A chunk that says nothing gives one empty text."""
    chunk = fields(given, _CHUNK, "")
    if "message" in chunk:
        message = checked_message(chunk["message"], "message")
        text = message.get("content")
        thinking = message.get("thinking")
        calls = message.get("tool_calls", [])
    else:
        text = chunk.get("response")
        thinking = chunk.get("thinking")
        calls = [checked_call(call, "tool_calls") for call in chunk.get("tool_calls", ())]

    events: list[Event] = []
    if thinking:
        events.append(Thinking(thinking, chunk))
    if text:
        events.append(Text(text, chunk))
    events += [ToolCall(call, chunk) for call in calls]
    if chunk.get("logprobs"):
        events.append(Logprobs(list(map(_logprob, chunk["logprobs"])), chunk))
    if chunk.get("done") or "_debug_info" in chunk:
        events.append(_finished(chunk))
    return events or [Text("", chunk)]


def _finished(chunk: Json) -> Finished:
    return Finished(
        reason=chunk.get("done_reason"),
        prompt_tokens=chunk.get("prompt_eval_count"),
        reply_tokens=chunk.get("eval_count"),
        chunk=chunk,
        cached_tokens=chunk.get("prompt_eval_cached_count"),
    )


def _logprob(given: object) -> Json:
    token: Json = {"token": "", "logprob": 0}
    token |= fields(given, {"token": str, "logprob": NUMBER, "top_logprobs": list}, "logprobs")
    if "top_logprobs" in token:
        token["top_logprobs"] = list(map(_logprob, token["top_logprobs"]))
    return token
