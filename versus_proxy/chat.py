"""The one request shape, Ollama's native chat, and the one error that every dialect can express."""

import json
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

Json = dict[str, Any]

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


class ProxyError(Exception):
    """A failure to show the client, in its own dialect."""

    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code


class Continuation(dict[str, Any]):
    """A message that, for the client, is a further part of the one before it."""


@dataclass(frozen=True, slots=True)
class Chat:
    """A checked native request. Fields that we don't know stay in `body` and reach Ollama."""

    body: Json
    route: Literal["chat", "generate"] = "chat"
    # Named by `tool_choice`, which the native request has no field for.
    chosen_tools: frozenset[str] = frozenset()
    hidden_tools: tuple[str, ...] = ()

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def messages(self) -> list[Json]:
        """The history. A generate request is shown as the messages that its text amounts to."""
        if self.route == "chat":
            return self.body.get("messages") or []
        if not self.body.get("prompt"):
            return []
        system = self.body.get("system", "") + self.body.get("template", "")
        prompt = self.body["prompt"] + self.body.get("suffix", "")
        user = {"role": "user", "content": prompt, "images": self.body.get("images", [])}
        return [{"role": "system", "content": system}, user] if system else [user]

    @property
    def tools(self) -> list[Json]:
        return self.body.get("tools") or [] if self.route == "chat" else []

    @property
    def options(self) -> Json:
        return self.body.get("options") or {}

    @property
    def stream(self) -> bool:
        return self.body.get("stream") is not False

    @property
    def structured(self) -> bool:
        return bool(self.body.get("format"))

    @property
    def takes_notices(self) -> bool:
        """Whether a person reads the reply. Structured output, raw text and code completions go to a program."""
        return not (self.structured or self.body.get("raw") or self.body.get("suffix"))

    @property
    def images(self) -> int:
        return sum(len(message.get("images", ())) for message in self.messages)

    def with_fields(self, **fields: Any) -> Self:
        return replace(self, body=self.body | fields)

    def with_options(self, **options: Any) -> Self:
        return self.with_fields(options=self.options | options)


def marker(text: str) -> str:
    """Text that we add to a prompt or a reply."""
    return f"[versus-proxy: {text}]"


def tool_name(tool_or_call: Json) -> str:
    return str(tool_or_call.get("function", {}).get("name", ""))


def call_arguments(call: Json) -> Json:
    return call.get("function", {}).get("arguments") or {}


def to_json(value: object) -> bytes:
    # Half an emoji has no UTF-8 form; backslashreplace writes it as the JSON escape it came from.
    return _ENCODER.encode(value).encode(errors="backslashreplace")
