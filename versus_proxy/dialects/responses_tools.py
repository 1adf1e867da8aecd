"""The tools of a Responses request, wherever it declares them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from versus_proxy.chat import Json, ProxyError, Tool, tool_name
from versus_proxy.chat.messages import TOOL_SEARCH, WEB_SEARCH
from versus_proxy.chat.reading import Kind, fields
from versus_proxy.dialects.parts import free_text_tool, native_tool, web_search_tool

_TOOL: dict[str, Kind] = {"type": str, "name": str, "tools": list, "description": object, "parameters": object}


@dataclass(frozen=True, slots=True)
class Declared:
    """A tool as the client knows it."""

    name: str
    namespace: str = ""
    # Also "custom", which takes free text, or "tool_search".
    kind: str = "function"


class Tools:
    """Those of the request, and those that items of its input add."""

    def __init__(self, given: list[object], left_out: list[str]) -> None:
        self._declared: dict[str, Declared] = {}
        self._left_out = left_out
        # With no search to load them, deferred tools are shown at once.
        self._defers = any(isinstance(tool, dict) and _is_clients_search(tool) for tool in given)
        self.native = [tool for i, one in enumerate(given) for tool in self._read(one, "", f"tools[{i}]")]
        self._defers = False

    def load(self, given: list[object], where: str) -> list[str]:
        """Gives their names."""
        loaded = [tool for i, one in enumerate(given) for tool in self._read(one, "", f"{where}[{i}]")]
        self.native = list({tool_name(tool): tool for tool in [*self.native, *loaded]}.values())
        return list(map(tool_name, loaded))

    def declared(self, called: str) -> Declared:
        """Models sometimes leave the namespace out."""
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
        if kind == "custom":
            return free_text_tool(name, tool, where)
        # Ollama's own route sorts a schema's keys, and the order shows in the prompt.
        return native_tool(
            name, tool.get("description"), json.loads(json.dumps(tool.get("parameters"), sort_keys=True))
        )


def qualified(namespace: str, name: str) -> str:
    return f"{namespace}.{name}" if namespace and not name.startswith(f"{namespace}.") else name


def _is_clients_search(tool: Json) -> bool:
    return tool.get("type") == TOOL_SEARCH and tool.get("execution") == "client"
