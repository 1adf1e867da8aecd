"""The input items and tools of a Responses request, as native messages and tools."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from versus_proxy.chat import Call, Json, Message, ProxyError, Tool
from versus_proxy.chat.messages import FREE_TEXT, WEB_SEARCH
from versus_proxy.chat.reading import Kind, expect, fields
from versus_proxy.dialects.parts import (
    image_data,
    left_out_marker,
    native_call,
    native_message,
    native_tool,
    role_of,
    web_search_tool,
)

_ITEM: dict[str, Kind] = {"content": (str, list), "output": (str, list), "summary": list, "arguments": (str, dict)}
_ITEM |= dict.fromkeys(("type", "role", "call_id", "name", "namespace", "input", "encrypted_content"), str)
_KNOWN_ITEMS = {"message", "reasoning", "function_call", "function_call_output"}
_KNOWN_ITEMS |= {"custom_tool_call", "custom_tool_call_output"}
_TOOL: dict[str, Kind] = {"type": str, "name": str, "tools": list, "description": object, "parameters": object}


@dataclass(frozen=True, slots=True)
class Declared:
    """A tool as the client knows it."""

    name: str
    namespace: str = ""
    # A custom tool takes free text, which a model can only give as an argument.
    custom: bool = False


class Tools:
    def __init__(self, given: list[object], left_out: list[str]) -> None:
        self._declared: dict[str, Declared] = {}
        self._left_out = left_out
        self.native = [tool for i, one in enumerate(given) for tool in self._read(one, "", f"tools[{i}]")]

    def declared(self, called: str) -> Declared:
        """Models sometimes leave the namespace out."""
        by_own_name = [tool for tool in self._declared.values() if tool.name == called]
        return self._declared.get(called) or (by_own_name[0] if len(by_own_name) == 1 else Declared(called))

    def _read(self, given: object, namespace: str, where: str) -> Iterator[Tool]:
        tool = fields(given, _TOOL, where)
        kind, name = tool.get("type", "function"), tool.get("name", "")
        if kind == "namespace":
            for i, member in enumerate(tool.get("tools", ())):
                yield from self._read(member, _qualified(namespace, name), f"{where}.tools[{i}]")
        elif kind in ("function", "custom"):
            if not name:
                raise ProxyError(f"{where}.name is required")
            self._declared[_qualified(namespace, name)] = Declared(name, namespace, kind == "custom")
            # Ollama's own route sorts a schema's keys, and the order shows in the prompt.
            schema = FREE_TEXT if kind == "custom" else json.loads(json.dumps(tool.get("parameters"), sort_keys=True))
            description = tool.get("description")
            if grammar := fields(tool.get("format"), {"definition": str}, f"{where}.format").get("definition"):
                description = f"{description or ''}\nThe input follows this grammar:\n{grammar}".lstrip()
            yield native_tool(_qualified(namespace, name), description, schema)
        # Ollama's search always goes out to the web, which a client may have ruled out.
        elif kind == WEB_SEARCH and tool.get("external_web_access") is not False:
            yield web_search_tool()
        else:
            self._left_out.append(kind)


def read_messages(request: Json, left_out: list[str]) -> list[Message]:
    messages = [native_message("system", request["instructions"])] if request.get("instructions") else []
    given = request.get("input") or []
    thinking = ""
    for i, one in enumerate([{"role": "user", "content": given}] if isinstance(given, str) else given):
        where = f"input[{i}]"
        item = _item(one, where)
        match item.get("type", "message"):
            case "reasoning":
                thinking = (
                    item.get("encrypted_content") or _content(item.get("content") or item.get("summary"), where)[0]
                )
            case "message":
                _add_message(messages, role_of(item, where), *_content(item.get("content"), f"{where}.content"))
            case "function_call" | "custom_tool_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append(native_message("assistant", ""))
                messages[-1].setdefault("tool_calls", []).append(_call(item, where))
            case "function_call_output" | "custom_tool_call_output":
                text, images = _content(item.get("output"), f"{where}.output")
                messages.append(native_message("tool", text, images=images, tool_call_id=item.get("call_id")))
            case "web_search_call":
                # It holds the query alone; what was found is in the message that follows.
                continue
            case other:
                left_out.append(other)
                _add_marker(messages, left_out_marker(f"{other} item"))
        if thinking and item.get("type") != "reasoning" and messages[-1]["role"] == "assistant":
            messages[-1]["thinking"] = thinking
            thinking = ""
    if thinking:
        messages.append(native_message("assistant", "", thinking=thinking))
    return messages


def _item(given: object, where: str) -> Json:
    """An item of another type may use the same names for other things."""
    item = fields(given, {"type": str}, where)
    return fields(item, _ITEM, where) if item.get("type", "message") in _KNOWN_ITEMS else item


def _add_message(messages: list[Message], role: str, text: str, images: list[str]) -> None:
    if role == "assistant" and messages and messages[-1].get("tool_calls"):
        # Templates need a call and its result side by side.
        messages[-1]["content"] = "\n".join(filter(None, [messages[-1]["content"], text]))
    else:
        messages.append(native_message(role, text, images=images))


def _add_marker(messages: list[Message], text: str) -> None:
    """It joins the message before it, so that roles keep their order and no call is parted from its result."""
    if messages and messages[-1]["role"] not in ("system", "developer"):
        messages[-1]["content"] = f"{messages[-1]['content']}\n{text}".lstrip("\n")
    else:
        messages.append(native_message("user", text))


def _call(item: Json, where: str) -> Call:
    arguments = {"input": item.get("input", "")} if item["type"] == "custom_tool_call" else item.get("arguments")
    name = _qualified(item.get("namespace", ""), item.get("name", ""))
    return native_call(item.get("call_id"), name, arguments, f"{where}.arguments")


def _content(given: str | list[object] | None, where: str) -> tuple[str, list[str]]:
    if isinstance(given, str):
        return given, []
    texts, images = [], []
    for i, part in enumerate(given or ()):
        match expect(part, dict, f"{where}[{i}]"):
            case {"text": str(text)} | {"refusal": str(text)}:
                texts.append(text)
            case {"type": "input_image"} as image:
                images.append(image_data(image.get("image_url", ""), f"{where}[{i}].image_url"))
            case _:
                raise ProxyError(f"{where}[{i}] must be text or an image; Ollama can't take files")
    return "".join(texts), images


def _qualified(namespace: str, name: str) -> str:
    return f"{namespace}.{name}" if namespace and not name.startswith(f"{namespace}.") else name
