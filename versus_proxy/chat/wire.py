"""Reads and writes JSON as it crosses the wire: as leniently as Ollama does, and within limits."""

import json
import re
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import Any, NoReturn, TypeVar

from versus_proxy.chat.errors import ProxyError

Json = dict[str, Any]

# Below this, handing the work to a thread costs more than the few milliseconds that it blocks.
LARGE_JSON = 512 * 1024

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)

MAX_DEPTH = 100

T = TypeVar("T")
Kind = type | tuple[type, ...]
NUMBER = (int, float)
_NAMES = {
    str: "a string",
    list: "an array",
    dict: "an object",
    bool: "true or false",
    int: "a number",
    float: "a number",
}

MOST_MESSAGES = 20_000
MOST_TOOLS = 2_000
MOST_VALUES = 500_000
# The most that is kept or shown of a name that a client chose, such as a model's or a tool's.
LONGEST_NAME = 200

_LISTS = {"messages": MOST_MESSAGES, "input": MOST_MESSAGES, "tools": MOST_TOOLS}
_OPENS_JSON = re.compile(r"[\s\ufeff]*+[{\[]")
_WAYS_OUT = {"tools": "Turn some MCP servers off", "messages": "Compact the conversation or start a new one"}


def to_json(value: object) -> bytes:
    # Half an emoji has no UTF-8 form; backslashreplace writes it as the JSON escape it came from.
    return _ENCODER.encode(value).encode(errors="backslashreplace")


def to_line(value: object) -> bytes:
    """Write one line of a stream, escaping three more characters at which `str.splitlines` breaks."""
    line = to_json(value)
    for character in () if line.isascii() else "\u2028\u2029\u0085":
        line = line.replace(character.encode(), b"\\u%04x" % ord(character))
    return line


def parse_object(raw: bytes, what: str = "the request") -> Json:
    text = raw.decode("utf-8-sig", errors="replace").lstrip()
    if not text:
        raise ProxyError("missing request body")
    try:
        # Like Go's decoder, stop after the first value.
        body, _ = (_YIELDING_DECODER if len(text) > LARGE_JSON else _DECODER).raw_decode(text)
    except RecursionError:
        raise _too_deep(what) from None
    except ValueError as error:
        raise ProxyError(f"{what} is not valid JSON: {error}") from None
    return checked_object(body, what)


def checked_object(body: object, what: str) -> Json:
    if is_too_deep(body):
        raise _too_deep(what)
    return expect(body, dict, what)


def _too_deep(what: str) -> ProxyError:
    return ProxyError(f"{what} nests deeper than {MAX_DEPTH} levels")


def is_too_deep(value: object) -> bool:
    return any(depth == MAX_DEPTH for depth, _ in enumerate(_levels(value)))


def _levels(value: object) -> Iterator[list[Any]]:
    """Yield the objects and arrays at each depth of `value`."""
    level: list[Any] = [value] if isinstance(value, dict | list) else []
    while level:
        yield level
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) is dict or type(child) is list
        ]


def expect(value: object, kind: type[T], where: str) -> T:
    if not isinstance(value, kind):
        _mistyped(value, kind, where)
    return value


def fields(value: object, kinds: Mapping[str, Kind], where: str) -> Json:
    """Check an object's known keys for their types, put them in their usual case, and drop their nulls.

    Go matches keys in any case, so a second spelling could otherwise carry text past the count.
    """
    result: Json = {}
    for key, item in expect({} if value is None else value, dict, where or "the request").items():
        name = key if key in kinds else key.casefold()
        kind = kinds.get(name)
        if kind is None:
            result[key] = item
        elif item is not None:
            if not isinstance(item, kind) or (isinstance(item, bool) and kind in (int, NUMBER)):
                _mistyped(item, kind, f"{where}.{name}".lstrip("."))
            result[name] = item
    return result


def _mistyped(value: object, kind: Kind, where: str) -> NoReturn:
    kinds = kind if isinstance(kind, tuple) else (kind,)
    wanted = " or ".join(dict.fromkeys(_NAMES[one] for one in kinds))
    raise ProxyError(f"{where} must be {wanted}, not {_NAMES.get(type(value), 'null')}")


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


_DECODER = json.JSONDecoder(parse_constant=_reject_constant)
# Other threads can only run while Python code does, so this one runs some after each object.
_YIELDING_DECODER = json.JSONDecoder(parse_constant=_reject_constant, object_hook=lambda value: value)


def parse_request(raw: bytes) -> Json:
    """Parse the body of a chat, in any dialect, unless it is past a limit."""
    may_have_too_many = len(raw) > MOST_VALUES
    values = _count_values(raw, 0) if may_have_too_many else 0
    body = parse_object(raw)
    for text in _json_texts(body) if may_have_too_many else ():
        values = _count_values(text.encode(errors="replace"), values)
    for key, value in body.items():
        limit = _LISTS.get(key.casefold())
        if limit and isinstance(value, list):
            check_count("tools" if key.casefold() == "tools" else "messages", len(value))
    return body


def check_count(what: str, count: int) -> None:
    if count > _LISTS[what]:
        raise _too_large(f"{count:,} {what}", _LISTS[what], _WAYS_OUT[what])


def _too_large(has: str, limit: int, way_out: str) -> ProxyError:
    message = f"the request has {has}, and the limit is {limit:,}. {way_out}."
    return ProxyError(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE.value, "request_too_large")


def _json_texts(body: Json) -> Iterator[str]:
    """Yield the strings that a dialect will parse as JSON in their turn, such as a call's arguments."""
    for level in _levels(body):
        for node in level:
            for key, value in node.items() if type(node) is dict else ():
                if type(value) is not str or not _OPENS_JSON.match(value):
                    continue
                if key.casefold() == "arguments" or (key.casefold() == "input" and node.get("type") == "tool_use"):
                    yield value
                elif key.casefold() == "encrypted_content":
                    # A compaction holds calls with JSON text of their own, so its strings count too.
                    yield value.replace('"', "")


def _count_values(raw: bytes, values: int) -> int:
    """Add the JSON values in `raw` to `values`, and raise past the limit. One follows each `,`, `[` and `{`.

    They are counted before parsing, since a small value then takes many times its bytes.
    """
    in_string = False
    left_over = b""
    # No other thread runs while one slice is scanned.
    for start in range(0, len(raw), LARGE_JSON):
        data = (left_over + raw[start : start + LARGE_JSON]).replace(b"\\\\", b"").replace(b'\\"', b"")
        left_over = b"\\" if data.endswith(b"\\") else b""
        pieces = data.split(b'"')
        outside = b"".join(pieces[1::2] if in_string else pieces[0::2])
        values += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        if values > MOST_VALUES:
            raise _too_large(f"over {MOST_VALUES:,} JSON values", MOST_VALUES, "Send fewer messages or tools")
        if len(pieces) % 2 == 0:
            in_string = not in_string
    return values
