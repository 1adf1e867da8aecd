"""Runs a client's JSON Schema safely: it can't make us fetch a URL, backtrack in a pattern or work for long."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import re2
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from versus_proxy.settings.call_rules import is_found

# Of CPU time, for one check.
SECONDS = 0.05
# These run Python's own patterns, or take quadratic time.
_SKIPPED = ("patternProperties", "unevaluatedProperties", "unevaluatedItems", "uniqueItems")
_STOCK = Draft202012Validator.VALIDATORS

_Keyword = Callable[[Any, Any, Any, Any], Iterator[ValidationError] | None]
_deadline: ContextVar[float] = ContextVar("deadline")


def schema_errors(value: object, schema: object) -> list[ValidationError]:
    """None are found with a schema that is itself broken or too costly: the client then judges the call."""
    _deadline.set(time.thread_time() + SECONDS)
    try:
        # An empty registry has no way to retrieve a remote reference.
        return list(_Validator(_without_draft(schema), registry=Registry()).iter_errors(value))
    except Exception:  # A malformed schema can raise nearly anything inside the library.
        return []


def _without_draft(schema: Any) -> Any:
    """A schema that names its draft would get the library's stock validator in place of ours."""
    if isinstance(schema, list):
        return [_without_draft(item) for item in schema]
    if isinstance(schema, dict):
        return {key: _without_draft(item) for key, item in schema.items() if key != "$schema"}
    return schema


def _pattern(validator: Any, pattern: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    with suppress(re2.error):
        if isinstance(value, str) and not is_found(pattern, value):
            yield ValidationError(f"it does not match {pattern!r}")


def _reference(validator: Any, reference: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    with suppress(Unresolvable):
        yield from _STOCK["$ref"](validator, reference, value, schema)


def _additional(validator: Any, allowed: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    if "patternProperties" not in schema:
        yield from _STOCK["additionalProperties"](validator, allowed, value, schema)


def _required(validator: Any, names: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    """Schemas made from functions list as required what the function does without."""
    properties = schema.get("properties", {})
    needed = [name for name in names if not _can_be_left_out(properties.get(name))]
    yield from _STOCK["required"](validator, needed, value, schema)


def _can_be_left_out(schema: object) -> bool:
    if not isinstance(schema, dict):
        return False
    types = [branch.get("type") for branch in [schema, *schema.get("anyOf", ())]]
    is_nullable = any(kind == "null" or (isinstance(kind, list) and "null" in kind) for kind in types)
    return "default" in schema or is_nullable or bool(schema.get("nullable"))


def _enum(validator: Any, allowed: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    """Some put an array's choices beside its type, and some write them all as strings."""
    if value not in allowed:
        for item in value if isinstance(value, list) else [value]:
            if json.dumps(item) not in allowed:
                yield from _STOCK["enum"](validator, allowed, item, schema)


def _skip(*_: Any) -> None:
    return None


def _timed(keyword: _Keyword) -> _Keyword:
    def run(*arguments: Any) -> Iterator[ValidationError] | None:
        if time.thread_time() > _deadline.get():
            raise TimeoutError
        return keyword(*arguments)

    return run


_KEYWORDS: dict[str, Any] = {
    **_STOCK,
    **dict.fromkeys(_SKIPPED, _skip),
    "required": _required,
    "enum": _enum,
    "pattern": _pattern,
    "$ref": _reference,
    "additionalProperties": _additional,
}
_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator, {name: _timed(keyword) for name, keyword in _KEYWORDS.items()}
)
