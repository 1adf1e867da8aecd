"""The content blocks and tools of an Anthropic request, as native messages and tools."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from versus_proxy.chat import Call, Json, Message, ProxyError, Tool
from versus_proxy.chat.messages import ERROR_FLAG, WEB_SEARCH, loaded_note, without_billing_line
from versus_proxy.chat.reading import Kind, expect, fields
from versus_proxy.dialects.parts import (
    left_out_marker,
    native_call,
    native_message,
    native_tool,
    role_of,
    web_search_tool,
)
from versus_proxy.dialects.writing import json_text

_BLOCK: dict[str, Kind] = {"source": object, "input": object, "content": object}
_BLOCK |= dict.fromkeys(("type", "text", "thinking", "id", "name", "tool_use_id", "tool_name"), str)
# Anthropic's own search among deferred tools, which we can't run.
_HOSTED_SEARCH = "tool_search_tool"
_CLIENTS_SEARCH = "ToolSearch"


@dataclass(slots=True)
class _Content:
    texts: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    thinking: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)

    def message(self, role: str, **more: object) -> Message:
        more |= {"images": self.images, "thinking": "".join(self.thinking), "tool_calls": self.calls}
        return native_message(role, "".join(self.texts), **more)


def read_messages(request: Json, left_out: list[str]) -> list[Message]:
    instructions = _read(request.get("system"), left_out, "system")
    instructions.texts = [without_billing_line(text) for text in instructions.texts]
    system = instructions.message("system")
    messages = [system] if system["content"] else []
    for i, given in enumerate(request.get("messages", ())):
        where = f"messages[{i}]"
        message = fields(given, {"role": str, "content": (str, list)}, where)
        role = role_of(message, where)
        content = _read(message.get("content"), left_out, f"{where}.content", is_models=role == "assistant")
        said = [content.message(role)] if content.message(role) != native_message(role, "") else []
        messages += content.results + said if role == "user" else said + content.results
    return messages


def read_tools(request: Json, left_out: list[str]) -> list[Tool]:
    """A deferred tool is shown once a search has found it."""
    kinds: dict[str, Kind] = {"type": str, "name": str, "description": object, "input_schema": object}
    given = {f"tools[{i}]": tool for i, tool in enumerate(request.get("tools", ()))}
    tools = {where: fields(tool, kinds, where) for where, tool in given.items()}
    hosted = [where for where, tool in tools.items() if tool.get("type", "").startswith(_HOSTED_SEARCH)]
    left_out += [_HOSTED_SEARCH] * len(hosted)
    can_load = any(tool.get("name") == _CLIENTS_SEARCH for tool in tools.values())
    deferred = [where for where, tool in tools.items() if can_load and tool.get("defer_loading")]
    found = set(_tools_named_in([request.get("tool_choice"), *request.get("messages", ())])) if deferred else set()
    hidden = {*hosted, *(where for where in deferred if tools[where].get("name") not in found)}
    return [_tool(tool, where) for where, tool in tools.items() if where not in hidden]


def _tools_named_in(blocks: object) -> Iterator[str]:
    for block in blocks if isinstance(blocks, list) else ():
        match block:
            case {"type": "tool_reference", "tool_name": str(name)} | {"type": "tool_use" | "tool", "name": str(name)}:
                yield name
            case {"content": inner}:
                yield from _tools_named_in(inner)


def _tool(tool: Json, where: str) -> Tool:
    if tool.get("type", "").startswith(WEB_SEARCH):
        return web_search_tool()
    name = expect(tool.get("name"), str, f"{where}.name")
    return native_tool(name, tool.get("description"), tool.get("input_schema"))


def _read(given: object, left_out: list[str], where: str, *, is_models: bool = False) -> _Content:
    if isinstance(given, str):
        return _Content([given])
    content = _Content()
    for i, one in enumerate(expect(given or [], list, where)):
        here = f"{where}[{i}]"
        match block := fields(one, _BLOCK, here):
            case {"type": "text"}:
                content.texts.append(block.get("text", ""))
            case {"type": "document", "source": {"type": "text", "data": str(text)}}:
                _add_quoted(content, _heading(block), _Content([text]))
            case {"type": "document", "source": {"type": "content", "content": inner}}:
                _add_quoted(content, _heading(block), _read(inner, left_out, f"{here}.source.content"))
            case {"type": "search_result"}:
                heading = f"{block.get('title')} ({block.get('source')})"
                _add_quoted(content, heading, _read(block.get("content"), left_out, f"{here}.content"))
            case {"type": "compaction"}:
                _add_quoted(content, None, _read(block.get("content"), left_out, f"{here}.content"))
            case {"type": "tool_reference", "tool_name": name}:
                content.texts.append(loaded_note(name))
            case {"type": "thinking" | "redacted_thinking"}:
                content.thinking.append(block.get("thinking", ""))
            case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
                content.images.append(data)
            case {"type": "image"}:
                raise ProxyError(f"{here}.source must be base64 data; Ollama doesn't fetch images")
            case {"type": "tool_use" | "server_tool_use"}:
                name = expect(block.get("name"), str, f"{here}.name")
                content.calls.append(native_call(block.get("id"), name, block.get("input"), f"{here}.input"))
            case {"type": "tool_result"}:
                result = _read(block.get("content"), left_out, f"{here}.content")
                if block.get("is_error") is True:
                    result.texts.insert(0, ERROR_FLAG)
                content.results.append(result.message("tool", tool_call_id=block.get("tool_use_id")))
            case {"type": "web_search_tool_result"}:
                found = _search_results(block.get("content"))
                content.results.append(native_message("tool", found, tool_call_id=block.get("tool_use_id")))
            case _:
                kind = expect(block.get("type"), str, f"{here}.type")
                left_out.append(kind)
                if not is_models:
                    content.texts.append(left_out_marker(f"{kind} block"))
    return content


def _heading(document: Json) -> str:
    return "\n".join(str(document[key]) for key in ("title", "context") if document.get(key))


def _add_quoted(content: _Content, heading: object, inner: _Content) -> None:
    content.texts += [f"{text}\n" for text in [heading, *inner.texts] if text]
    content.images += inner.images


def _search_results(found: object) -> str:
    if isinstance(found, list):
        return "".join(f"- {hit.get('title')}: {hit.get('url')}\n" for hit in found if isinstance(hit, dict))
    return found if isinstance(found, str) else json_text(found)
