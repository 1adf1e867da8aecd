"""The schema keywords that Ollama drops."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.conversations import say
from tests.fixtures import post, rendered
from versus_proxy.chat import to_json
from versus_proxy.guard.schemas import spelled_out

TEXT = {"type": "string"}
PLACE = {"type": "object", "required": ["city"], "properties": {"city": TEXT}}


def holding(schema, **more):
    return {"type": "object", "properties": {"x": schema}, **more}


@pytest.mark.parametrize(
    ("schema", "wanted"),
    [
        (holding({"const": "on"}), holding({"type": "string", "enum": ["on"]})),
        (holding({"oneOf": [TEXT, {"const": 1}]}), holding({"anyOf": [TEXT, {"type": "integer", "enum": [1]}]})),
        (
            holding({"$ref": "#/$defs/P", "description": "Where"}, **{"$defs": {"P": PLACE}}),
            holding(PLACE | {"description": "Where"}),
        ),
        (
            holding({"type": "array", "items": {"$ref": "#/definitions/a~1b"}}, definitions={"a/b": PLACE}),
            holding({"type": "array", "items": PLACE}),
        ),
        (
            holding({"allOf": [PLACE, {"required": ["zip"], "properties": {"zip": TEXT}}]}),
            holding({"type": "object", "required": ["city", "zip"], "properties": {"city": TEXT, "zip": TEXT}}),
        ),
        ({"$ref": "#/$defs/P", "$defs": {"P": PLACE}}, PLACE),
        (holding({"$ref": "https://schemas.example/p"}), holding({"$ref": "https://schemas.example/p"})),
        ({"properties": {"const": TEXT, "oneOf": TEXT}}, {"properties": {"const": TEXT, "oneOf": TEXT}}),
    ],
)
def test_each_is_spelled_out(schema, wanted):
    assert spelled_out(schema) == wanted


def test_the_arguments_of_a_choice_at_the_top_are_listed():
    schema = spelled_out({"oneOf": [holding({"const": "a"}), holding({"const": "b"}), PLACE]})
    choices = [{"type": "string", "enum": [letter]} for letter in "ab"]
    assert schema["properties"] == {"x": {"anyOf": choices}, "city": TEXT}


def test_a_definition_that_holds_itself_is_copied_once():
    node = holding({"$ref": "#/$defs/node"})
    schema = spelled_out(node | {"$defs": {"node": node}})
    assert schema["properties"]["x"] == holding({"type": "object", "$ref": "#/$defs/node"}) and "$defs" in schema


def test_definitions_that_multiply_stay_small():
    levels = {str(n): {"properties": {key: {"$ref": f"#/$defs/{n + 1}"} for key in "abcdefgh"}} for n in range(40)}
    schema = {"$ref": "#/$defs/0", "$defs": levels}
    assert len(to_json(spelled_out(schema))) < 6 * len(to_json(schema))


KEYS = st.sampled_from(["$ref", "$defs", "allOf", "oneOf", "anyOf", "const", "properties", "required", "items", "type"])
LEAVES = st.sampled_from(["#", "#/$defs", "#/allOf/0", "#/properties/type", "object", None, True, 1])
JUNK = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4))


@given(st.dictionaries(KEYS, JUNK))
def test_any_shape_gives_a_schema_and_leaves_the_original(schema):
    before = to_json(schema)
    assert isinstance(spelled_out(schema), dict) and to_json(schema) == before


@pytest.mark.both_servers
async def test_they_are_lost_alone_and_reach_the_model_through_the_proxy(ollama, live_proxy):
    properties = {
        "a": {"$ref": "#/definitions/P"},
        "b": {"const": "constant"},
        "c": {"oneOf": [{"enum": ["either"]}]},
        "d": {"allOf": [{"description": "merged"}]},
    }
    parameters = {"type": "object", "properties": properties, "definitions": {"P": PLACE}}
    body = say("talker", tools=[{"type": "function", "function": {"name": "odd", "parameters": parameters}}])
    alone = rendered(await post(f"{ollama.url}/api/chat", body | {"_debug_render_only": True}))
    ours = await (await live_proxy()).prompt(body)
    assert [(word in alone, word in ours) for word in ("city", "constant", "either", "merged")] == [(False, True)] * 4
