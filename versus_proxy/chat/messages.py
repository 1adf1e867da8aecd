"""Messages, calls and tools in Ollama's native form. They stay dicts, so unknown fields pass and nothing is copied."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NotRequired, TypedDict, cast

from versus_proxy.chat.errors import ProxyError
from versus_proxy.chat.wire import Json, Kind, expect, fields, parse_object, to_json

SYSTEM_ROLES = ("system", "developer")
# The type of a tool that only Ollama's own OpenAI and Anthropic routes can run.
WEB_SEARCH = "web_search"
# The tool with which a model has its client load deferred tools.
TOOL_SEARCH = "tool_search"
# The schema of a tool that takes free text, which a model can only give as an argument.
FREE_TEXT = {"type": "object", "required": ["input"], "properties": {"input": {"type": "string"}}}
# The tag in which agents put what is neither the user's words nor a tool's.
REMINDER_TAG = "system-reminder"
# The tag around our record of the steps that a trim took out.
LOGBOOK_TAG = "earlier-conversation"
# Stands for a reply, where a template demands one between two messages of the user's.
NOTHING_SAID = "…"
MARKER_START = "[versus-proxy:"
IS_LOADED = " is loaded, and can be called now.\n"
# The first line of a result that the client flagged. Ollama's messages have no field for that.
ERROR_FLAG = f"{MARKER_START} the client reports an error]\n"


class CalledFunction(TypedDict, total=False):
    # The call's place in its reply.
    index: int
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


@dataclass(frozen=True, slots=True)
class Form:
    """How the client wrote a message, as far as Ollama's fields can't say that."""

    # It is a further part of the message before it.
    is_continuation: bool = False
    # Its texts in their order, with None wherever the next image stood.
    layout: tuple[str | None, ...] = ()
    # The message of a chat completion that it was read from, which llama-server gets while no part has changed.
    written: Json | None = None


class _WithForm(dict[str, Any]):
    """A message that is still a dict to all that counts, stores or sends it. `|` makes a plain copy."""

    __slots__ = ("form",)
    form: Form


_PLAIN = Form()


def form_of(message: Message) -> Form:
    return getattr(message, "form", _PLAIN)


def with_form(message: Message, form: Form) -> Message:
    copy = _WithForm(message)
    copy.form = form
    return cast(Message, copy)


def as_continuation(message: Message) -> Message:
    return with_form(message, replace(form_of(message), is_continuation=True))


def is_continuation(message: Message) -> bool:
    return form_of(message).is_continuation


def with_content(message: Message, content: str) -> Message:
    return changed(message, {"content": content})


def changed(message: Message, changes: Message) -> Message:
    """Change a message. Its images keep their places as long as its text only grows."""
    result, form = message | changes, form_of(message)
    before, after = message.get("content", ""), result.get("content", "")
    layout = (*form.layout, after[len(before) :]) if form.layout and after.startswith(before) else ()
    return with_form(result, Form(form.is_continuation, layout)) if layout or form.is_continuation else result


def is_address(image: str) -> bool:
    """True if an image is given by its URL. Base64 has no colon."""
    return ":" in image[:16]


def without_billing_line(system_prompt: str) -> str:
    """Drop the first line of Claude Code's system prompt, which changes on each request."""
    if system_prompt.startswith("x-anthropic-billing-header:"):
        return system_prompt.partition("\n")[2].lstrip("\n")
    return system_prompt


def as_reminder(text: str) -> str:
    return f"<{REMINDER_TAG}>\n{text}\n</{REMINDER_TAG}>"


def escape_closing_tag(text: str, tag: str) -> str:
    """Make `text` safe to stand inside a block that we open with `tag`."""
    return re.sub(rf"<(?=/{tag})", r"<\\", text, flags=re.IGNORECASE) if "</" in text else text


def loaded_note(tool: str) -> str:
    """Word the result with which a client loads a deferred tool."""
    return f"{tool}{IS_LOADED}"


def marker(text: str) -> str:
    """Wrap text that we add to a prompt or a reply, so that it is known as ours."""
    return f"{MARKER_START} {text}]"


def tool_name(tool_or_call: Tool | Call) -> str:
    return tool_or_call["function"].get("name", "")


def call_arguments(call: Call) -> Json:
    return call["function"].get("arguments") or {}


def strings_in(value: object) -> Iterator[str]:
    """Yield each string in a JSON value, and also each list's strings joined by spaces."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for item in value.values():
            yield from strings_in(item)
    elif isinstance(value, list):
        # Some shell tools take a command as a list of its words.
        yield " ".join(item for item in value if isinstance(item, str))
        for item in value:
            yield from strings_in(item)


_UNREADABLE = marker("these arguments could not be read")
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
        check = _models_call if message.get("role") == "assistant" else checked_call
        message["tool_calls"] = [check(call, f"{where}.tool_calls[{i}]") for i, call in calls]
    checked = cast(Message, message)
    return with_form(checked, given.form) if isinstance(given, _WithForm) else checked


def checked_call(given: object, where: str, arguments: Kind = dict) -> Call:
    call = fields(given, {"id": str, "function": dict}, where)
    call["function"] = fields(call.get("function"), {"name": str, "arguments": arguments}, f"{where}.function")
    return cast(Call, call)


def _models_call(given: object, where: str) -> Call:
    """Check a call in the history. Unreadable arguments pass, since the client would send them on every turn."""
    call = checked_call(given, where, object)
    if "arguments" in call["function"]:
        call["function"]["arguments"] = read_arguments(call["function"]["arguments"], f"{where}.function.arguments")
    return call


def read_arguments(given: object, where: str) -> Json:
    """Read a call's arguments from an object or its JSON text. Unreadable ones are quoted."""
    try:
        if not isinstance(given, str):
            return expect(given or {}, dict, where)
        text = given.encode(errors="backslashreplace").strip()
        return {} if text in (b"", b"null") else parse_object(text, where)
    except ProxyError as error:
        written = given if isinstance(given, str) else to_json(given).decode()
        return {_UNREADABLE: written, "problem": error.message}


def unreadable_because(call: Call) -> str | None:
    """Return the reason that `read_arguments` could only quote this call's arguments, if so."""
    arguments = call_arguments(call)
    return str(arguments.get("problem")) if _UNREADABLE in arguments else None


def checked_tool(given: object, where: str) -> Tool:
    tool = fields(expect(given or {}, dict, where), {"type": str, "function": dict}, where)
    kinds: dict[str, Kind] = {"name": str, "description": object, "parameters": object}
    tool["function"] = fields(tool.get("function"), kinds, f"{where}.function")
    return cast(Tool, tool)


def leading_system(messages: list[Message]) -> int:
    """Count the system messages that a history opens with."""
    return next((at for at, message in enumerate(messages) if message.get("role") != "system"), len(messages))
