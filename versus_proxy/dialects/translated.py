"""What the OpenAI and Anthropic dialects share: Ollama's options, tools, images, calls and server-sent events."""

import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

from versus_proxy.chat import Chat, Json, ProxyError, call_arguments, to_json, tool_name
from versus_proxy.dialects.base import Dialect
from versus_proxy.dialects.native import checked_chat, model_name
from versus_proxy.dialects.reading import NUMBER, Kind, expect, fields, parse_object
from versus_proxy.guard.model import Model
from versus_proxy.settings.options import OPTION_NAMES

# A tool of this type is one that only Ollama's own translation of the dialect can run.
WEB_SEARCH = "web_search"

_SHARED: dict[str, Kind] = {"stream": bool, "tools": list, "tool_choice": (str, dict), "options": dict}
_SHARED |= dict.fromkeys(OPTION_NAMES, NUMBER) | {"stop": (str, list), "use_mmap": bool}
_NATIVE = ("keep_alive", "think", "_debug_render_only")
_EFFORTS: dict[str, bool | str] = {"none": False, "minimal": "low", "xhigh": "max", "ultra": "max"}
_EFFORTS |= {level: level for level in ("low", "medium", "high", "max")}


class Translated(Dialect):
    stream_type = "text/event-stream"
    translated = True
    # The first Ollama whose own route for this dialect can search the web.
    first_with_search: ClassVar[tuple[int, ...]] = ()

    def __init__(self) -> None:
        super().__init__()
        self.request: Json = {}

    def read(self, body: Json, kinds: Mapping[str, Kind]) -> Json:
        self.request = fields(body, {**_SHARED, **kinds}, "") | {"model": model_name(body)}
        return self.request

    def native(self, options: Json, **given: object) -> Json:
        """The native body. Ollama's own options count wherever the client put them."""
        request = self.request
        options = {name: request.get(name) for name in OPTION_NAMES} | _present(options) | request.get("options", {})
        if isinstance(options.get("stop"), str):
            options["stop"] = [options["stop"]]
        body = {"model": request["model"], "stream": request.get("stream", False), "options": _present(options)}
        return body | _present(given) | _present({name: request.get(name) for name in _NATIVE})

    def chat(self, messages: list[Json], options: Json, **given: object) -> Chat:
        if not messages:
            raise ProxyError("there are no messages in the request")
        choice = self.request.get("tool_choice", "auto")
        if (choice.get("type") if isinstance(choice, dict) else choice) != "auto":
            self.left_out.append("tool_choice")
        chat = checked_chat(self.native(options, messages=_without_developer(messages), **given))
        return replace(chat, chosen_tools=frozenset(_names_in(choice)))

    def for_model(self, chat: Chat, model: Model) -> Chat:
        """Without what this Ollama or this model can't do."""
        if model.version < self.first_with_search and offers_search(chat):
            self.left_out.append(WEB_SEARCH)
            chat = chat.with_fields(tools=[tool for tool in chat.tools if tool.get("type") != WEB_SEARCH])
        # Agents ask every model to think, and the native route would answer 400.
        if chat.body.get("think") and model.capabilities and "thinking" not in model.capabilities:
            chat = replace(chat, body={key: value for key, value in chat.body.items() if key != "think"})
        return chat


def offers_search(chat: Chat) -> bool:
    return any(tool.get("type") == WEB_SEARCH for tool in chat.tools)


def role_of(message: Json, where: str) -> str:
    return expect(message.get("role"), str, f"{where}.role").lower()


def native_message(role: str, content: str, **more: object) -> Json:
    return {"role": role, "content": content} | {key: value for key, value in more.items() if value}


def native_tool(name: object, description: object, parameters: object, kind: str = "function") -> Json:
    return {"type": kind, "function": _present({"name": name, "description": description, "parameters": parameters})}


def web_search_tool() -> Json:
    query = {"type": "object", "required": ["query"], "properties": {"query": {"type": "string"}}}
    return native_tool(WEB_SEARCH, "Look something up on the web.", query, WEB_SEARCH)


def native_call(call_id: object, name: object, arguments: object, where: str) -> Json:
    if isinstance(arguments, str):
        text = arguments.encode(errors="backslashreplace").strip()
        arguments = {} if text in (b"", b"null") else parse_object(text, where)
    return {"id": call_id, "function": {"name": name, "arguments": expect(arguments or {}, dict, where)}}


def image_data(url: object, where: str) -> str:
    if not (prefix := re.match(r"data:[^,]*;base64,", expect(url, str, where))):
        raise ProxyError(f"{where} must be a base64 data URL; Ollama doesn't fetch images")
    return str(url)[prefix.end() :]


def think_level(effort: object, where: str) -> bool | str | None:
    if effort and expect(effort, str, where) not in _EFFORTS:
        raise ProxyError(f"{where} must be one of {', '.join(_EFFORTS)}")
    return _EFFORTS.get(str(effort))


def output_format(wanted: object, where: str) -> object:
    checked = fields(wanted, {"type": str, "json_schema": dict}, where)
    schema = checked.get("json_schema", checked).get("schema")
    return {"json_object": "json", "json_schema": schema or "json"}.get(checked.get("type", "").strip().lower())


def calls_of(chunk: Json) -> list[tuple[str, str, Json]]:
    """Each call's id, name and arguments. Older Ollamas give no id."""
    calls = chunk.get("message", {}).get("tool_calls") or ()
    return [(call.get("id") or new_id("call_"), tool_name(call), call_arguments(call)) for call in calls]


def token_counts(done: Json) -> tuple[int, int]:
    return done.get("prompt_eval_count", 0), done.get("eval_count", 0)


def debug_info(reply: Json) -> Json:
    return _present({"_debug_info": reply.get("_debug_info")})


def json_text(value: object) -> str:
    return to_json(value).decode()


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def sse(data: Json) -> bytes:
    name = f"event: {data['type']}\n".encode() if "type" in data else b""
    return b"%bdata: %b\n\n" % (name, to_json(data))


def openai_error(error: ProxyError) -> Json:
    kinds = {401: "authentication_error", 404: "not_found_error"}
    kind = kinds.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}


def _without_developer(messages: list[Json]) -> list[Json]:
    """Most templates skip this role, and some skip a second system message, so its text joins the first."""
    if not (texts := [message["content"] for message in messages if message["role"] == "developer"]):
        return messages
    rest = [message for message in messages if message["role"] != "developer"]
    first = rest.pop(0) if rest and rest[0]["role"] == "system" else native_message("system", "")
    return [first | {"content": "\n\n".join(filter(None, [first["content"], *texts]))}, *rest]


def _present(values: Mapping[str, object]) -> Json:
    return {key: value for key, value in values.items() if value is not None and value != []}


def _names_in(choice: object) -> Iterator[str]:
    """The dialects nest a chosen tool's name in five ways, all under `name`."""
    if isinstance(choice, dict) and isinstance(name := choice.get("name"), str):
        yield f"{choice['namespace']}.{name}" if choice.get("namespace") else name
    for inner in choice.values() if isinstance(choice, dict) else choice if isinstance(choice, list) else ():
        yield from _names_in(inner)
