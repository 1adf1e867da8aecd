"""The tools that a model is shown, and which MCP server each belongs to."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from versus_proxy.chat import Chat, Json, Tool, tool_name
from versus_proxy.chat.wire import LONGEST_NAME
from versus_proxy.guard.schemas import all_repaired, move_to_description
from versus_proxy.settings import Policy
from versus_proxy.settings.schema import matches
from versus_proxy.upstream.model import Model, uses_jinja

# mcp__github__issue, a Responses namespace, mcp_github_issue, github_issue.
_PREFIX = re.compile(r"mcp__.+?(?:__|\.)|.+?(?:__|[./:])|mcp_[^_]+_|[^_-]+[_-]")
_END_ANCHOR = re.compile(r"(?<!\\)\$\Z")
_ESCAPE = re.compile(r"\\.")
_CLASS_OR_ESCAPE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]?")
_CLASSES = {r"\d": "0-9", r"\w": "A-Za-z0-9_", r"\s": " "}
# Any other escaped letter, a look-around, or an anchor in the middle.
_BEYOND_A_GRAMMAR = re.compile(r"\\[A-Za-z0-9]|\(\?[^:]|(?<![\[\\])\^|(?<!\\)\$")
# llama.cpp matches a pattern against a string as JSON writes it.
_ANY_JSON_TEXT = r'([^"\\\x00-\x1f]|[\\]["\\nt])*'
_EVERYDAY = re.compile(
    "^(read|write|edit|multi_?edit|view)(_?files?)?$|create_file|replace_string|patch|bash|shell|exec_command|run_(in_terminal|command)"
    "|grep|glob|file_search|^(ls|list_dir\\w*)$|skill|tool_?search|^(task|agent)$|subagent|spawn_agent",
    re.IGNORECASE,
)
UNGROUPED = "other"
# A name that starts with one of these says what the tool does, not whose it is.
_VERB = re.compile(
    "(add|apply|ask|call|check|click|close|copy|create|delete|edit|enter|exec|execute|exit|fetch|find|get|insert"
    "|install|kill|list|manage|move|multi|open|read|remove|rename|replace|run|search|send|set|show|start|stop|test"
    "|update|view|wait|write)[_-]",
    re.IGNORECASE,
)


def tools_for_model(chat: Chat, model: Model, policy: Policy) -> tuple[list[Tool], list[str]]:
    """Return the tools to send, and the names of those that the user's rules hide."""
    hidden = [name for name in map(tool_name, chat.tools) if _is_ruled_out(name, policy)]
    if hidden:
        called = {tool_name(call) for message in chat.messages for call in message.get("tool_calls", ())}
        hidden = [name for name in hidden if name not in called and name not in chat.chosen_tools]
    gone = set(hidden)
    tools = all_repaired(
        [tool for tool in chat.tools if tool_name(tool) not in gone], spells_out=not model.speaks_openai
    )
    if uses_jinja(model) and model.features.llama_server:
        tools = [{**tool, "function": each_schema(tool["function"], _without_loose_pattern)} for tool in tools]
    if limit := policy.description_limit:
        tools = [_with_short_descriptions(tool, limit) for tool in tools]
    return tools, hidden


def everyday_tools(tools: list[Tool], policy: Policy) -> set[str]:
    """Name an agent's own tools for files, the shell, skills and subagents, and those that hold its state."""
    servers = server_of_each(list(map(tool_name, tools)))
    kept = (*policy.keep_results, *policy.keep_arguments, *policy.keep_answers)
    own = {name for name, server in servers.items() if server == UNGROUPED or name.startswith("multi_agent")}
    return {name for name in servers if matches(name, kept) or (name in own and _EVERYDAY.search(name))}


def by_server(tools: dict[str, int]) -> dict[str, int]:
    """Sum the tools' costs by MCP server, largest first, under globs that `deny_tools` takes."""
    servers = Counter[str]()
    for name, server in server_of_each(tools).items():
        servers[server] += tools[name]
    return dict(servers.most_common())


def server_of_each(names: Collection[str]) -> dict[str, str]:
    """Name each tool's MCP server, as a glob. An agent's own tools, such as read_file, belong to none."""
    prefixes = {name: _prefix(name) for name in names}
    members = Counter(prefixes.values())
    servers = {}
    for name, prefix in prefixes.items():
        marked = prefix.startswith("mcp_") or prefix.endswith(("__", "."))
        shared = bool(prefix) and members[prefix] > 1 and not _VERB.fullmatch(prefix)
        servers[name] = f"{prefix}*" if marked or shared else UNGROUPED
    return servers


def _prefix(name: str) -> str:
    match = _PREFIX.match(name, 0, LONGEST_NAME)
    return match[0] if match else ""


def _is_ruled_out(name: str, policy: Policy) -> bool:
    return matches(name, policy.deny_tools) or not matches(name, policy.allow_tools or ("*",))


def _with_short_descriptions(tool: Tool, limit: int) -> Tool:
    def shortened(schema: Json) -> Json:
        text = schema.get("description")
        return schema | {"description": start_of(text, limit)} if isinstance(text, str) else schema

    return {**tool, "function": each_schema(tool["function"], shortened)}


def _has_loose_pattern(schema: Json) -> bool:
    """True for a pattern without both anchors, of which llama.cpp refuses to make a grammar."""
    pattern = schema.get("pattern")
    return isinstance(pattern, str) and not (pattern.startswith("^") and pattern.endswith("$"))


def _without_loose_pattern(schema: Json) -> Json:
    if not _has_loose_pattern(schema):
        return schema
    schema = dict(schema)
    move_to_description(schema, "pattern")
    return schema


def _spelled_class(found: re.Match[str]) -> str:
    """Spell out the short names of character classes, which llama.cpp's grammars lack."""
    if found[0].startswith("["):
        return _ESCAPE.sub(lambda escape: _CLASSES.get(escape[0], escape[0]), found[0])
    return f"[{_CLASSES[found[0]]}]" if found[0] in _CLASSES else found[0]


def with_patterns_anchored(output_schema: Json) -> Json:
    """Let any text stand where a pattern has no anchor, so that the reply is still held to the pattern."""

    def anchored(schema: Json) -> Json:
        if not _has_loose_pattern(schema):
            return schema
        pattern = schema["pattern"]
        inner = _END_ANCHOR.sub("", pattern.removeprefix("^"))
        inner = _CLASS_OR_ESCAPE.sub(_spelled_class, inner)
        if _BEYOND_A_GRAMMAR.search(inner):
            # The server's own error says more than a reply that is held to something else.
            return schema
        before = "" if pattern.startswith("^") else _ANY_JSON_TEXT
        after = "" if _END_ANCHOR.search(pattern) else _ANY_JSON_TEXT
        return schema | {"pattern": f"^{before}({inner}){after}$"}

    changed: Json = each_schema(output_schema, anchored)
    return changed


def each_schema(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Apply `change` to a function or a schema, and to each schema inside it."""
    if isinstance(schema, list):
        return [each_schema(one, change) for one in schema]
    if not isinstance(schema, dict):
        return schema
    changed = dict(change(schema))
    for key, value in changed.items():
        if key in ("parameters", "items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"):
            changed[key] = each_schema(value, change)
        elif key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            changed[key] = {name: each_schema(one, change) for name, one in value.items()}
    return changed


def start_of(text: str, limit: int) -> str:
    """Shorten a text to whole sentences if those fill half of the limit, and else to whole words."""
    if len(text) <= limit:
        return text
    head = text[: limit + 1]
    sentence_end = max(head.rfind(". ") + 1, head.rfind("\n"))
    word_end = head.rfind(" ")
    for end in (sentence_end, word_end):
        if end > limit // 2:
            return text[:end].rstrip()
    return text[:limit].rstrip()
