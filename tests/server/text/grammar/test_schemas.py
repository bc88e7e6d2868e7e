"""What each keyword of JSON Schema lets through, keeps out and refuses."""

import json
from typing import Annotated, Literal

import pydantic
import pytest

from support.schema_judge import check_walks, of
from support.schemas import PERSON, QUESTIONS, listing, record

INTEGER = {"type": "integer"}
STRING = {"type": "string"}


def schema_of(kind, **limits):
    return pydantic.TypeAdapter(Annotated[kind, pydantic.Field(**limits)]).json_schema()


class Dot(pydantic.BaseModel):
    kind: Literal["dot"] = "dot"


class Group(pydantic.BaseModel):
    kind: Literal["group"] = "group"
    parts: list["Shape"] = pydantic.Field(max_length=2)


Shape = Annotated[Dot | Group, pydantic.Field(discriminator="kind")]

# Each with values that must get through.
EXAMPLES = [
    ({}, [1.5, {"a": [None, "x\n"]}]),
    ({"type": "object"}, [{}, {"a": 1, "b": {}}]),
    ({"type": "array"}, [[], [1, "a"]]),
    (PERSON, [{"name": "Åda", "age": 0}, {"name": "", "age": 120, "email": None}]),
    ({"minLength": 2, "maxLength": 3}, ["ab", "é日😀", '\n"\\']),
    ({"minLength": 1}, ["a\nb"]),
    ({"minLength": 290, "maxLength": 300}, ["é" * 290]),
    ({"maxLength": 300}, ["é" * 300, "a\n"]),
    ({"propertyNames": {"maxLength": 1}}, [{"a": 1}]),
    ({"pattern": "^[a-z]+$", "maxLength": 200}, ["a" * 200]),
    ({"pattern": "^$|^[a-z]+$"}, ["", "ab"]),
    ({"pattern": "@"}, ["a@b"]),
    ({"anyOf": [{"not": {}}, INTEGER]}, [1]),
    ({"properties": {"a" * 4000: INTEGER}, "additionalProperties": True}, [{}]),
    (pydantic.TypeAdapter(Shape).json_schema(), [{"kind": "group", "parts": [{"kind": "dot"}]}]),
    ({"type": "integer", "minimum": 0.5, "exclusiveMaximum": 3}, [1, 2]),
    ({"type": "number", "exclusiveMinimum": 0, "maximum": 1e308}, [0.5, 1000]),
    ({"type": "number", "multipleOf": 5}, [0, 15]),
    ({"type": "string", "enum": ["a", "long", 1], "maxLength": 2}, ["a"]),
    ({"pattern": r"^[а-я]+\.\S$"}, ["да.!"]),
    ({"pattern": "^https?://"}, ["http://a"]),
    ({"required": ["a"], "additionalProperties": INTEGER}, [{"a": 1, "b": 2}]),
    ({"properties": {"a": False, "b": True}, "additionalProperties": True}, [{"b": 1}]),
    ({"patternProperties": {"^x[0-9]$": INTEGER}}, [{"x1": 1, "x2": 2}]),
    ({"propertyNames": {"enum": ["a", "b"]}, "additionalProperties": INTEGER}, [{"b": 1}]),
    (
        {"propertyNames": {"type": "string", "enum": ["a", "b"]}, "required": ["a"]}
        | {"additionalProperties": INTEGER, "properties": {"c": STRING}},
        [{"a": 1}, {"a": 1, "b": 2}],
    ),
    ({"allOf": [record(a=INTEGER), record(a={"maximum": 3}, b=STRING)]}, [{"a": 3, "b": ""}]),
    ({"$ref": "#/$defs/a~1b%20", "maximum": 3, "$defs": {"a/b ": INTEGER}}, [3]),
    (
        {
            "properties": {"a": INTEGER, "b": STRING},
            "anyOf": [{"required": ["a"]}, {"required": ["b"]}],
        },
        [{"a": 1}, {"b": ""}],
    ),
    (
        {
            "oneOf": [{"$ref": "#/definitions/a"}, {"$ref": "#/definitions/b"}],
            "definitions": {"a": record(a=INTEGER), "b": record(b=INTEGER)},
        },
        [{"a": 1}, {"b": 1}],
    ),
    *[(schema, []) for schema in QUESTIONS.values()],
    ({"format": "password", "maxLength": 3}, ["a b"]),
    # Keywords together.
    ({"pattern": "^[A-Z][a-z]+ [0-9]+$", "minLength": 5, "maxLength": 6}, ["Ab 12", "Abc 12"]),
    ({"pattern": "a", "maxLength": 2}, ["ba", "a"]),
    ({"pattern": "ab", "minLength": 3, "maxLength": 9}, ["abc"]),
    ({"allOf": [{"pattern": "[A-Z]+"}, {"pattern": r"\d"}], "maxLength": 8}, ["a1 B"]),
    ({"pattern": r"^\\{40}$", "maxLength": 50}, ["\\" * 40]),
    ({"format": "date", "pattern": "^2024-"}, ["2024-02-29"]),
    ({"format": "email", "maxLength": 12}, ["ab@cdefg.org"]),
    ({"format": "ipv4", "minLength": 15}, ["255.255.255.255"]),
    ({"format": "uri", "minLength": 30, "pattern": "^s3:"}, ["s3://bucket/a/long/way/to/a/key"]),
    ({"format": "date", "enum": ["2023-02-29", "2024-02-29", "soon", 1]}, ["2024-02-29", 1]),
    ({"pattern": "b", "enum": ["abc", "c"]}, ["abc"]),
    ({"multipleOf": 0.1, "enum": [0.3, 0.35, 2, 0]}, [0.3, 2, 0]),
    ({"enum": [[1], [1, 1], [""]], "items": INTEGER, "uniqueItems": True}, [[1]]),
    ({"enum": [{"a": 1}, {"a": ""}, {}], **record(a=INTEGER)}, [{"a": 1}]),
    # Numbers.
    (schema_of(float, multiple_of=0.5), [-1.5, 0, 2, 2.0, 1234.5]),
    (schema_of(float, multiple_of=0.01, gt=0, le=100), [0.01, 19.99, 100]),
    (schema_of(int, multiple_of=7, ge=1), [7, 7007]),
    (schema_of(int, multiple_of=86400, lt=10**9), [0, -86400, 8640000]),
    ({"type": "integer", "allOf": [{"multipleOf": 1.5}, {"multipleOf": 2}]}, [6, -12]),
    ({"minimum": 1e-9, "maximum": 1e-7}, []),
    ({"exclusiveMinimum": 99.9999999999999, "exclusiveMaximum": 100}, []),
    ({"type": "integer", "minimum": 2**63 - 2, "exclusiveMaximum": 2**63}, [2**63 - 1]),
    ({"enum": [3.141592653589793, 0.1, 1e-7, 2**64 - 1]}, [3.141592653589793, 0.1, 2**64 - 1]),
    # Patterns.
    ({"pattern": "^(cat|dog)$|^$"}, ["cat", "dog", ""]),
    ({"pattern": "^a|b$"}, ["ax", "xb"]),
    ({"pattern": r'^"\w+"\n$'}, ['"a"\n']),
    ({"pattern": r"^[^\W\d]\D\S[\s\S]$"}, ["aé日\n"]),
    ({"pattern": r"^.{1,500}$"}, ["é" * 500]),
    ({"pattern": r"^.{1,20}@.{1,40}$"}, ["a@b@c"]),
    ({"pattern": r"(?i)^[^é]x\b.?$"}, ["aX!", "ax"]),
    # Sets.
    (schema_of(set[Literal["a", "b", "c"]]), [[], ["c", "a"], ["b", "c", "a"]]),
    (schema_of(set[bool | None], min_length=2), [[None, True]]),
    (
        schema_of(set[Annotated[int, pydantic.Field(ge=1, le=49)]], min_length=6, max_length=6),
        [[1, 2, 3, 10, 20, 49]],
    ),
    (listing({"enum": list(range(30))}, 0, 99) | {"uniqueItems": True}, [[], list(range(30))]),
    (schema_of(set[str], max_length=1), [["a"]]),
    # Conditions.
    ({"type": "string", "not": {"enum": ["", "no"]}}, ["n", "not"]),
    ({"pattern": "^[a-z-]+$", "not": {"pattern": "^-"}}, ["a-"]),
    ({"type": "number", "minimum": -1, "maximum": 1, "not": {"const": 0}}, [1, -0.5]),
    ({"not": {"type": ["null", "object"]}}, [1, "", [None]]),
    (
        {"properties": {"kind": {"enum": ["a", "b"]}, "x": INTEGER}, "required": ["kind"]}
        | {"if": {"properties": {"kind": {"const": "a"}}}, "then": {"required": ["x"]}}
        | {"additionalProperties": False},
        [{"kind": "a", "x": 1}, {"kind": "b"}],
    ),
    (
        {"properties": {"a": INTEGER, "b": INTEGER}, "dependentRequired": {"a": ["b"]}},
        [{}, {"b": 1}, {"a": 1, "b": 1}],
    ),
    (
        {"properties": {"a": INTEGER, "b": INTEGER}}
        | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 1}],
    ),
    ({"allOf": [record(a=INTEGER)], "unevaluatedProperties": False}, [{"a": 1}]),
    # Keys.
    (
        record(x1={"maximum": 3}) | {"patternProperties": {"^x[0-9]$": INTEGER}},
        [{"x1": 3, "x2": 4}],
    ),
    (record(ab=INTEGER) | {"propertyNames": {"pattern": "^a"}}, [{"ab": 1, "ac": ""}]),
    ({"properties": dict.fromkeys("abc", INTEGER), "minProperties": 2}, [{"a": 1, "c": 1}]),
]


@pytest.mark.parametrize(("schema", "values"), EXAMPLES)
def test_examples(grammar, schema, values):
    answer = grammar(of(schema), [json.dumps(value, ensure_ascii=False) for value in values], 100)
    assert answer.get("accepted") == [True] * len(values), answer
    assert check_walks(answer, schema) > 50


def nested(depth):
    return listing(nested(depth - 1)) if depth else INTEGER


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        (record(a={"contains": STRING}), "in prefixItems, and set minItems, at #/properties/a"),
        (record(a={"not": {"items": STRING}}), "since items has no opposite"),
        (
            record(a=schema_of(set[str])),
            "list for set) and drop repeats afterwards, at #/properties/a",
        ),
        (record(a=record(b={"format": "uuid", "maxLength": 9})), "at #/properties/a/properties/b"),
        ({"format": "date", "pattern": "^../../....$"}, "leave one of them out"),
        (record(a=INTEGER, b=INTEGER) | {"maxProperties": 1}, "no value can fit"),
        ({"minProperties": 2}, "list them in properties"),
        ({"type": "text"}, "type must be among"),
        ({"required": "a"}, "required must be an array"),
        ([], "a schema must be an object"),
        ({"minimum": 2, "maximum": 1}, "no value can fit"),
        ({"$ref": "other.json"}, "must point into this schema"),
        ({"$ref": "#/$defs/absent"}, "finds nothing at #/$defs/absent"),
        ({"anyOf": [{"$ref": "#"}, INTEGER]}, "leads back to itself"),
        ({"$ref": "#", "type": "object"}, "nested more than 24 deep"),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "may overlap"),
        ({"pattern": "(a"}, "parenthesis"),
        ({"pattern": r"(a)\1"}, r"the escape \1 is not supported"),
        (record(a={"pattern": "(?=a)b"}), "an allOf of both patterns, at #/properties/a"),
        ({"pattern": "((a{99}){99}){99}"}, "with its repeats written out"),
        (
            {"pattern": "^(.{70})*$", "minLength": 40000},
            "pattern with minLength cannot be enforced",
        ),
        ({"multipleOf": 65537}, "list the values in an enum"),
        ({"multipleOf": 0}, "multipleOf must be a number above 0"),
        ({"minimum": 1e-19, "maximum": 1e-17}, "no number with 15 decimals"),
        ({"const": 25000000000000000001}, "must fit in 64 bits"),
        ({"const": "a" * 5000}, "at most 4096 bytes"),
        (record(a={"minLength": 20000}, b={"pattern": "a{20000}"}), "32768 states"),
        ({"oneOf": [{"enum": list(range(i, 20000, 2))} for i in (0, 1)]}, "too large once"),
        (nested(25), "nested more than 24 deep"),
        (listing(INTEGER, 5000, 6000), "minItems may be at most 4096"),
        ({"enum": list(range(4097))}, "more than 4096 values"),
        ({"anyOf": [INTEGER] * 4097}, "more than 4096 subschemas"),
        (record(**{f"p{i}": INTEGER for i in range(257)}), "at most 256 properties"),
    ],
)
def test_refusals_name_the_cause(grammar, schema, problem):
    error = grammar(of(schema)).get("error", "")
    assert error.startswith("structured_outputs.json: ") and problem in error
    assert ", at #" in error


def test_a_tool_with_a_lookahead_is_named_with_the_place(grammar):
    address = {"type": "string", "format": "email", "pattern": r"^(?!-)[a-z-]+@[a-z]+\.org$"}
    tools = [
        {"type": "function", "function": {"name": name, "parameters": parameters}}
        for name, parameters in [("clock", record()), ("send_mail", record(to=address))]
    ]
    error = grammar({"tools": tools, "tool_choice": "required"})["error"]
    assert error.startswith("tools[1].function.parameters")
    assert "lookahead" in error and "at #/properties/to, in the tool `send_mail`" in error


def test_what_openapi_adds(grammar):
    def accepted(schema, *values):
        return grammar(of(schema), map(json.dumps, values))["accepted"]

    assert accepted(STRING | {"nullable": True}, "a", None, 1) == [1, 1, 0]
    assert accepted(INTEGER | {"format": "int32"}, -(2**31), 2**31 - 1, 2**31) == [1, 1, 0]
    assert accepted(INTEGER | {"format": "uint64"}, -1, 2**64 - 1, 2**64) == [0, 1, 0]
    assert accepted({"type": "number", "format": "double"}, 1e300) == [1]
    above_one = {"minimum": 1, "exclusiveMinimum": True}
    assert accepted({"allOf": [above_one, {"minimum": 0}]}, 1, 1.5) == [0, 1]


def test_near_misses_are_kept_out(grammar):
    def accepted(schema, *texts):
        return grammar(of(schema), texts)["accepted"]

    long = [json.dumps(text) for text in ("a" * 301, "a" * 300 + "\n", "a" * 299 + "\na")]
    assert accepted({"maxLength": 300}, *long) == [0, 0, 0]
    assert accepted(STRING, r'"\ud83d"', r'"\ud83d\ude00\u00e9"') == [0, 1]
    assert accepted({"multipleOf": 1.5}, "4.5", "4.4", "3" * 30 + ".0") == [1, 0, 0]
    either = [record(a={"maxLength": 70}, b=INTEGER), record(a={"maxLength": 300}, b=STRING)]
    pairs = [json.dumps({"a": "a" * size, "b": b}) for size, b in [(70, 1), (71, 1), (71, "")]]
    assert accepted({"anyOf": either}, *pairs) == [1, 0, 1]
    others = {"properties": {"a": INTEGER}, "additionalProperties": STRING}
    assert accepted(others, '{"a": ""}', r'{"\u0061": ""}', '{"b": ""}') == [0, 0, 1]
    pair = {"items": [INTEGER], "additionalItems": False}
    assert accepted(pair, "[1]", '[""]', "[1, 1]") == [1, 0, 0]
