"""The ways in which model families write a tool call, and a reader for each."""

import ast
import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from versus_proxy.chat import Json
from versus_proxy.turn.lenient_json import UnfinishedError, UnreadableError, read_value, read_whole
from versus_proxy.upstream.model import Model

NAME = r"[\w.:/-]{1,128}"
ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")

# What MiniMax, DeepSeek and others put before a tag's name.
PREFIX = r"(?:\w{1,16}:|｜DSML｜)?"
# Any tag but those that hold a call's values.
ANY_TAG = rf"<(?!/?{PREFIX}(?:parameter|arg_key|arg_value)>)[/\w|｜▁:-]{{1,40}}>"

# What may stand around and between calls without meaning anything.
_WRAPPING = re.compile(
    rf"(?:\s++|[\]}},;]|```(?:json|xml|tool_call)?|<\|start\|>assistant|\[TOOL_CALLS\]|(?!<\|channel\|>){ANY_TAG})*+"
)
_JSON_NAME = re.compile(rf"""["']name["']\s*:\s*["']({NAME})["']""")
# How far into a JSON call its name is looked for, when the call can't be read.
_NAME_WITHIN = 300

_VALUE_END = re.compile(rf"</{PREFIX}parameter>|</arg_value>")
_PARAMETER = re.compile(r"\s*+<parameter=([^<>\n]{1,128})>")
_PARAMETER_TAG = re.compile(r"<parameter|</parameter>")
_FUNCTION_END = re.compile(r"(?:\s*+</parameter>)*+\s*+(?:</function>|</tool_call>)")
_CLEAN_END = re.compile(r"\s*+</function>")
_PAIR = re.compile(r"\s*+<arg_key>([^<>\n]{1,128})</arg_key>\s*+<arg_value>")
_PAIR_TAG = re.compile(r"<arg_key>|</arg_value>")
_PAIRS_END = re.compile(r"\s*+</tool_call>")
_NAMED_VALUE = re.compile(rf'\s*+<{PREFIX}parameter name="([^<>"\n]{{1,128}})"[^<>]{{0,40}}>')
_NAMED_VALUE_TAG = re.compile(rf"<{PREFIX}parameter |</{PREFIX}parameter>")
_INVOKE_END = re.compile(rf"\s*+</{PREFIX}invoke>")
_BEGUN_TAG = re.compile(r"(?:\s*+</parameter>|\s*+<arg_key>[^<>]*+</arg_key>)*+\s*+(?:<[^>]*+|<arg_key>[^>]*+)?\Z")

# How a call opens in each family's own notation, as patterns.
_XML = rf"(?:<tool_call>\s*+)?<function={NAME}>\s*+(?!\{{)"
_TAGGED_JSON = r"<tool_call>\s*+[\[{]"
_PAIRS = rf"<tool_call>\s*+{NAME}\s*+<"
_GEMMA = r"<\|tool_call>"
_MISTRAL = r"\[TOOL_CALLS\]"
PYTHON_STYLE = r"<\|tool_call_start\|>"
_MINIMAX = r"<minimax:tool_call>|<invoke "
# By the start of the name of a parser, a renderer or an architecture. The first that matches counts.
_BY_FAMILY = {
    ("qwen3-coder", "qwen3.", "qwen35", "ornith", "nemotron"): _XML,
    ("qwen",): _TAGGED_JSON,
    ("glm", "laguna", "poolside"): _PAIRS,
    ("gemma4",): _GEMMA,
    ("ministral", "mistral"): _MISTRAL,
    ("lfm",): PYTHON_STYLE,
    ("minimax",): _MINIMAX,
    ("deepseek",): r"<｜DSML｜|<invoke |<function_calls>",
    ("glimmer",): r"<atem:",
}
# By a text in the model's template. The first that matches counts, since several notations share a tag.
_BY_TEMPLATE = {
    "<parameter=": _XML,
    "<arg_key>": _PAIRS,
    "<tool_call>": _TAGGED_JSON,
    "<function=": rf"<function={NAME}>\s*+\{{",
    "<|tool_call>": _GEMMA,
    "[TOOL_CALLS]": _MISTRAL,
    "<|tool_call_start|>": PYTHON_STYLE,
    "<｜DSML｜": "<｜DSML｜",
    "<invoke ": _MINIMAX,
    **{tag: re.escape(tag) for tag in ("<|python_tag|>", "<tool_calls>", "<function_call")},
}

# The list's end may also stand inside a string, so several are tried.
MOST_ENDS = 50

_END = re.compile(r"\)\s*,?\s*\]")
_JSON_WORDS = {"true": True, "false": False, "null": None}


@dataclass(frozen=True, slots=True)
class WrittenCall:
    name: str
    arguments: Json
    # A closing tag is missing, or there is one too many.
    ends_oddly: bool = field(default=False, compare=False)


@dataclass(slots=True)
class Reading:
    """The calls that a text opens with, and the rest of the text."""

    calls: list[WrittenCall] = field(default_factory=list)
    rest: str = ""
    # Set when the rest is a call that can't be read: its tool's name, or "" if even that is unclear.
    broken: str | None = None
    unfinished: bool = False


def own_opener(model: Model) -> str | None:
    """Give the pattern that opens a call in the model's own notation.

    It is None if that notation is unknown, and empty if it is known and is none of those above.
    """
    built_in = model.parser or model.renderer
    if not built_in and (opener := next((_BY_TEMPLATE[text] for text in _BY_TEMPLATE if text in model.template), None)):
        return opener
    name = built_in or model.architecture
    return next((opener for starts, opener in _BY_FAMILY.items() if name.startswith(starts)), "" if built_in else None)


def read_calls(text: str) -> Reading:
    reading = Reading()
    position = _past_wrapping(text, 0)
    while found := _notation_at(text, position):
        head, reader = found
        try:
            calls, end = reader(head)
        except UnreadableError as error:
            reading.broken = _name_in(head)
            reading.unfinished = isinstance(error, UnfinishedError)
            break
        if not calls:
            break
        reading.calls += calls
        position = _past_wrapping(text, end)
    reading.rest = text[position:]
    is_unsettled = reading.broken is not None or _VALUE_END.match(reading.rest)
    if reading.calls and is_unsettled and _VALUE_END.search(text, 0, position):
        # Nothing is escaped between tags, so what seemed to be the end of a call may be part of a value.
        return Reading(rest=text, broken=reading.calls[0].name, unfinished=reading.unfinished)
    return reading


_Read = tuple[list[WrittenCall], int]
_Reader = Callable[[re.Match[str]], _Read]


def _past_wrapping(text: str, position: int) -> int:
    wrapping = _WRAPPING.match(text, position)
    return wrapping.end() if wrapping else position


def _notation_at(text: str, position: int) -> tuple[re.Match[str], _Reader] | None:
    for pattern, reader in _NOTATIONS:
        if head := pattern.match(text, position):
            return head, reader
    return None


def _name_in(head: re.Match[str]) -> str:
    if head.lastindex:
        return head[1]
    named = _JSON_NAME.search(head.string, head.start(), head.start() + _NAME_WITHIN)
    return named[1] if named else ""


def _json_calls(head: re.Match[str]) -> _Read:
    value, end = read_value(head.string, head.start())
    calls = [_json_call(item) for item in (value if isinstance(value, list) else [value])]
    if not all(calls):
        return [], end
    return [call for call in calls if call], end


def _json_call(value: object) -> WrittenCall | None:
    """Read one call from a JSON value. None if the value is something else."""
    if not isinstance(value, dict):
        return None
    fields = {key: item for key, item in value.items() if key not in ("type", "id")}
    if fields.keys() == {"function"}:
        return _json_call(fields["function"])
    name = fields.pop("name", None)
    if not isinstance(name, str) or len(fields) > 1 or fields.keys() - ARGUMENT_KEYS:
        return None
    arguments: object = next(iter(fields.values()), {})
    if isinstance(arguments, str):
        arguments = read_whole(arguments or "{}")
    if not isinstance(arguments, dict):
        raise UnreadableError
    defines_a_tool = arguments.get("type") == "object" and "properties" in arguments and "parameters" in fields
    return None if defines_a_tool else WrittenCall(name, arguments)


def _name_then_json(head: re.Match[str]) -> _Read:
    if head.end() == len(head.string):
        raise UnfinishedError
    if head.string[head.end()] != "{":
        raise UnreadableError
    arguments, end = read_value(head.string, head.end())
    return [WrittenCall(head[1], arguments)], end


def _parameters(head: re.Match[str]) -> _Read:
    arguments, ending = _tagged_values(head.string, head.end(), _PARAMETER, _PARAMETER_TAG, _FUNCTION_END)
    # One line break on each side belongs to the tags.
    arguments = {key: value.removeprefix("\n").removesuffix("\n") for key, value in arguments.items()}
    return [WrittenCall(head[1], arguments, ends_oddly=not _CLEAN_END.match(ending[0]))], ending.end()


def _pairs(head: re.Match[str]) -> _Read:
    arguments, ending = _tagged_values(head.string, head.end(), _PAIR, _PAIR_TAG, _PAIRS_END)
    return [WrittenCall(head[1], arguments)], ending.end()


def _pairs_run_together(head: re.Match[str]) -> _Read:
    """Read a call that lacks its first `<arg_key>`, as Ollama does: the key stays at the end of the tool's name."""
    end = head.string.find("</arg_value>", head.end())
    if end < 0:
        raise UnfinishedError
    value = head.string[head.end() : end]
    if "<arg_key>" in value:
        raise UnreadableError
    others, ending = _tagged_values(head.string, end + len("</arg_value>"), _PAIR, _PAIR_TAG, _PAIRS_END)
    return [WrittenCall(head[1], {"": value} | others)], ending.end()


def _invocation(head: re.Match[str]) -> _Read:
    arguments, ending = _tagged_values(head.string, head.end(), _NAMED_VALUE, _NAMED_VALUE_TAG, _INVOKE_END)
    return [WrittenCall(head[1], arguments)], ending.end()


def _python_calls(head: re.Match[str]) -> _Read:
    calls, end = read_python_calls(head.string, head.start())
    return [WrittenCall(name, arguments) for name, arguments in calls], end


def _tagged_values(
    text: str, position: int, opening: re.Pattern[str], next_tag: re.Pattern[str], ending: re.Pattern[str]
) -> tuple[dict[str, str], re.Match[str]]:
    values: dict[str, str] = {}
    while key := opening.match(text, position):
        tag = next_tag.search(text, key.end())
        if not tag:
            raise UnfinishedError
        # With a second opening tag, there is no telling where this value ends.
        if not tag[0].startswith("</") or key[1] in values:
            raise UnreadableError
        values[key[1]] = text[key.end() : tag.start()]
        position = tag.end()
    if end := ending.match(text, position):
        return values, end
    raise UnfinishedError if _BEGUN_TAG.match(text, position) else UnreadableError


_NOTATIONS: list[tuple[re.Pattern[str], _Reader]] = [
    (re.compile(pattern), reader)
    for pattern, reader in [
        # Hermes, Qwen 2.5 and 3, Llama 3
        (r"(?:\[\s*+)?\{", _json_calls),
        # Llama 3.1
        (rf"<function=({NAME})>\s*+(?=\{{)", _name_then_json),
        # Qwen3-Coder, Qwen 3.5, Nemotron
        (rf"<function=({NAME})>", _parameters),
        # Gemma 4
        (rf"call:({NAME})\s*+", _name_then_json),
        # Mistral
        (rf"({NAME})\[ARGS\]\s*+", _name_then_json),
        # gpt-oss
        (rf"(?:<\|channel\|>\w++\s*+)?to=({NAME})[^{{}}]{{0,80}}?<\|message\|>\s*+", _name_then_json),
        # MiniMax, DeepSeek
        (rf'<{PREFIX}invoke name="({NAME})">', _invocation),
        # LFM
        (rf"\[({NAME})\(", _python_calls),
        # GLM
        (rf"({NAME})\s*+(?=<arg_key>|</tool_call>)", _pairs),
        (rf"({NAME})</arg_key>\s*+<arg_value>", _pairs_run_together),
    ]
]


def read_python_calls(text: str, start: int) -> tuple[list[tuple[str, Json]], int]:
    """Read `[f(a=1)]` as calls, and return where the list ends. Nothing is run: values must be literals."""
    for end in islice(_END.finditer(text, start), MOST_ENDS):
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text[start : end.end()], mode="eval").body
            break
    else:
        raise UnfinishedError
    if not isinstance(tree, ast.List):
        raise UnreadableError
    try:
        return [_call(item) for item in tree.elts], end.end()
    except (ValueError, TypeError, RecursionError):
        raise UnreadableError from None


def _call(node: ast.expr) -> tuple[str, Json]:
    if not isinstance(node, ast.Call) or node.args or not all(keyword.arg for keyword in node.keywords):
        raise UnreadableError
    arguments = {keyword.arg: _value(keyword.value) for keyword in node.keywords}
    return ast.unparse(node.func), json.loads(json.dumps(arguments, allow_nan=False))


def _value(node: ast.expr) -> object:
    if isinstance(node, ast.Name) and node.id in _JSON_WORDS:
        return _JSON_WORDS[node.id]
    return ast.literal_eval(node)
