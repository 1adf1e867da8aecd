"""Names and arguments are mended only where they have one reading, and no schema can do harm."""

import random

import pytest

from versus_proxy.turn.arguments import Checked, check_arguments
from versus_proxy.turn.names import meant_tool

OFFERED = ["read_file", "mcp__github__get_issue", "mcp_git_git_log", "web.open", "a.close", "b.close"]
INTEGER = {"type": "integer"}
TEXT = {"type": "string"}
NULL = {"type": "null"}


def check(value, schema):
    return check_arguments({"x": value}, {"type": "object", "required": ["x"], "properties": {"x": schema}})


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((name, "read_file") for name in ("readFile", "Read-File", "functions.read_file", "read_file<|channel|>x")),
        ("get_issue", "mcp__github__get_issue"),
        ("git_log", "mcp_git_git_log"),
        ("open", "web.open"),
        *((name, None) for name in ("close", "read", "file", "read_files", "mcp__other__read_file", "", ".")),
    ],
)
def test_a_name_is_mended_only_where_one_tool_is_meant(written, meant):
    assert meant_tool(written, OFFERED) == meant


@pytest.mark.parametrize(
    ("value", "schema", "right"),
    [
        ("5", INTEGER, 5),
        ("1.5", {"type": "number"}, 1.5),
        ("True", {"type": "boolean"}, True),
        ("['1', '2']", {"type": "array", "items": INTEGER}, [1, 2]),
        ("5", {"anyOf": [INTEGER, NULL]}, 5),
        ("null", {"type": ["integer", "null"]}, None),
        ({"n": "5"}, {"anyOf": [{"type": "object", "properties": {"n": INTEGER}}, NULL]}, {"n": 5}),
    ],
)
def test_a_value_with_one_reading_is_converted(value, schema, right):
    checked = check(value, schema)
    assert (checked.arguments, checked.mends, checked.misfits) == ({"x": right}, ["argument_type"], [])
    assert type(checked.arguments["x"]) is type(right)


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        *((text, INTEGER) for text in ("five", "1.5", "007", "true", "", "null")),
        *((text, {"type": "array"}) for text in ("a, b", "a", '["a", "b')),
        (1, {"type": "boolean"}),
        ("c", {"enum": ["a", "b"]}),
        (["a", "c"], {"type": "array", "enum": ["a", "b"]}),
        (2, INTEGER | {"enum": ["1"]}),
    ],
)
def test_any_other_value_is_left_and_reported(value, schema):
    checked = check(value, schema)
    assert (checked.arguments, checked.mends) == ({"x": value}, [])
    assert [(misfit.grave, misfit.description[:2]) for misfit in checked.misfits] == [(True, "x:")]


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        *((value, TEXT) for value in (2, 1.1, True, {"a": 1}, [1])),
        (["a", "b"], {"type": "array", "enum": ["a", "b"]}),
        (1, INTEGER | {"enum": ["1"]}),
    ],
)
def test_what_a_loose_schema_plainly_means_to_allow_passes_unchanged(value, schema):
    assert check(value, schema) == Checked({"x": value}, [], [])


@pytest.mark.parametrize(
    ("schema", "is_missing"),
    [
        (INTEGER | {"default": 10}, False),
        ({"type": ["integer", "null"]}, False),
        ({"anyOf": [INTEGER, NULL]}, False),
        (INTEGER | {"description": "The default is 10, or null."}, True),
    ],
)
def test_a_required_argument_with_a_default_or_a_null_may_be_left_out(schema, is_missing):
    assert bool(check_arguments({}, {"required": ["x"], "properties": {"x": schema}}).misfits) == is_missing


@pytest.mark.parametrize(
    ("written", "required", "meant"),
    [
        (["filePath"], ["path"], ["path"]),
        (["path", "oldString", "new_str"], ["file_path", "old_string", "new_string"], None),
        (["cmd"], ["command"], ["command"]),
        (["start-line"], ["startLine"], ["startLine"]),
        (["file", "filePath"], ["path"], ["file", "filePath"]),
        (["path"], ["file", "target_file"], ["path"]),
        (["path", "filePath"], ["path"], ["path", "filePath"]),
        (["code"], ["new_string"], ["code"]),
        (["filePath"], [], ["filePath"]),
    ],
)
def test_an_arguments_name_is_mended_only_where_one_that_is_lacking_is_meant(written, required, meant):
    schema = {"required": required, "properties": dict.fromkeys(required or ["path"], TEXT)}
    assert list(check_arguments(dict.fromkeys(written, "a"), schema).arguments) == (meant or required)


def test_a_value_that_fits_is_never_converted():
    assert check("5", {"type": ["string", "integer"]}).arguments == {"x": "5"}


@pytest.mark.parametrize(
    ("value", "schema"), [(None, INTEGER), (0, {"minimum": 1}), ("a" * 5000 + "!", {"pattern": "^(a+)+$"})]
)
def test_what_a_tool_may_put_up_with_is_not_grave(value, schema):
    assert [misfit.grave for misfit in check(value, schema).misfits] == [False]


def test_a_union_with_branches_of_the_values_type_finds_no_fault_with_the_type():
    shapes = [{"type": "object", "maxProperties": 0}, {"type": "object", "minProperties": 2}, NULL]
    (misfit,) = check({"a": 1}, {"anyOf": shapes}).misfits
    assert not misfit.grave and "must be of type" not in misfit.description


def test_a_remote_reference_is_not_fetched_and_the_rest_is_still_checked(monkeypatch):
    opened = []
    monkeypatch.setattr("urllib.request.urlopen", opened.append)
    schema = {"properties": {"x": {"$ref": "http://127.0.0.1:9/schema"}}, "required": ["y"]}
    assert [misfit.missing for misfit in check_arguments({"x": 1}, schema).misfits] == [True]
    assert opened == []


def test_a_schema_that_would_take_for_ever_leaves_the_call_to_the_client():
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(50)} | {"50": {}}
    draft = {"$schema": "http://json-schema.org/draft-07/schema#"}
    schemas = [
        {"$defs": doubling, "$ref": "#/$defs/0"},
        {"$ref": "#"},
        {"properties": {"x": draft | {"patternProperties": {"^(a+)+$": False}, "additionalProperties": False}}},
    ]
    for schema in schemas:
        assert check_arguments({"x": {"a" * 99 + "!": 1}}, schema).misfits == []


def test_scrambled_schemas_raise_nothing_and_leave_the_given_arguments_alone():
    chance = random.Random(0)
    keys = ["type", "properties", "x", "items", "anyOf", "oneOf", "allOf", "required", "enum", "$ref", "pattern", "not"]
    leaves = ["string", "integer", "array", "object", "x", "#", "(", 1, True, None, ["x"], ["integer", "null"]]

    def schema(depth):
        if not depth or chance.random() < 0.3:
            return chance.choice(leaves)
        if chance.random() < 0.25:
            return [schema(depth - 1), schema(depth - 1)]
        return {key: schema(depth - 1) for key in chance.sample(keys, 2)}

    for _ in range(2000):
        value = chance.choice(["5", 5, '["5"]', {"x": "5"}, ["5"], None])
        arguments = {"x": value}
        check_arguments(arguments, {"properties": {"x": schema(4)}})
        assert arguments == {"x": value}
