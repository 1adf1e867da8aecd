"""Ollama's own `/api/chat` and `/api/generate`."""

import math
from collections.abc import Sequence
from typing import ClassVar

from versus_proxy.chat import Chat, Json, ProxyError
from versus_proxy.chat.events import Event, Text, as_chunk
from versus_proxy.chat.messages import checked_message, checked_tool
from versus_proxy.chat.request import Route
from versus_proxy.chat.wire import NUMBER, Kind, fields, to_line
from versus_proxy.dialects.base import Dialect

# Beyond this, JSON numbers lose their last digits.
LARGEST_NUMBER = 2**53

_SHARED: dict[str, Kind] = {
    "model": str,
    "runner": str,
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


class NativeChat(Dialect):
    name = "ollama"
    route: ClassVar[Route] = "chat"
    stream_type = "application/x-ndjson"

    def __init__(self) -> None:
        super().__init__()
        self._model = ""

    def decode(self, body: Json) -> Chat:
        chat = self._checked(body)
        self._model = chat.model
        return chat

    def encode_events(self, events: Sequence[Event]) -> bytes:
        return to_line(self.encode_reply(events)) + b"\n"

    def encode_reply(self, events: Sequence[Event]) -> Json:
        return as_chunk(events, self._model, self.route)

    def encode_error(self, error: ProxyError) -> Json:
        return {"error": error.message} | ({"code": error.code} if error.code else {})

    def encode_stream_error(self, error: ProxyError) -> bytes:
        return to_line(self.encode_error(error)) + b"\n"

    def keep_alive(self) -> bytes:
        return self.encode_events([Text("")])

    def _checked(self, body: Json) -> Chat:
        return checked_chat(body)


class NativeGenerate(NativeChat):
    name = "ollama-generate"
    route = "generate"

    def _checked(self, body: Json) -> Chat:
        return checked_generate(body)


def checked_chat(body: Json) -> Chat:
    """Check a native chat's types. Every dialect's request passes through here, so the guard can rely on them."""
    body = _request(body, _CHAT)
    if "messages" in body:
        body["messages"] = [checked_message(message, f"messages[{i}]") for i, message in enumerate(body["messages"])]
    if "tools" in body:
        body["tools"] = [checked_tool(tool, f"tools[{i}]") for i, tool in enumerate(body["tools"])]
    return Chat(body)


def checked_generate(body: Json) -> Chat:
    return Chat(_request(body, _GENERATE), "generate")


def model_name(body: Json) -> str:
    named = fields(body, {"model": str, "name": str}, "")
    name = str(named.get("model") or named.get("name", "")).strip()
    if not name:
        raise ProxyError("model is required")
    return name


def _request(body: Json, kinds: dict[str, Kind]) -> Json:
    body = fields(body, kinds, "") | {"model": model_name(body)}
    if "options" in body:
        # Unlike other keys, Ollama takes options in their exact case only, and skips nulls.
        body["options"] = {name: value for name, value in body["options"].items() if value is not None}
        sizes = {name: body["options"].get(name) for name in ("num_ctx", "num_predict")}
        for name, size in fields(sizes, dict.fromkeys(sizes, NUMBER), "options").items():
            if not -math.inf < size < LARGEST_NUMBER:
                raise ProxyError(f"options.{name} is out of range")
    return body
