"""`$ref`, `allOf`, `oneOf` and `const`, spelled out in the few keywords that Ollama keeps.

Ollama drops these four, so a property that consists of one reaches the model as `{}`.
"""

from typing import Any

from versus_proxy.chat import Json, to_json

_DROPPED = (b'"$ref"', b'"allOf"', b'"oneOf"', b'"const"')
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}

# Definitions that refer to each other can multiply without end, so copies may add this much and no more.
GROWTH = 4
LEAST_GROWTH_BYTES = 8192
DEEPEST_COPY = 24


def spelled_out(parameters: Json) -> Json:
    """The same schema, or `parameters` itself if Ollama drops nothing of it."""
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
        """`inside` holds the references that are being copied around this place."""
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
        """Only references into the same schema are followed."""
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
    """A schema for values that fit both. Where both say the same kind of thing, `own` is kept."""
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
    """At the top Ollama drops `anyOf` too, so the arguments of every choice are listed there."""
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
