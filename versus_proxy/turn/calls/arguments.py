"""Checks a call's arguments against its tool's schema, and mends the names and types that have one reading."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from versus_proxy.chat import Json
from versus_proxy.chat.repairs import MendKind
from versus_proxy.guard.tools.schemas import TYPES
from versus_proxy.turn.calls.lenient_json import UnreadableError, read_whole
from versus_proxy.turn.calls.misfits import Checked, Misfit
from versus_proxy.turn.calls.names import meant_argument
from versus_proxy.turn.calls.validation import schema_errors

# A converted array may hold items that need converting in their turn.
ROUNDS = 3
DETAIL_LIMIT = 200


def check_arguments(arguments: Json, schema: object) -> Checked:
    mends: list[MendKind] = []
    errors = _errors(arguments, schema)
    if meant := _meant_names(arguments, errors):
        arguments = {meant.get(name, name): value for name, value in arguments.items()}
        mends.append("argument_name")
        errors = _errors(arguments, schema)
    for _ in range(ROUNDS):
        changes = [(error.absolute_path, value) for error in errors for value in _other_reading(error)]
        if not changes:
            break
        arguments = copy.deepcopy(arguments)
        # Deepest first, so that no change removes the place of a later one.
        for path, value in sorted(changes, key=lambda change: -len(change[0])):
            _put(arguments, path, value)
        mends.append("argument_type")
        errors = _errors(arguments, schema)
    misfits = [_misfit(error) for error in errors if not _only_wants_a_string(error)]
    return Checked(arguments, list(dict.fromkeys(mends)), misfits)


def _only_wants_a_string(error: ValidationError) -> bool:
    """The `ollama` package declares each argument that has no type hint as a string, whatever the function takes."""
    return _is_of_wrong_type(error) and "string" in _wanted_types(error)


def _meant_names(arguments: Json, errors: list[ValidationError]) -> dict[str, str]:
    """Only where the call fails as it is: for want of an argument, or for one too many."""
    lacking: dict[str, None] = {}
    known: Json = {}
    for error in errors:
        schema: Any = error.schema
        if not error.absolute_path and error.validator in ("required", "additionalProperties"):
            known = schema.get("properties", {})
            wanted = schema["required"] if error.validator == "required" else known
            lacking |= dict.fromkeys(name for name in wanted if isinstance(name, str) and name not in arguments)
    meant = {name: other for name in arguments if name not in known and (other := meant_argument(name, lacking))}
    return meant if len(set(meant.values())) == len(meant) else {}


def _errors(arguments: Json, schema: object) -> list[ValidationError]:
    return [cause for error in schema_errors(arguments, schema) for cause in _causes(error)]


def _causes(error: ValidationError) -> list[ValidationError]:
    """For a union of which one branch alone has the value's type, that branch's errors."""
    possible = _possible_branches(error)
    if len(possible) != 1:
        return [error]
    return [cause for inner in possible[0] for cause in _causes(inner)]


def _possible_branches(error: ValidationError) -> list[list[ValidationError]]:
    """The errors of each branch of a union that takes a value of this type."""
    branches: dict[object, list[ValidationError]] = {}
    for inner in error.context or ():
        branch = inner.relative_schema_path[0] if inner.relative_schema_path else None
        branches.setdefault(branch, []).append(inner)
    return [errors for errors in branches.values() if not any(map(_rules_out_branch, errors))]


def _rules_out_branch(error: ValidationError) -> bool:
    return not error.relative_path and _is_of_wrong_type(error)


def _is_of_wrong_type(error: ValidationError) -> bool:
    if error.context:
        return not _possible_branches(error)
    return error.validator == "type"


def _wanted_types(error: ValidationError) -> list[str]:
    """The types that the schema, or a branch of it, asks for in place of the value's."""
    if error.validator == "type":
        wanted: Any = error.validator_value
        return wanted if isinstance(wanted, list) else [wanted]
    inner_errors = error.context or ()
    if any(inner.relative_path for inner in inner_errors):
        return []
    return [name for inner in inner_errors for name in _wanted_types(inner)]


def _other_reading(error: ValidationError) -> Iterator[object]:
    """A text has one reading as JSON."""
    if not error.absolute_path or not isinstance(error.instance, str):
        return
    try:
        reading = read_whole(error.instance)
    except UnreadableError:
        return
    if isinstance(reading, str):
        return
    known = [name for name in _wanted_types(error) if name in TYPES]
    if any(Draft202012Validator.TYPE_CHECKER.is_type(reading, name) for name in known):
        yield reading


def _put(arguments: Any, path: Iterable[str | int], value: object) -> None:
    *parents, last = path
    for step in parents:
        arguments = arguments[step]
    arguments[last] = value


def _misfit(error: ValidationError) -> Misfit:
    place = ".".join(map(str, error.absolute_path))
    wanted = _wanted_types(error) if _is_of_wrong_type(error) else []
    detail = f"must be of type {' or '.join(map(str, wanted))}" if wanted else error.message
    missing = error.validator == "required"
    unusable = bool(wanted) or error.validator == "enum"
    description = f"{place}: {detail}" if place else detail
    return Misfit(description[:DETAIL_LIMIT], missing, grave=missing or (unusable and error.instance is not None))
