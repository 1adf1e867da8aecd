"""What the OpenAI and Anthropic dialects share, in reading a request and in writing a reply."""

import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import replace
from http import HTTPStatus
from itertools import takewhile
from typing import cast

from versus_proxy.chat import Call, Chat, Json, Message, ProxyError, Tool, call_arguments, marker, to_json, tool_name
from versus_proxy.chat.events import Finished, Said
from versus_proxy.chat.messages import FREE_TEXT, WEB_SEARCH, read_arguments
from versus_proxy.chat.request import ToolChoice
from versus_proxy.chat.wire import NUMBER, Kind, expect, fields, to_line
from versus_proxy.dialects.base import Dialect
from versus_proxy.dialects.native import checked_chat, model_name
from versus_proxy.settings.schema import OPTION_NAMES

_EFFORTS: dict[str, bool | str] = {"none": False, "minimal": "low", "xhigh": "max", "ultra": "max"}
_EFFORTS |= {level: level for level in ("low", "medium", "high", "max")}

_SHARED: dict[str, Kind] = {"stream": bool, "tools": list, "tool_choice": (str, dict), "options": dict}
_SHARED |= dict.fromkeys(OPTION_NAMES, NUMBER) | {"stop": (str, list), "use_mmap": bool}
_NATIVE = ("keep_alive", "think", "runner", "_debug_render_only")
_CHOICES: dict[str, ToolChoice] = {"auto": "auto", "none": "none"}
_CHOICES |= dict.fromkeys(("required", "any", "function", "custom", "tool"), "required")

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
    prefix = re.match(r"data:[^,]*;base64,", expect(url, str, where))
    if not prefix:
        raise ProxyError(f"{where} must be a base64 data URL; Ollama doesn't fetch images")
    return str(url)[prefix.end() :]


def think_level(effort: object, where: str) -> bool | str | None:
    if effort and expect(effort, str, where) not in _EFFORTS:
        raise ProxyError(f"{where} must be one of {', '.join(_EFFORTS)}")
    return _EFFORTS.get(str(effort))


def output_format(wanted: object, where: str) -> object:
    checked = fields(wanted, {"type": str, "json_schema": dict}, where)
    schema = checked.get("json_schema", checked).get("schema")
    return (schema or "json") if checked.get("type", "").strip().lower() in ("json_object", "json_schema") else None


def present(values: Mapping[str, object]) -> Json:
    return {key: value for key, value in values.items() if value is not None and value != []}


class Translation(Dialect):
    """Reads the fields that these dialects share, and assembles the native chat."""

    stream_type = "text/event-stream"

    def __init__(self) -> None:
        super().__init__()
        self.request: Json = {}
        # What `decode` has found so far that Ollama has no way to take.
        self.left_out: list[str] = []
        self._extra: Json = {}

    def read(self, body: Json, kinds: Mapping[str, Kind]) -> Json:
        self.request = fields(body, {**_SHARED, **kinds}, "") | {"model": model_name(body)}
        known = {"model", *_SHARED, *kinds}
        self._extra = {name: value for name, value in self.request.items() if name not in known and value is not None}
        return self.request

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
        return replace(chat, translated_from=self.name, left_out=tuple(self.left_out), extra=self._extra)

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
    if any(message["role"] == "developer" for message in opening):
        texts = [message["content"] for message in opening if message["content"]]
        opening = [opening[0] | {"content": "\n\n".join(texts)}]
    return [message | {"role": "system"} if message["role"] == "developer" else message for message in opening + rest]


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
