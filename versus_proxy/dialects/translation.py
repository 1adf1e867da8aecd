"""What the OpenAI and Anthropic dialects share, in reading a request and in writing a reply."""

import re
import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from itertools import takewhile
from typing import ClassVar, cast

from versus_proxy.chat import Call, Chat, Json, Message, ProxyError, Tool, call_arguments, marker, to_json, tool_name
from versus_proxy.chat.events import Finished, Said
from versus_proxy.chat.messages import FREE_TEXT, WEB_SEARCH, Form, changed, is_continuation, read_arguments, with_form
from versus_proxy.chat.request import OF_A_MESSAGE, ToolChoice
from versus_proxy.chat.wire import NUMBER, Kind, expect, fields, to_line
from versus_proxy.dialects.base import Dialect
from versus_proxy.dialects.native import checked_chat, model_name
from versus_proxy.settings.schema import OPTION_NAMES

_EFFORTS: dict[str, bool | str] = {"none": False, "minimal": "low", "xhigh": "max", "ultra": "max"}
_EFFORTS |= {level: level for level in ("low", "medium", "high", "max")}

_SHARED: dict[str, Kind] = {"stream": bool, "tools": list, "tool_choice": (str, dict), "options": dict}
_SHARED |= dict.fromkeys(OPTION_NAMES, NUMBER) | {"stop": (str, list), "use_mmap": bool}
_NATIVE = ("keep_alive", "think", "runner", "truncate", "_debug_render_only")
_CHOICES: dict[str, ToolChoice] = {"auto": "auto", "none": "none"}
_CHOICES |= dict.fromkeys(("required", "any", "function", "custom", "tool"), "required")

# Values that ask for no more than we do anyway.
_AS_WE_DO: Json = {"modalities": ["text"], "best_of": 1, "display": "summarized", "service_tier": "auto"}
_AS_WE_DO |= dict.fromkeys(("store", "background", "echo", "include_obfuscation"), False)

# What OpenAI's service does beside running a model.
OPENAI_SERVICES = (
    *("metadata", "moderation", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    *("safety_identifier", "service_tier", "store", "user"),
)

NOTHING_STORED = "this server stores nothing; send the whole history, and wait for the reply"

ID_BYTES = 12


def role_of(message: Json, where: str) -> str:
    return expect(message.get("role"), str, f"{where}.role").lower()


def native_message(role: str, content: str, **more: object) -> Message:
    return cast(Message, {"role": role, "content": content} | {key: value for key, value in more.items() if value})


def native_tool(name: object, description: object, parameters: object, kind: str = "function") -> Tool:
    function = present({"name": name, "description": description, "parameters": parameters})
    return cast(Tool, {"type": kind, "function": function})


def free_text_tool(name: str, tool: Json, where: str) -> Tool:
    """Make a function of OpenAI's custom tool, since a model can only give its text as an argument."""
    given = fields(tool.get("format"), {"grammar": dict}, f"{where}.format")
    description = tool.get("description")
    if grammar := fields(given.get("grammar", given), {"definition": str}, f"{where}.format").get("definition"):
        description = f"{description or ''}\nThe input follows this grammar:\n{grammar}".lstrip()
    return native_tool(name, description, FREE_TEXT)


def web_search_tool() -> Tool:
    query = {"type": "object", "required": ["query"], "properties": {"query": {"type": "string"}}}
    return native_tool(WEB_SEARCH, "Look something up on the web.", query, WEB_SEARCH)


def native_call(call_id: object, name: object, arguments: object, where: str) -> Call:
    return cast(Call, {"id": call_id, "function": {"name": name, "arguments": read_arguments(arguments, where)}})


def left_out_marker(what: str) -> str:
    return marker(f"a {what} was left out, because Ollama can't take it")


def image_data(url: object, where: str) -> str:
    """Take the base64 out of a data URL. Any other address stays as it is, for a server that fetches images."""
    prefix = re.match(r"data:[^,]*;base64,", expect(url, str, where))
    if not url:
        raise ProxyError(f"{where} must be a base64 data URL")
    return str(url)[prefix.end() if prefix else 0 :]


def think_level(effort: str | None) -> bool | str | None:
    """Name an effort as Ollama does. A word that we don't know may be one of the model's own."""
    return _EFFORTS.get(effort, effort) if effort else None


def output_format(wanted: object, where: str, left_out: list[str]) -> object:
    checked = fields(wanted, {"type": str, "json_schema": dict}, where)
    kind = checked.get("type", "text").strip().lower()
    if kind in ("json_object", "json_schema"):
        return checked.get("json_schema", checked).get("schema") or "json"
    if kind != "text":
        left_out.append(where)
    return None


@dataclass(slots=True)
class Content:
    """The blocks of one message, as they are read."""

    # None stands where the next image did.
    texts: list[str | None] = field(default_factory=list)
    images: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return kept_apart(self.texts)

    def add_image(self, image: str) -> None:
        self.texts.append(None)
        self.images.append(image)

    def message(self, role: str, **more: object) -> Message:
        message = native_message(role, self.text, images=self.images, **more)
        return with_form(message, Form(layout=tuple(self.texts))) if self.images else message


def kept_apart(texts: Sequence[str | None]) -> str:
    """Join the text blocks of one message, with a line break wherever two would run together."""
    pieces: list[str] = []
    for text in filter(None, texts):
        if pieces and not pieces[-1][-1].isspace() and not text[0].isspace():
            pieces.append("\n")
        pieces.append(text)
    return "".join(pieces)


def other_keys(message: Json, known: Collection[str]) -> list[str]:
    """Name the keys of a message that we don't read, as they are reported."""
    return [f"{OF_A_MESSAGE}{key}" for key, value in message.items() if key not in known and value]


def _asks_for_something(name: str, value: object) -> bool:
    return value not in (None, "", [], {}, _AS_WE_DO.get(name))


def present(values: Mapping[str, object]) -> Json:
    return {key: value for key, value in values.items() if value is not None and value != []}


class Translation(Dialect):
    """Reads the fields that these dialects share, and assembles the native chat."""

    stream_type = "text/event-stream"
    # The API's fields that no local server acts on. They are reported as left out.
    ignored: ClassVar[tuple[str, ...]] = ()
    # The fields without which the reply would be another than the client asked for, each with its reason.
    refused: ClassVar[Mapping[str, str]] = {}

    def __init__(self) -> None:
        super().__init__()
        self.request: Json = {}
        # What `decode` has found so far that Ollama has no way to take.
        self.left_out: list[str] = []
        self._extra: Json = {}
        self._unread: list[str] = []

    def read(self, body: Json, kinds: Mapping[str, Kind]) -> Json:
        self.request = fields(body, {**_SHARED, **kinds}, "") | {"model": model_name(body)}
        asked = [name for name, value in self.request.items() if _asks_for_something(name, value)]
        for name in asked:
            if name in self.refused:
                raise ProxyError(f"{name} can't be served: {self.refused[name]}")
        self.left_out += [name for name in asked if name in self.ignored]
        known = {"model", *_SHARED, *_NATIVE, *kinds}
        self._extra = {name: value for name, value in self.request.items() if name not in known and value is not None}
        self._unread = [name for name in asked if name not in known and name != "parallel_tool_calls"]
        return self.request

    def section(self, name: str, kinds: Mapping[str, Kind]) -> Json:
        """Read an object of the request, and report its keys that are not in `kinds`."""
        section = fields(self.request.get(name), kinds, name)
        others = [key for key, value in section.items() if key not in kinds and _asks_for_something(key, value)]
        self.left_out += [f"{name}.{key}" for key in others]
        return section

    def native(self, options: Json, **given: object) -> Json:
        """Assemble the native body. Ollama's own options count wherever the client put them."""
        request = self.request
        options = {name: request.get(name) for name in OPTION_NAMES} | present(options) | request.get("options", {})
        if isinstance(options.get("stop"), str):
            options["stop"] = [options["stop"]]
        body = {"model": request["model"], "stream": request.get("stream", False), "options": present(options)}
        return body | present(given) | present({name: request.get(name) for name in _NATIVE})

    def chat(self, messages: list[Message], options: Json, **given: object) -> Chat:
        if not messages:
            raise ProxyError("there are no messages in the request")
        chat = checked_chat(self.native(options, messages=_without_developer(messages), **given))
        return self.marked(self._with_tool_choice(chat))

    def marked(self, chat: Chat) -> Chat:
        left_out, unread = tuple(self.left_out), tuple(self._unread)
        return replace(chat, translated_from=self.name, left_out=left_out, extra=self._extra, unread=unread)

    def _with_tool_choice(self, chat: Chat) -> Chat:
        given = self.request.get("tool_choice", "auto")
        choice = given if isinstance(given, dict) else {"type": given}
        kind = choice.get("type")
        if kind == "allowed_tools":
            nested = fields(choice.get(kind, choice), {"mode": str}, "tool_choice")
            kind = nested.get("mode", "auto")
        if not isinstance(kind, str) or kind not in _CHOICES:
            self.left_out.append("tool_choice")
            return chat
        one_call = self.request.get("parallel_tool_calls") is False or choice.get("disable_parallel_tool_use") is True
        return replace(chat, tool_choice=_CHOICES[kind], chosen_tools=frozenset(_names_in(choice)), one_call=one_call)


def _without_developer(messages: list[Message]) -> list[Message]:
    """Turn developer messages, which most templates skip, into system text."""
    opening = list(takewhile(lambda message: message["role"] in ("system", "developer"), messages))
    rest = messages[len(opening) :]
    if any(message["role"] == "developer" for message in opening) and not all(map(is_continuation, opening[1:])):
        texts = [message["content"] for message in opening if message["content"]]
        opening = [opening[0] | {"content": "\n\n".join(texts)}]
    return [
        changed(message, {"role": "system"}) if message["role"] == "developer" else message
        for message in opening + rest
    ]


def _names_in(choice: object) -> Iterator[str]:
    """Yield the tools that a `tool_choice` names. The dialects nest them in five ways, all under `name`."""
    if isinstance(choice, dict):
        if isinstance(name := choice.get("name"), str):
            yield f"{choice['namespace']}.{name}" if choice.get("namespace") else name
        choice = list(choice.values())
    if isinstance(choice, list):
        for inner in choice:
            yield from _names_in(inner)


def calls_of(said: Said) -> list[tuple[str, str, Json]]:
    """List each call's id, name and arguments. A call that Ollama gave no id gets one."""
    return [(call.get("id") or new_id("call_"), tool_name(call), call_arguments(call)) for call in said.calls]


def free_text(arguments: Json) -> str:
    """Return the input of a custom tool, whatever the model named its one argument."""
    values = [arguments["input"]] if "input" in arguments else list(arguments.values())
    return values[0] if len(values) == 1 and isinstance(values[0], str) else json_text(arguments)


def token_counts(finished: Finished) -> tuple[int, int]:
    return finished.prompt_tokens or 0, finished.reply_tokens or 0


def end_of(said: Said) -> Finished:
    """The end of a whole reply."""
    return said.finished or Finished(None)


def debug_info(finished: Finished) -> Json:
    info = finished.chunk.get("_debug_info")
    return {"_debug_info": info} if info is not None else {}


def json_text(value: object) -> str:
    return to_json(value).decode()


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(ID_BYTES)


def sse(data: Json) -> bytes:
    name = f"event: {data['type']}\n".encode() if "type" in data else b""
    return b"%bdata: %b\n\n" % (name, to_line(data))


def error_type(error: ProxyError, by_status: dict[int, str]) -> str:
    usual = "invalid_request_error" if error.status < HTTPStatus.INTERNAL_SERVER_ERROR else "api_error"
    return by_status.get(error.status, usual)


def openai_error(error: ProxyError) -> Json:
    kind = error_type(error, {401: "authentication_error", 404: "not_found_error"})
    return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}
