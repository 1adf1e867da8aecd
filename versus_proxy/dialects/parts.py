"""The parts of an OpenAI or Anthropic request, in native form: messages, tools, calls, images and formats."""

import re
from collections.abc import Mapping
from typing import cast

from versus_proxy.chat import Call, Json, Message, ProxyError, Tool, marker
from versus_proxy.chat.messages import FREE_TEXT, WEB_SEARCH, read_arguments
from versus_proxy.chat.reading import expect, fields

_EFFORTS: dict[str, bool | str] = {"none": False, "minimal": "low", "xhigh": "max", "ultra": "max"}
_EFFORTS |= {level: level for level in ("low", "medium", "high", "max")}


def role_of(message: Json, where: str) -> str:
    return expect(message.get("role"), str, f"{where}.role").lower()


def native_message(role: str, content: str, **more: object) -> Message:
    return cast(Message, {"role": role, "content": content} | {key: value for key, value in more.items() if value})


def native_tool(name: object, description: object, parameters: object, kind: str = "function") -> Tool:
    function = present({"name": name, "description": description, "parameters": parameters})
    return cast(Tool, {"type": kind, "function": function})


def free_text_tool(name: str, tool: Json, where: str) -> Tool:
    """OpenAI's custom tool. A model can only give its text as an argument."""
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
