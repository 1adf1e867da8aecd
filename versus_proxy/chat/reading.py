"""Reading a request body as leniently as Ollama does, with errors that name the field."""

import json
from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

from versus_proxy.chat.errors import ProxyError
from versus_proxy.chat.wire import LARGE_JSON, Json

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
    level: list[Any] = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def expect(value: object, kind: type[T], where: str) -> T:
    if not isinstance(value, kind):
        _mistyped(value, kind, where)
    return value


def fields(value: object, kinds: Mapping[str, Kind], where: str) -> Json:
    """An object with its known keys in their usual case and of the right types, and without their nulls.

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
