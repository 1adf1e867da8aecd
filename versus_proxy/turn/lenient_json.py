"""Reads JSON as models write it: with trailing commas, single quotes, bare keys or Python's constants.

A repair library also closes open strings and guesses at stray quotes, which would turn half a file into a call.
Here only the commas of a value whose brackets all close may change, and a `]` that closes nothing may go.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from versus_proxy.chat.wire import MAX_DEPTH, is_too_deep

GEMMA_QUOTE = '<|"|>'
# A call with more loose pieces than this is better asked for again.
MAX_TOKENS = 5000

_TOKEN = re.compile(
    r"""\s*+(?:
        (?P<string> <\|"\|>.*?<\|"\|> | "(?:[^"\\]++|\\.)*+" | '(?:[^'\\]++|\\.)*+' )
      | (?P<mark> [][{}:=,] )
      | (?P<word> [\w.+$-]++ (?: (?:[ ][\w.+$-]++){1,3} (?=:) )? )
    )""",
    re.VERBOSE | re.DOTALL,
)
_OPEN_END = re.compile(r"""\s*+(?:["']|<\|"\|>|(?:<\|?"?\|?)?\Z)""")
_ESCAPE_OR_QUOTE = re.compile(r'\\.|"', re.DOTALL)
_BETWEEN_VALUES = re.compile(r'(?:(?<=[]}])|(?<=\d"))(?=["[{])')
_KEY_FOLLOWS = re.compile(r"\s*+[:=]")
_BRACE_FOLLOWS = re.compile(r"\s*+}")
_CONSTANTS = {"True": True, "False": False, "None": None}


class UnreadableError(ValueError):
    """The text has no one meaning."""


class UnfinishedError(UnreadableError):
    """The text ends inside the value."""


def read_value(text: str, start: int = 0) -> tuple[Any, int]:
    """Read the object or array that opens at `start`. Also return where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        return _read_loosely(text, start)
    if is_too_deep(value):
        raise UnreadableError
    return value, end


def read_whole(text: str) -> Any:
    """Read a text that is exactly one value."""
    text = text.strip()
    if not text.startswith(("{", "[")):
        return _scalar(text)
    value, end = read_value(text)
    if end < len(text):
        raise UnreadableError
    return value


def _read_loosely(text: str, start: int) -> tuple[Any, int]:
    skeleton: list[str] = []
    scalars: list[object] = []
    after_scalar = False
    end = start
    for token in _tokens(text, start):
        end = token.end()
        if token["mark"]:
            skeleton.append(token["mark"].replace("=", ":"))
        elif after_scalar:
            # Most likely a quote inside a string that wasn't escaped.
            raise UnreadableError
        else:
            skeleton.append(f'"{len(scalars)}"')
            scalars.append(_meaning(token))
        after_scalar = not token["mark"]
    with_commas = _BETWEEN_VALUES.sub(",", "".join(skeleton).replace(",", ""))
    try:
        return _filled(json.loads(with_commas), scalars), end
    except ValueError:
        raise UnreadableError from None


def _tokens(text: str, position: int) -> Iterator[re.Match[str]]:
    """Split the text into tokens, up to the bracket that closes the first one."""
    opened: list[str] = []
    starts_an_entry = False
    for _ in range(MAX_TOKENS):
        token = _TOKEN.match(text, position)
        if not token:
            raise UnfinishedError if _OPEN_END.match(text, position) else UnreadableError
        position = token.end()
        if token["word"] and position == len(text):
            raise UnfinishedError
        # Without a comma before it, the first of several words may be the value of the key before.
        if " " in (token["word"] or "") and not starts_an_entry:
            break
        starts_an_entry = token["mark"] in ("{", ",")
        if token["mark"] == "]" and opened and "[" not in opened and _BRACE_FOLLOWS.match(text, position):
            continue
        if token["mark"] in ("{", "["):
            opened.append(token["mark"])
        elif token["mark"] in ("}", "]"):
            del opened[-1:]
        if len(opened) > MAX_DEPTH:
            break
        yield token
        if not opened:
            return
    raise UnreadableError


def _meaning(token: re.Match[str]) -> object:
    if word := token["word"]:
        return word if _KEY_FOLLOWS.match(token.string, token.end()) else _scalar(word)
    literal = token["string"]
    if literal.startswith(GEMMA_QUOTE):
        return literal[len(GEMMA_QUOTE) : -len(GEMMA_QUOTE)]
    respelt = {"\\'": "'", '"': '\\"'}
    inside = _ESCAPE_OR_QUOTE.sub(lambda found: respelt.get(found[0], found[0]), literal[1:-1])
    return _scalar(f'"{inside}"')


def _scalar(text: str) -> object:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    try:
        return _DECODER.decode(text)
    except ValueError:
        raise UnreadableError from None


def _filled(skeleton: Any, scalars: list[object]) -> object:
    if isinstance(skeleton, list):
        return [_filled(item, scalars) for item in skeleton]
    if isinstance(skeleton, dict):
        return {str(scalars[int(key)]): _filled(item, scalars) for key, item in skeleton.items()}
    return scalars[int(skeleton)]


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise UnreadableError
    return number


# Models put real line breaks inside strings, which `strict` forbids.
_DECODER = json.JSONDecoder(strict=False, parse_float=_finite, parse_constant=_finite)
