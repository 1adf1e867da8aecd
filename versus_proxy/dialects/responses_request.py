"""Reads a request of OpenAI's Responses API: its items, its tools and a summary that replaced its history."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from versus_proxy.chat import Call, Json, Message, ProxyError, Tool, tool_name
from versus_proxy.chat.messages import TOOL_SEARCH, WEB_SEARCH, checked_message, loaded_note, with_content
from versus_proxy.chat.wire import Kind, expect, fields
from versus_proxy.dialects.translation import (
    Content,
    free_text_tool,
    image_data,
    json_text,
    left_out_marker,
    native_call,
    native_message,
    native_tool,
    new_id,
    role_of,
    web_search_tool,
)
from versus_proxy.history.summaries import OUR_REQUEST, OUR_SUMMARY

_ITEM: dict[str, Kind] = {"content": (str, list), "output": (str, list), "summary": list, "arguments": (str, dict)}
_ITEM |= dict.fromkeys(("type", "role", "call_id", "name", "namespace", "input", "encrypted_content", "author"), str)
_ITEM |= {"tools": list}
_CALLS = ("function_call", "custom_tool_call", "tool_search_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_KNOWN_ITEMS = {"message", "reasoning", "agent_message", "compaction", "tool_search_output", "additional_tools"}
_KNOWN_ITEMS |= {*_CALLS, *_OUTPUTS}

_TOOL: dict[str, Kind] = {"type": str, "name": str, "tools": list, "description": object, "parameters": object}

PAYLOAD = {"type": "ollama_compaction", "version": 1}


@dataclass(frozen=True, slots=True)
class Declared:
    """A tool as the client knows it."""

    name: str
    namespace: str = ""
    # Also "custom", which takes free text, or "tool_search".
    kind: str = "function"


class Tools:
    """The request's tools, and those that items of its input add."""

    def __init__(self, given: list[object], left_out: list[str]) -> None:
        self._declared: dict[str, Declared] = {}
        self._left_out = left_out
        # With no search to load them, deferred tools are shown at once.
        self._defers = any(isinstance(tool, dict) and _is_clients_search(tool) for tool in given)
        self.native = [tool for i, one in enumerate(given) for tool in self._read(one, "", f"tools[{i}]")]
        self._defers = False

    def load(self, given: list[object], where: str) -> list[str]:
        """Add tools, and return their names."""
        loaded = [tool for i, one in enumerate(given) for tool in self._read(one, "", f"{where}[{i}]")]
        self.native = list({tool_name(tool): tool for tool in [*self.native, *loaded]}.values())
        return list(map(tool_name, loaded))

    def declared(self, called: str) -> Declared:
        """Find a tool by the name that the model called, which may lack its namespace."""
        by_own_name = [tool for tool in self._declared.values() if tool.name == called]
        return self._declared.get(called) or (by_own_name[0] if len(by_own_name) == 1 else Declared(called))

    def _read(self, given: object, namespace: str, where: str) -> Iterator[Tool]:
        tool = fields(given, _TOOL, where)
        kind = tool.get("type", "function")
        if kind == "namespace":
            for i, member in enumerate(tool.get("tools", ())):
                yield from self._read(member, qualified(namespace, tool.get("name", "")), f"{where}.tools[{i}]")
        elif kind in ("function", "custom") or _is_clients_search(tool):
            native = self._declare(tool, namespace, where)
            if not (self._defers and tool.get("defer_loading")):
                yield native
        # Ollama's search always goes out to the web, which a client may have ruled out.
        elif kind == WEB_SEARCH and tool.get("external_web_access") is not False:
            yield web_search_tool()
        else:
            self._left_out.append(kind)

    def _declare(self, tool: Json, namespace: str, where: str) -> Tool:
        kind = tool.get("type", "function")
        own_name = TOOL_SEARCH if kind == TOOL_SEARCH else tool.get("name")
        if not own_name:
            raise ProxyError(f"{where}.name is required")
        name = qualified(namespace, own_name)
        self._declared[name] = Declared(own_name, namespace, kind)
        if tool.get("strict"):
            self._left_out.append("strict")
        if kind == "custom":
            return free_text_tool(name, tool, where)
        # Ollama's own route sorts a schema's keys, and the order shows in the prompt.
        return native_tool(
            name, tool.get("description"), json.loads(json.dumps(tool.get("parameters"), sort_keys=True))
        )


def read_messages(request: Json, tools: Tools, left_out: list[str]) -> list[Message]:
    messages = [native_message("system", request["instructions"])] if request.get("instructions") else []
    given = request.get("input") or []
    thinking = ""
    for i, one in enumerate([{"role": "user", "content": given}] if isinstance(given, str) else given):
        where = f"input[{i}]"
        item = _item(one, where)
        if item.get("type") == "reasoning":
            written = item.get("content") or item.get("summary")
            thinking = item.get("encrypted_content") or _content(written, where, left_out).text
            continue
        _add_item(messages, item, where, tools, left_out)
        if thinking and messages and messages[-1]["role"] == "assistant":
            messages[-1]["thinking"] = thinking
            thinking = ""
    if thinking:
        messages.append(native_message("assistant", "", thinking=thinking))
    return messages


def _add_item(messages: list[Message], item: Json, where: str, tools: Tools, left_out: list[str]) -> None:
    match item.get("type", "message"):
        case "message":
            _add_message(messages, role_of(item, where), _content(item.get("content"), f"{where}.content", left_out))
        case "agent_message":
            content = _content(item.get("content"), f"{where}.content", left_out)
            content.texts.insert(0, f"From the agent {item.get('author', '')}:\n")
            _add_message(messages, "user", content)
        case kind if kind in _CALLS:
            if not messages or messages[-1]["role"] != "assistant":
                messages.append(native_message("assistant", ""))
            messages[-1].setdefault("tool_calls", []).append(_call(item, where))
        case kind if kind in _OUTPUTS:
            output = _content(item.get("output"), f"{where}.output", left_out)
            messages.append(output.message("tool", tool_call_id=item.get("call_id")))
        case "tool_search_output":
            found = "".join(map(loaded_note, tools.load(item.get("tools", []), f"{where}.tools")))
            messages.append(native_message("tool", found or "No tool was found.", tool_call_id=item.get("call_id")))
        case "additional_tools":
            tools.load(item.get("tools", []), f"{where}.tools")
        case "compaction":
            messages += read_compaction(item, where)
        case "compaction_trigger":
            messages.append(native_message("user", OUR_REQUEST))
        case "item_reference":
            raise ProxyError(f"{where} refers to a stored item, and Ollama keeps none; set store to false")
        case "web_search_call":
            # It holds the query alone; what was found is in the message that follows.
            pass
        case other:
            left_out.append(other)
            _add_marker(messages, left_out_marker(f"{other} item"))


def _item(given: object, where: str) -> Json:
    """Check an item's fields by its type, since other types use the same names for other things."""
    item = fields(given, {"type": str}, where)
    return fields(item, _ITEM, where) if item.get("type", "message") in _KNOWN_ITEMS else item


def _add_message(messages: list[Message], role: str, content: Content) -> None:
    if role == "assistant" and messages and messages[-1].get("tool_calls"):
        # Templates need a call and its result side by side.
        messages[-1]["content"] = "\n".join(filter(None, [messages[-1].get("content"), content.text]))
    else:
        messages.append(content.message(role))


def _add_marker(messages: list[Message], text: str) -> None:
    """Join a marker to the message before it, so that roles keep their order and calls stay by their results."""
    if not messages or messages[-1]["role"] in ("system", "developer"):
        messages.append(native_message("user", text))
    # A model imitates what stands in its own messages.
    elif messages[-1]["role"] != "assistant":
        messages[-1] = with_content(messages[-1], f"{messages[-1]['content']}\n{text}".lstrip("\n"))


def _call(item: Json, where: str) -> Call:
    arguments = {"input": item.get("input", "")} if item["type"] == "custom_tool_call" else item.get("arguments")
    name = qualified(item.get("namespace", ""), item.get("name", TOOL_SEARCH if "search" in item["type"] else ""))
    return native_call(item.get("call_id"), name, arguments, f"{where}.arguments")


def _content(given: str | list[object] | None, where: str, left_out: list[str]) -> Content:
    if isinstance(given, str):
        return Content([given])
    content = Content()
    for i, part in enumerate(given or ()):
        match expect(part, dict, f"{where}[{i}]"):
            case {"text": str(text)} | {"refusal": str(text)} | {"encrypted_content": str(text)}:
                content.texts.append(text)
            case {"type": "input_image"} as image:
                content.add_image(image_data(image.get("image_url", ""), f"{where}[{i}].image_url"))
            case {"type": "input_file"}:
                left_out.append("input_file")
                content.texts.append(left_out_marker("file"))
            case _:
                raise ProxyError(f"{where}[{i}] must be text, an image or a file")
    return content


def qualified(namespace: str, name: str) -> str:
    return f"{namespace}.{name}" if namespace and not name.startswith(f"{namespace}.") else name


def _is_clients_search(tool: Json) -> bool:
    return tool.get("type") == TOOL_SEARCH and tool.get("execution") == "client"


def compaction_item(summary: str) -> Json:
    payload = PAYLOAD | {"summary": summary, "retained": []}
    return {"id": new_id("cmp_"), "type": "compaction", "encrypted_content": json_text(payload)}


def read_compaction(item: Json, where: str) -> list[Message]:
    try:
        payload = json.loads(item.get("encrypted_content", ""))
    except (ValueError, RecursionError):
        payload = None
    match payload:
        case {"summary": str(summary)} if payload.get("type") == PAYLOAD["type"]:
            given = payload.get("retained")
            retained = [checked_message(one, f"{where}.retained") for one in given] if isinstance(given, list) else []
            opening: Message = {"role": "user", "content": f"{OUR_SUMMARY}\n{summary}"}
            return [opening, *(Message(role="user", content="") | message for message in retained)]
    raise ProxyError(f"{where} is a summary that another service encrypted, so no model here can read it; start anew")
