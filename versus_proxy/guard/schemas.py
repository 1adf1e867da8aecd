"""Tool schemas that Ollama's Go types can't hold, rewritten so that they can and still mean the same.

Those types fix the shape of `type`, `description`, `enum`, `anyOf`, `properties` and `required`, at any depth
that `properties` and `anyOf` lead to. Anything goes under other keys.
"""

import json
import threading
from typing import Any

from cachetools import FIFOCache

from versus_proxy.chat import Json, ProxyError, Tool, to_json, tool_name
from versus_proxy.history.keys import tools_key

_DROPPED = (b'"$ref"', b'"allOf"', b'"oneOf"', b'"const"')
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}

# Definitions that refer to each other can multiply without end, so copies may add this much and no more.
GROWTH = 4
LEAST_GROWTH_BYTES = 8192
DEEPEST_COPY = 24

TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_TEXT = (str, type(None))
# Go matches keys in any case.
_KEYS = {key.casefold(): key for key in ("type", "description", "enum", "anyOf", "properties", "required")}


KEPT_LISTS = 64
# The keys of lists of tools that need no repair. An agent sends the same list with every turn.
_sound: FIFOCache[int, None] = FIFOCache(KEPT_LISTS)
_writing = threading.Lock()


def spelled_out(parameters: Json) -> Json:
    """Spell out the keywords that Ollama would drop. Return `parameters` itself if it has none."""
    text = to_json(parameters)
    if not any(keyword in text for keyword in _DROPPED) and "anyOf" not in parameters:
        return parameters
    speller = _Speller(parameters, max(LEAST_GROWTH_BYTES, GROWTH * len(text)))
    schema: Json = speller.schema(parameters, inside=(), depth=0)
    body = {key: value for key, value in schema.items() if key not in ("$defs", "definitions")}
    if b'"$ref"' not in to_json(body):
        schema = body
    return _with_properties_of_choices(schema)


class _Speller:
    """Rewrites the parts of one schema. What it doesn't understand stays as it is."""

    def __init__(self, root: Json, spare_bytes: int) -> None:
        self._root = root
        self._spare_bytes = spare_bytes
        self._sizes: dict[str, int] = {}

    def schema(self, given: Any, inside: tuple[str, ...], depth: int) -> Any:
        """Rewrite one schema. `inside` holds the references that are being copied around this place."""
        if isinstance(given, list):
            return [self.schema(one, inside, depth + 1) for one in given]
        if not isinstance(given, dict):
            return given
        schema = dict(given)
        if isinstance(schema.get("properties"), dict):
            properties = schema["properties"].items()
            schema["properties"] = {name: self.schema(one, inside, depth + 1) for name, one in properties}
        for key in ("items", "anyOf", "oneOf", "allOf"):
            if key in schema:
                schema[key] = self.schema(schema[key], inside, depth + 1)

        if "oneOf" in schema and "anyOf" not in schema:
            schema["anyOf"] = schema.pop("oneOf")
        if "const" in schema:
            value = schema.pop("const")
            schema = {"type": _TYPE_NAMES.get(type(value), "null")} | schema | {"enum": [value]}
        if _is_list_of_schemas(schema.get("allOf")):
            for part in schema.pop("allOf"):
                schema = _merged(schema, part)
        return self._without_reference(schema, inside, depth)

    def _without_reference(self, schema: Json, inside: tuple[str, ...], depth: int) -> Json:
        reference = schema.get("$ref")
        target = self._target(reference) if isinstance(reference, str) else None
        if not isinstance(reference, str) or target is None:
            return schema
        if reference not in self._sizes:
            self._sizes[reference] = len(to_json(target))
        if reference in inside or depth > DEEPEST_COPY or self._sizes[reference] > self._spare_bytes:
            # The model still learns what kind of value it is.
            return {"type": target["type"]} | schema if isinstance(target.get("type"), str) else schema
        self._spare_bytes -= self._sizes[reference]
        del schema["$ref"]
        return _merged(schema, self.schema(target, (*inside, reference), depth + 1))

    def _target(self, reference: str) -> Json | None:
        """Follow a reference, but only into the same schema."""
        from referencing import Registry, Resource

        try:
            found = Registry().resolver_with_root(Resource.opaque(self._root)).lookup(reference).contents
        # A pointer that leads into a text or a number fails with whatever indexing that raises.
        except Exception:
            return None
        return found if isinstance(found, dict) else None


def _is_list_of_schemas(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(one, dict) for one in value)


def _merged(own: Json, other: Json) -> Json:
    """Make a schema for values that fit both. Where both have a keyword, that of `own` is kept."""
    both = other | own
    ours = own.get("properties")
    theirs = other.get("properties")
    if isinstance(ours, dict) and isinstance(theirs, dict):
        both["properties"] = ours | theirs
        for name in ours.keys() & theirs.keys():
            if isinstance(ours[name], dict) and isinstance(theirs[name], dict):
                both["properties"][name] = _merged(ours[name], theirs[name])
    if isinstance(own.get("required"), list) and isinstance(other.get("required"), list):
        both["required"] = list(dict.fromkeys(map(str, own["required"] + other["required"])))
    return both


def _with_properties_of_choices(parameters: Json) -> Json:
    """List every choice's arguments at the top, where Ollama drops `anyOf`."""
    if not _is_list_of_schemas(parameters.get("anyOf")) or not isinstance(parameters.get("properties", {}), dict):
        return parameters
    forms: dict[str, dict[bytes, object]] = {}
    for choice in parameters["anyOf"]:
        if isinstance(choice.get("properties"), dict):
            for name, form in choice["properties"].items():
                forms.setdefault(name, {})[to_json(form)] = form
    properties = dict(parameters.get("properties", {}))
    for name, distinct in forms.items():
        first, *others = distinct.values()
        properties.setdefault(name, {"anyOf": [first, *others]} if others else first)
    return {"type": "object"} | parameters | {"properties": properties}


class _BeyondRepairError(Exception):
    pass


def all_repaired(tools: list[Tool], *, spells_out: bool = True) -> list[Tool]:
    """Without `spells_out`, only what is malformed is changed, for a server that reads every keyword."""
    key = hash((tools_key(tools), spells_out))
    if key in _sound:
        return tools
    result = [repaired(tool, spells_out=spells_out) for tool in tools]
    if result == tools:
        with _writing:
            _sound[key] = None
    return result


def repaired(tool: Tool, *, spells_out: bool = True) -> Tool:
    """Rewrite a tool so that Ollama can take it. A tool that needs nothing comes back equal."""
    function = tool["function"].copy()
    if not isinstance(function.get("description", ""), str):
        function["description"] = _as_text(function["description"])
    try:
        if "parameters" in function:
            function["parameters"] = _parameters(function["parameters"], spells_out)
    except _BeyondRepairError as error:
        raise ProxyError(
            f"the tool {tool_name(tool)!r} has a schema that Ollama can't take: {error}. "
            "Fix the tool, or hide it with deny_tools.",
            code="invalid_tool_schema",
        ) from None
    return {**tool, "function": function}


def _parameters(given: object, spells_out: bool) -> Json:
    if given is True or given == []:
        return {"type": "object", "properties": {}}
    if not isinstance(given, dict):
        raise _BeyondRepairError("parameters is not an object")
    schema = _schema(spelled_out(given) if spells_out else given, "parameters")
    if isinstance(schema.get("type"), list):
        # Ollama holds one type here, and a call's arguments are always an object.
        if "object" not in schema["type"]:
            raise _BeyondRepairError("parameters.type leaves out object")
        schema["type"] = "object"
    return schema


def _schema(given: object, where: str) -> Json:
    if not isinstance(given, dict):
        return _from_shorthand(given, where)
    schema: Json = {_KEYS.get(key.casefold()) or key: value for key, value in given.items()}
    inner = schema.get("type")
    if isinstance(inner, dict) and "type" in inner:
        return _schema(inner | {key: value for key, value in schema.items() if key != "type"}, where)
    if not isinstance(schema.get("description"), _TEXT):
        schema["description"] = _as_text(schema["description"])
    if not isinstance(schema.get("type"), _TEXT):
        _repair_type(schema, where)
    values = schema.get("enum")
    if isinstance(values, dict):
        move_to_description(schema, "enum")
    elif values is not None and not isinstance(values, list):
        schema["enum"] = [values]
    if schema.get("anyOf") is not None:
        choices = schema["anyOf"] if isinstance(schema["anyOf"], list) else [schema["anyOf"]]
        schema["anyOf"] = [_schema(choice, f"{where}.anyOf") for choice in choices if choice is not False]
    if schema.get("required") is not None:
        _repair_required(schema)
    if schema.get("properties") is not None:
        _repair_properties(schema, f"{where}.properties")
    return schema


def _from_shorthand(given: object, where: str) -> Json:
    if given is True or given is None or given == []:
        return {}
    if given is False:
        return {"not": {}, "description": "Not allowed."}
    if given in TYPES or (isinstance(given, list) and all(name in TYPES for name in given)):
        return {"type": given}
    raise _BeyondRepairError(f"{where} is not a schema")


def _repair_type(schema: Json, where: str) -> None:
    if not isinstance(schema["type"], list):
        raise _BeyondRepairError(f"{where}.type is not a type")
    schema["type"] = ["null" if name is None else name for name in schema["type"]]
    if not all(isinstance(name, str) for name in schema["type"]):
        # Draft 3 wrote a union of schemas here.
        if "anyOf" in schema:
            raise _BeyondRepairError(f"{where} has a union in both type and anyOf")
        schema["anyOf"] = schema.pop("type")


def _repair_required(schema: Json) -> None:
    required = schema["required"]
    properties = schema.get("properties")
    if isinstance(required, dict):
        if all(isinstance(flag, bool) for flag in required.values()):
            required = [name for name, flag in required.items() if flag]
        elif all(map(str.isdigit, required)):
            required = list(required.values())
        elif isinstance(properties, dict) and required.keys() <= properties.keys():
            required = list(required)
    if isinstance(required, bool):
        # Draft 3 again. The parent has taken it into its own list.
        del schema["required"]
    elif isinstance(required, str):
        schema["required"] = [required]
    elif isinstance(required, list) and all(isinstance(name, str | int) for name in required):
        schema["required"] = list(map(str, required))
    else:
        move_to_description(schema, "required")


def _repair_properties(schema: Json, where: str) -> None:
    given = schema["properties"]
    if isinstance(given, list) and all(isinstance(one, dict) and isinstance(one.get("name"), str) for one in given):
        given = {one["name"]: {key: value for key, value in one.items() if key != "name"} for one in given}
    if not isinstance(given, dict):
        raise _BeyondRepairError(f"{where} is not an object")
    schema["properties"] = {name: _schema(one, f"{where}.{name}") for name, one in given.items()}
    flagged = [name for name, one in given.items() if isinstance(one, dict) and one.get("required") is True]
    if flagged:
        schema["required"] = list(dict.fromkeys([*(schema.get("required") or ()), *flagged]))


def move_to_description(schema: Json, key: str) -> None:
    """Put a keyword that the server can't take into the description, where the model may still make sense of it."""
    schema["description"] = f"{schema.get('description') or ''} ({key}: {_as_text(schema.pop(key))})".lstrip()


def _as_text(value: object) -> str:
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        return "\n".join(value)
    return json.dumps(value, ensure_ascii=False)
