"""Anthropic's `/v1/messages`."""

from collections.abc import Sequence
from dataclasses import replace

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.chat.events import Event, Finished, Said, joined
from versus_proxy.chat.reading import Kind, fields
from versus_proxy.dialects.anthropic_request import read_messages, read_tools
from versus_proxy.dialects.parts import output_format
from versus_proxy.dialects.translation import Translation
from versus_proxy.dialects.writing import (
    calls_of,
    debug_info,
    end_of,
    error_type,
    json_text,
    new_id,
    sse,
    token_counts,
)

_REQUEST: dict[str, Kind] = {"messages": list, "system": (str, list), "max_tokens": int, "stop_sequences": list}
_REQUEST |= dict.fromkeys(("thinking", "output_config", "output_format"), dict)
_EFFORTS = {"low": "low", "medium": "medium", "high": "high", "xhigh": "high", "max": "max"}
_ERRORS = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 413: "request_too_large"}
_ERRORS |= {429: "rate_limit_error", 503: "overloaded_error"}


class Anthropic(Translation):
    name = "anthropic"

    def __init__(self) -> None:
        super().__init__()
        self._id = new_id("msg_")
        self._started = False
        self._open_block: str | None = None
        self._index = -1
        self._called = False

    def decode(self, body: Json) -> Chat:
        request = self.read(body, _REQUEST)
        if request.get("max_tokens", 1) < 1:
            raise ProxyError("max_tokens must be positive")
        config = fields(request.get("output_config"), {"effort": str}, "output_config")
        thinking = fields(request.get("thinking"), {"type": str, "budget_tokens": int}, "thinking")
        if thinking.get("budget_tokens", 0) < 0:
            raise ProxyError("thinking.budget_tokens must be positive")
        switch = thinking.get("type", "")
        chat = self.chat(
            read_messages(request, self.left_out),
            {"num_predict": request.get("max_tokens"), "stop": request.get("stop_sequences")},
            tools=read_tools(request, self.left_out),
            format=output_format(config.get("format") or request.get("output_format"), "output_config.format"),
            think={"enabled": True, "disabled": False}.get(switch, _EFFORTS.get(config.get("effort", "").lower())),
        )
        return replace(chat, thinking_budget=thinking.get("budget_tokens"), effort=config.get("effort"))

    def encode_events(self, events: Sequence[Event]) -> bytes:
        said = joined(events)
        out = self._start()
        for block in self._blocks(said):
            out += self._stream_block(block)
        if said.finished:
            ending = {"type": "message_delta", "delta": self._stop(said.finished), "usage": _usage(said.finished)}
            out += [*self._close(), ending, {"type": "message_stop"}]
        return b"".join(map(sse, out))

    def encode_reply(self, events: Sequence[Event]) -> Json:
        said = joined(events)
        finished = end_of(said)
        return self._message(self._blocks(said), _usage(finished)) | self._stop(finished) | debug_info(finished)

    def encode_error(self, error: ProxyError) -> Json:
        kind = error_type(error, _ERRORS)
        code = {"code": error.code} if error.code else {}
        return {"type": "error", "error": {"type": kind, "message": error.message} | code}

    def encode_stream_error(self, error: ProxyError) -> bytes:
        return sse(self.encode_error(error))

    def keep_alive(self) -> bytes:
        events = [*self._start(), {"type": "ping"}]
        # Anthropic's SDKs hide pings from the client's own idle timer. An empty block can't be opened just for that.
        if kind := self._open_block:
            events.append(self._delta({"type": f"{kind}_delta", kind: ""}))
        return b"".join(map(sse, events))

    def _stream_block(self, block: Json) -> list[Json]:
        kind = block["type"]
        if kind == "tool_use":
            opening = self._switch_to(block | {"input": {}})
            delta = self._delta({"type": "input_json_delta", "partial_json": json_text(block["input"])})
            # Clients run a call when its block ends.
            return [*opening, delta, *self._close()]
        opening = self._switch_to(block | {kind: ""}) if kind != self._open_block else []
        return [*opening, self._delta({"type": f"{kind}_delta", kind: block[kind]})]

    def _delta(self, delta: Json) -> Json:
        return {"type": "content_block_delta", "index": self._index, "delta": delta}

    def _blocks(self, said: Said) -> list[Json]:
        blocks: list[Json] = []
        if said.thinking:
            blocks.append({"type": "thinking", "thinking": said.thinking, "signature": ""})
        if said.text:
            blocks.append({"type": "text", "text": said.text})
        for call_id, name, arguments in calls_of(said):
            blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
            self._called = True
        return blocks

    def _start(self) -> list[Json]:
        if self._started:
            return []
        self._started = True
        message = self._message([], _usage(Finished(None, self.prompt_tokens)))
        return [{"type": "message_start", "message": message | {"stop_reason": None, "stop_sequence": None}}]

    def _switch_to(self, block: Json) -> list[Json]:
        closing = self._close()
        self._open_block = block["type"]
        self._index += 1
        return [*closing, {"type": "content_block_start", "index": self._index, "content_block": block}]

    def _close(self) -> list[Json]:
        if not self._open_block:
            return []
        self._open_block = None
        return [{"type": "content_block_stop", "index": self._index}]

    def _stop(self, finished: Finished) -> Json:
        # Ollama doesn't say whether a stop sequence ended the reply.
        reason = "max_tokens" if finished.reason == "length" else "end_turn"
        return {"stop_reason": "tool_use" if self._called else reason, "stop_sequence": None}

    def _message(self, content: list[Json], usage: Json) -> Json:
        identity = {"id": self._id, "type": "message", "role": "assistant", "model": self.request["model"]}
        return identity | {"content": content, "usage": usage}


def _usage(finished: Finished) -> Json:
    prompt, reply = token_counts(finished)
    if finished.cached_tokens is None:
        return {"input_tokens": prompt, "output_tokens": reply}
    # Anthropic's input tokens are only those that were not cached; clients add the two.
    cached = min(finished.cached_tokens, prompt)
    return {"input_tokens": prompt - cached, "cache_read_input_tokens": cached, "output_tokens": reply}
