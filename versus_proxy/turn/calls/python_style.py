"""Reads calls written as a Python list, such as `[read_file(path="a.py")]`. Nothing is run: values must be literals."""

import ast
import json
import re
import warnings
from contextlib import suppress
from itertools import islice

from versus_proxy.chat import Json
from versus_proxy.turn.calls.lenient_json import UnfinishedError, UnreadableError

# The list's end may also stand inside a string, so several are tried.
MOST_ENDS = 50

_END = re.compile(r"\)\s*,?\s*\]")
_JSON_WORDS = {"true": True, "false": False, "null": None}


def read_python_calls(text: str, start: int) -> tuple[list[tuple[str, Json]], int]:
    """Each call's name and arguments, and where the list ends."""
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
