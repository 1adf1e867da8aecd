"""Which offered tool a model meant by a name that is slightly off. Never the nearest one: only the one it must be."""

import re
from collections.abc import Collection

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


def _plain(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold()
