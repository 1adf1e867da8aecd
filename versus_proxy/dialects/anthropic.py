"""Anthropic's `/v1/messages`."""

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.dialects import translated
from versus_proxy.dialects.anthropic_request import read_messages, read_tool
from versus_proxy.dialects.reading import Kind, fields
from versus_proxy.dialects.translated import Translated, sse

_REQUEST: dict[str, Kind] = {"messages": list, "system": (str, list), "max_tokens": int, "stop_sequences": list}
_REQUEST |= dict.fromkeys(("thinking", "output_config", "output_format"), dict)
_EFFORTS = {"low": "low", "medium": "medium", "high": "high", "xhigh": "high", "max": "max"}
_ERRORS = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 413: "request_too_large"}
_ERRORS |= {429: "rate_limit_error", 503: "overloaded_error"}


class Anthropic(Translated):
    name = "anthropic"

    def __init__(self) -> None:
        super().__init__()
        self._id = translated.new_id("msg_")
        self._started = False
        self._open_block: str | None = None
        self._index = -1
        self._called = False

    def decode(self, body: Json) -> Chat:
        request = self.read(body, _REQUEST)
        if request.get("max_tokens", 1) < 1:
            raise ProxyError("max_tokens must be positive")
        config = fields(request.get("output_config"), {"effort": str}, "output_config")
        switch = fields(request.get("thinking"), {"type": str}, "thinking").get("type", "")
        return self.chat(
            read_messages(request, self.left_out),
            {"num_predict": request.get("max_tokens"), "stop": request.get("stop_sequences")},
            tools=[read_tool(tool, f"tools[{i}]") for i, tool in enumerate(request.get("tools", ()))],
            format=translated.output_format(
                config.get("format") or request.get("output_format"), "output_config.format"
            ),
            think={"enabled": True, "disabled": False}.get(switch, _EFFORTS.get(config.get("effort", "").lower())),
        )

    def encode_chunk(self, chunk: Json) -> bytes:
        events = self._start()
        for block in self._blocks(chunk):
            kind = block["type"]
            if kind == "tool_use":
                events += self._switch_to(block | {"input": {}})
                delta = {"type": "input_json_delta", "partial_json": translated.json_text(block["input"])}
            else:
                events += self._switch_to(block | {kind: ""}) if kind != self._open_block else []
                delta = {"type": f"{kind}_delta", kind: block[kind]}
            events.append({"type": "content_block_delta", "index": self._index, "delta": delta})
            # Clients run a call when its block ends.
            events += self._close() if kind == "tool_use" else []
        if chunk.get("done"):
            ending = {"type": "message_delta", "delta": self._stop(chunk), "usage": _usage(chunk)}
            events += [*self._close(), ending, {"type": "message_stop"}]
        return b"".join(map(sse, events))

    def encode_reply(self, reply: Json) -> Json:
        return self._message(self._blocks(reply), _usage(reply)) | self._stop(reply) | translated.debug_info(reply)

    def encode_error(self, error: ProxyError) -> Json:
        kind = _ERRORS.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
        code = {"code": error.code} if error.code else {}
        return {"type": "error", "error": {"type": kind, "message": error.message} | code}

    def encode_stream_error(self, error: ProxyError) -> bytes:
        return sse(self.encode_error(error))

    def keep_alive(self) -> bytes:
        return b"".join(map(sse, [*self._start(), {"type": "ping"}]))

    def _blocks(self, chunk: Json) -> list[Json]:
        message = chunk.get("message", {})
        blocks: list[Json] = []
        if thinking := message.get("thinking"):
            blocks.append({"type": "thinking", "thinking": thinking, "signature": ""})
        if text := message.get("content"):
            blocks.append({"type": "text", "text": text})
        for call_id, name, arguments in translated.calls_of(chunk):
            blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
            self._called = True
        return blocks

    def _start(self) -> list[Json]:
        if self._started:
            return []
        self._started = True
        message = self._message([], _usage({"prompt_eval_count": self.prompt_tokens}))
        return [{"type": "message_start", "message": message | {"stop_reason": None, "stop_sequence": None}}]

    def _switch_to(self, block: Json) -> list[Json]:
        closing = self._close()
        self._open_block, self._index = block["type"], self._index + 1
        return [*closing, {"type": "content_block_start", "index": self._index, "content_block": block}]

    def _close(self) -> list[Json]:
        was_open, self._open_block = self._open_block, None
        return [{"type": "content_block_stop", "index": self._index}] if was_open else []

    def _stop(self, done: Json) -> Json:
        # Ollama doesn't say whether a stop sequence ended the reply.
        reason = "tool_use" if self._called else "max_tokens" if done.get("done_reason") == "length" else "end_turn"
        return {"stop_reason": reason, "stop_sequence": None}

    def _message(self, content: list[Json], usage: Json) -> Json:
        identity = {"id": self._id, "type": "message", "role": "assistant", "model": self.request["model"]}
        return identity | {"content": content, "usage": usage}


def _usage(done: Json) -> Json:
    return dict(zip(("input_tokens", "output_tokens"), translated.token_counts(done), strict=True))
