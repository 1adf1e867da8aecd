"""Messages, calls and tools in Ollama's native form. They stay dicts, so unknown fields pass and nothing is copied."""

from typing import Any, NotRequired, TypedDict, cast

from versus_proxy.chat.reading import Kind, expect, fields
from versus_proxy.chat.wire import Json

# The type of a tool that only Ollama's own OpenAI and Anthropic routes can run.
WEB_SEARCH = "web_search"


class CalledFunction(TypedDict, total=False):
    name: str
    arguments: Json


class Call(TypedDict):
    id: NotRequired[str]
    function: CalledFunction


class Message(TypedDict, total=False):
    role: str
    content: str
    thinking: str
    images: list[str]
    tool_calls: list[Call]
    tool_name: str
    tool_call_id: str


class OfferedFunction(TypedDict, total=False):
    name: str
    # Of any shape until the guard has repaired them.
    description: Any
    parameters: Any


class Tool(TypedDict):
    type: NotRequired[str]
    function: OfferedFunction


class Continuation(dict[str, Any]):
    """A message that, for the client, is a further part of the one before it."""


def as_continuation(message: Message) -> Message:
    return cast(Message, Continuation(message))


def is_continuation(message: Message) -> bool:
    return isinstance(cast(object, message), Continuation)


def marker(text: str) -> str:
    """Text that we add to a prompt or a reply."""
    return f"[versus-proxy: {text}]"


def tool_name(tool_or_call: Tool | Call) -> str:
    return tool_or_call["function"].get("name", "")


def call_arguments(call: Call) -> Json:
    return call["function"].get("arguments") or {}


_MESSAGE: dict[str, Kind] = {
    "role": str,
    "content": str,
    "thinking": str,
    "images": list,
    "tool_calls": list,
    "tool_name": str,
    "tool_call_id": str,
}


def checked_message(given: object, where: str) -> Message:
    message = fields(given, _MESSAGE, where)
    if "role" in message:
        message["role"] = message["role"].lower()
    if "tool_calls" in message:
        calls = enumerate(message["tool_calls"])
        message["tool_calls"] = [checked_call(call, f"{where}.tool_calls[{i}]") for i, call in calls]
    if isinstance(given, Continuation):
        message = Continuation(message)
    return cast(Message, message)


def checked_call(given: object, where: str) -> Call:
    call = fields(given, {"id": str, "function": dict}, where)
    call["function"] = fields(call.get("function"), {"name": str, "arguments": dict}, f"{where}.function")
    return cast(Call, call)


def checked_tool(given: object, where: str) -> Tool:
    tool = fields(expect(given or {}, dict, where), {"type": str, "function": dict}, where)
    kinds: dict[str, Kind] = {"name": str, "description": object, "parameters": object}
    tool["function"] = fields(tool.get("function"), kinds, f"{where}.function")
    return cast(Tool, tool)
