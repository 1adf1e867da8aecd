"""Ollama's own `/api/chat` and `/api/generate`."""

import math

from versus_proxy.chat import Chat, Continuation, Json, ProxyError, to_json
from versus_proxy.dialects.base import Dialect
from versus_proxy.dialects.reading import NUMBER, Kind, expect, fields

_SHARED: dict[str, Kind] = {
    "model": str,
    "stream": bool,
    "format": object,
    "keep_alive": (str, int, float),
    "options": dict,
    "think": (bool, str),
    "truncate": bool,
    "shift": bool,
    "_debug_render_only": bool,
}
_CHAT = _SHARED | {"messages": list, "tools": list}
_GENERATE = _SHARED | {"raw": bool, "context": list, "images": list}
_GENERATE |= dict.fromkeys(("prompt", "suffix", "system", "template"), str)
_MESSAGE: dict[str, Kind] = {"images": list, "tool_calls": list}
_MESSAGE |= dict.fromkeys(("role", "content", "thinking", "tool_name", "tool_call_id"), str)


class NativeChat(Dialect):
    name = "ollama"
    stream_type = "application/x-ndjson"

    def decode(self, body: Json) -> Chat:
        return checked_chat(body)

    def encode_chunk(self, chunk: Json) -> bytes:
        return to_json(chunk) + b"\n"

    def encode_reply(self, reply: Json) -> Json:
        return reply

    def encode_error(self, error: ProxyError) -> Json:
        return {"error": error.message} | ({"code": error.code} if error.code else {})

    def encode_stream_error(self, error: ProxyError) -> bytes:
        return self.encode_chunk(self.encode_error(error))


class NativeGenerate(NativeChat):
    name = "ollama-generate"

    def decode(self, body: Json) -> Chat:
        return Chat(_request(body, _GENERATE), "generate")


def checked_chat(body: Json) -> Chat:
    """Every dialect's request passes through here, so the guard can rely on its shape."""
    body = _request(body, _CHAT)
    if "messages" in body:
        body["messages"] = [checked_message(message, f"messages[{i}]") for i, message in enumerate(body["messages"])]
    if "tools" in body:
        body["tools"] = [_tool(tool, f"tools[{i}]") for i, tool in enumerate(body["tools"])]
    return Chat(body)


def model_name(body: Json) -> str:
    named = fields(body, {"model": str, "name": str}, "")
    if not (name := str(named.get("model") or named.get("name", "")).strip()):
        raise ProxyError("model is required")
    return name


def _request(body: Json, kinds: dict[str, Kind]) -> Json:
    body = fields(body, kinds, "") | {"model": model_name(body)}
    if "options" in body:
        # Unlike other keys, Ollama takes options in their exact case only, and skips nulls.
        body["options"] = {name: value for name, value in body["options"].items() if value is not None}
        sizes = {name: body["options"].get(name) for name in ("num_ctx", "num_predict")}
        for name, size in fields(sizes, dict.fromkeys(sizes, NUMBER), "options").items():
            if not -math.inf < size < 2**53:
                raise ProxyError(f"options.{name} is out of range")
    return body


def checked_message(message: object, where: str) -> Json:
    checked = fields(message, _MESSAGE, where)
    if "role" in checked:
        checked["role"] = checked["role"].lower()
    if "tool_calls" in checked:
        checked["tool_calls"] = [_call(c, f"{where}.tool_calls[{i}]") for i, c in enumerate(checked["tool_calls"])]
    return Continuation(checked) if isinstance(message, Continuation) else checked


def _call(call: object, where: str) -> Json:
    checked = fields(call, {"id": str, "function": dict}, where)
    return checked | {
        "function": fields(checked.get("function"), {"name": str, "arguments": dict}, f"{where}.function")
    }


def _tool(tool: object, where: str) -> Json:
    checked = fields(expect(tool or {}, dict, where), {"type": str, "function": dict}, where)
    function = fields(
        checked.get("function"), {"name": str, "description": object, "parameters": object}, f"{where}.function"
    )
    return checked | {"function": function}
