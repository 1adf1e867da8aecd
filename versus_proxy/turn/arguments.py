"""Checks a call's arguments against its tool's schema, and mends the names and types that have one reading.

The schema is the client's, so it must not make us fetch a URL, backtrack in a pattern or work for long.
"""

import copy
import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import re2
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from versus_proxy.chat import Json, Tool
from versus_proxy.chat.repairs import MendKind
from versus_proxy.guard.schemas import TYPES
from versus_proxy.settings.values import is_found
from versus_proxy.turn.lenient_json import UnreadableError, read_whole
from versus_proxy.turn.names import meant_argument

# A converted array may hold items that need converting in their turn.
ROUNDS = 3
DETAIL_LIMIT = 200

# The CPU time that one check may take.
SECONDS = 0.05
# These keywords run Python's own patterns, or take quadratic time.
_SKIPPED = ("patternProperties", "unevaluatedProperties", "unevaluatedItems", "uniqueItems")
_STOCK = Draft202012Validator.VALIDATORS

_Keyword = Callable[[Any, Any, Any, Any], Iterator[ValidationError] | None]
_deadline: ContextVar[float] = ContextVar("deadline")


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
    mends: list[MendKind]
    misfits: list[Misfit]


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
    if lifted := _with_arguments_lifted(arguments, errors):
        arguments, errors = lifted, _errors(lifted, schema)
        mends.append("argument_name")
    misfits = [_misfit(error) for error in errors if not _only_wants_a_string(error)]
    return Checked(arguments, list(dict.fromkeys(mends)), misfits)


def _only_wants_a_string(error: ValidationError) -> bool:
    """True if the error only demands a string. The `ollama` package declares untyped arguments so."""
    return _is_of_wrong_type(error) and "string" in _wanted_types(error)


def _meant_names(arguments: Json, errors: list[ValidationError]) -> dict[str, str]:
    """Map misspelt argument names to the right ones, but only if the call lacks one or has one too many."""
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
    """Replace a union's error with the errors of its one branch that has the value's type, if there is one."""
    possible = _possible_branches(error)
    if len(possible) != 1:
        return [error]
    return [cause for inner in possible[0] for cause in _causes(inner)]


def _possible_branches(error: ValidationError) -> list[list[ValidationError]]:
    """List the errors of each branch of a union that takes a value of this type."""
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
    """List the types that the schema, or a branch of it, asks for in place of the value's."""
    if error.validator == "type":
        wanted: Any = error.validator_value
        return wanted if isinstance(wanted, list) else [wanted]
    inner_errors = error.context or ()
    if any(inner.relative_path for inner in inner_errors):
        return []
    return [name for inner in inner_errors for name in _wanted_types(inner)]


def _other_reading(error: ValidationError) -> Iterator[object]:
    """Yield a value in the form that the schema wants: a string read as JSON, or one object as a list of one."""
    reading: object = error.instance
    if not error.absolute_path:
        return
    if isinstance(reading, str):
        try:
            reading = read_whole(reading)
        except UnreadableError:
            return
    elif not isinstance(reading, dict):
        return
    known = [name for name in _wanted_types(error) if name in TYPES]
    if isinstance(reading, str):
        choices: Any = error.validator_value
        if error.validator == "enum" and reading in choices:
            yield reading
    elif any(Draft202012Validator.TYPE_CHECKER.is_type(reading, name) for name in known):
        yield reading
    elif isinstance(reading, dict) and _is_an_item(reading, error):
        yield [reading]


def _is_an_item(value: Json, error: ValidationError) -> bool:
    """True if an array is wanted, and `value` has a key that its items declare. A map or a wrapper has none."""
    schemas: list[Any] = [one.schema for one in (error, *(error.context or ())) if _wanted_types(one).count("array")]
    return any(value.keys() & _properties_of_items(schema) for schema in schemas)


def _properties_of_items(schema: object) -> Json:
    match schema:
        case {"items": {"properties": dict(properties)}}:
            return properties
    return {}


def _with_arguments_lifted(arguments: Json, errors: list[ValidationError]) -> Json | None:
    """Move a missing argument out of the items of a list, if they all have the same one, and it isn't theirs."""
    schema: Any = next((one.schema for one in errors if one.validator == "required" and not one.absolute_path), None)
    if not schema:
        return None
    missing = [name for name in schema["required"] if isinstance(name, str) and name not in arguments]
    for key, items in arguments.items():
        own = _properties_of_items(schema.get("properties", {}).get(key))
        if not (own and items and isinstance(items, list) and all(isinstance(item, dict) for item in items)):
            continue
        lifted = {name: items[0][name] for name in missing if name in items[0] and name not in own}
        if lifted and all(item.get(name) == value for item in items for name, value in lifted.items()):
            rest = [{name: value for name, value in item.items() if name not in lifted} for item in items]
            return lifted | arguments | {key: rest}
    return None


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


def schema_errors(value: object, schema: object) -> list[ValidationError]:
    """Validate a value. A schema that is broken or too costly finds no errors, so the client judges the call."""
    _deadline.set(time.thread_time() + SECONDS)
    try:
        # An empty registry has no way to retrieve a remote reference.
        return list(_Validator(_without_draft(schema), registry=Registry()).iter_errors(value))
    except Exception:  # A malformed schema can raise nearly anything inside the library.
        return []


def _without_draft(schema: Any) -> Any:
    """Drop `$schema`, which would select the library's stock validator in place of ours."""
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
    """Check `required`, but not for an argument that has a default or may be null."""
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
    """Check `enum`, also where it stands beside an array's type or has all its choices as strings."""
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


def invented_arguments(arguments: Json, tool: Tool) -> list[Misfit]:
    """Find names that a model guessed for an abridged tool. Most schemas would let any name pass."""
    schema = tool["function"].get("parameters") or {}
    known = schema.get("properties")
    if not known or schema.get("additionalProperties"):
        return []
    unknown = [key for key in arguments if key not in known]
    return [Misfit(f"there is no argument {key[:DETAIL_LIMIT]!r}", missing=False, grave=False) for key in unknown]
