"""Checks a call's arguments against its tool's schema, and converts those of the wrong type that have one reading."""

import copy
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from versus_proxy.chat import Json
from versus_proxy.turn.calls.lenient_json import UnreadableError, read_whole
from versus_proxy.turn.calls.validation import schema_errors

# A converted array may hold items that need converting in their turn.
ROUNDS = 3
DETAIL_LIMIT = 200


@dataclass(frozen=True, slots=True)
class Misfit:
    """One way in which arguments don't fit."""

    description: str
    missing: bool
    # Whether no tool could make use of the call. Many put up with a null, an extra argument or a value out of range.
    grave: bool


@dataclass(frozen=True, slots=True)
class Checked:
    arguments: Json
    converted: bool
    misfits: list[Misfit]


def check_arguments(arguments: Json, schema: object) -> Checked:
    converted = False
    errors = _errors(arguments, schema)
    for _ in range(ROUNDS):
        changes = [(error.absolute_path, value) for error in errors for value in _other_reading(error)]
        if not changes:
            break
        arguments = copy.deepcopy(arguments)
        # Deepest first, so that no change removes the place of a later one.
        for path, value in sorted(changes, key=lambda change: -len(change[0])):
            _put(arguments, path, value)
        converted = True
        errors = _errors(arguments, schema)
    return Checked(arguments, converted, [_misfit(error) for error in errors])


def _errors(arguments: Json, schema: object) -> list[ValidationError]:
    return [cause for error in schema_errors(arguments, schema) for cause in _causes(error)]


def _causes(error: ValidationError) -> list[ValidationError]:
    """For a union of which one branch alone has the value's type, that branch's errors."""
    branches: dict[object, list[ValidationError]] = {}
    for inner in error.context or ():
        branches.setdefault(inner.relative_schema_path[0] if inner.relative_schema_path else None, []).append(inner)
    possible = [errors for errors in branches.values() if not any(map(_rules_out_branch, errors))]
    if len(possible) != 1:
        return [error]
    return [cause for inner in possible[0] for cause in _causes(inner)]


def _rules_out_branch(error: ValidationError) -> bool:
    return error.validator == "type" and not error.relative_path


def _wanted_types(error: ValidationError) -> list[str]:
    """Empty unless the value's type is what is wrong."""
    if error.validator == "type":
        wanted: Any = error.validator_value
        return wanted if isinstance(wanted, list) else [wanted]
    inner_errors = error.context or ()
    if any(inner.relative_path for inner in inner_errors):
        return []
    return [name for inner in inner_errors for name in _wanted_types(inner)]


def _other_reading(error: ValidationError) -> Iterator[object]:
    """A text has one reading as JSON, and a whole number or a truth value has one as text."""
    value: object = error.instance
    if not error.absolute_path:
        return
    if isinstance(value, int):
        reading = json.dumps(value)
    elif isinstance(value, str):
        try:
            reading = read_whole(value)
        except UnreadableError:
            return
    else:
        return
    if isinstance(value, str) and isinstance(reading, str):
        return
    known = [name for name in _wanted_types(error) if name in _TYPES]
    if any(Draft202012Validator.TYPE_CHECKER.is_type(reading, name) for name in known):
        yield reading


def _put(arguments: Any, path: Iterable[str | int], value: object) -> None:
    *parents, last = path
    for step in parents:
        arguments = arguments[step]
    arguments[last] = value


def _misfit(error: ValidationError) -> Misfit:
    place = ".".join(map(str, error.absolute_path))
    wanted = _wanted_types(error)
    detail = f"must be of type {' or '.join(map(str, wanted))}" if wanted else error.message
    missing = error.validator == "required"
    unusable = bool(wanted) or error.validator == "enum"
    description = f"{place}: {detail}" if place else detail
    return Misfit(description[:DETAIL_LIMIT], missing, grave=missing or (unusable and error.instance is not None))


_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
