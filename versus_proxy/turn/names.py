"""Finds the tool or argument that a slightly wrong name must mean. It never picks the merely nearest."""

import re
from collections.abc import Collection, Iterable

from versus_proxy.chat import Tool, tool_name
from versus_proxy.history.files import role_of

# What templates put before every tool's name, and what gpt-oss lets slip in after it.
_DECORATION = re.compile(r"^(?:functions?|tools?|default_api)[.:/]|<\|.*|\(\)$", re.DOTALL)
_SERVER_PREFIX = re.compile(r"^.*(?:__|[.:/])|^mcp_[^_]+_")
_SEPARATORS = re.compile(r"[\s_.:/-]+")


def meant_tool(name: str, offered: Collection[str]) -> str | None:
    if name in offered:
        return name
    wanted = _plain(_DECORATION.sub("", name.strip()))
    if not wanted:
        return None
    matches = [tool for tool in offered if _plain(tool) == wanted]
    if not matches:
        matches = [tool for tool in offered if _plain(_SERVER_PREFIX.sub("", tool)) == wanted]
    return matches[0] if len(matches) == 1 else None


def tool_and_key(joined: str, tools: Iterable[Tool]) -> tuple[str, str] | None:
    """Split a word into the name of a tool and that of one of its arguments, if there is one way to."""
    splits = []
    for tool in tools:
        name, schema = tool_name(tool), tool["function"].get("parameters") or {}
        if joined.startswith(name) and joined[len(name) :] in (schema.get("properties") or ()):
            splits.append((name, joined[len(name) :]))
    return splits[0] if len(splits) == 1 else None


def meant_argument(name: str, lacking: Collection[str]) -> str | None:
    matches = [other for other in lacking if _plain(other) == _plain(name)]
    if not matches and (role := _sure_role(name)):
        matches = [other for other in lacking if _sure_role(other) == role]
    return matches[0] if len(matches) == 1 else None


def _sure_role(argument: str) -> str | None:
    """Name an argument's role, unless its name means too many things, as `code` and `search` do."""
    role = role_of(argument)
    return role if role in ("path", "command", "content") or argument.startswith(("old", "new")) else None


def _plain(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold()
