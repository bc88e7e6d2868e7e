"""Whatever a grammar lets through fits its schema, by the jsonschema package's judgement."""

import json
import random
import re
import subprocess
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest

from support.schemas import PERSON, QUESTIONS, listing, record

INTEGER = {"type": "integer"}
STRING = {"type": "string"}


@pytest.fixture(scope="module")
def grammar(probe):
    """Maps a request's fields to the probe's answer: see grammar_probe.cc."""
    pipe = subprocess.PIPE
    with subprocess.Popen([probe("grammar_probe")], stdin=pipe, stdout=pipe, text=True) as process:

        def ask(fields, texts=(), walks=0, **settings):
            body = {"messages": [{"role": "user", "content": "hi"}], **fields}
            line = {"body": body, "texts": list(texts), "walks": walks, **settings}
            print(json.dumps(line), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def of(schema):
    return {"structured_outputs": {"json": schema}}


def check_walks(answer, schema):
    texts = [text for text in answer["walks"] if text is not None]
    for text in texts:
        assert "\ufffd" not in text
        jsonschema.Draft202012Validator(schema).validate(json.loads(text))
    return len(texts)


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
    *[
        ({"format": name}, [])
        for name in [
            "date",
            "time",
            "date-time",
            "duration",
            "email",
            "hostname",
            "ipv4",
            "ipv6",
            "uri",
            "uuid",
            "other",
        ]
    ],
]


@pytest.mark.parametrize(("schema", "values"), EXAMPLES)
def test_examples(grammar, schema, values):
    answer = grammar(of(schema), [json.dumps(value, ensure_ascii=False) for value in values], 100)
    assert answer.get("accepted") == [True] * len(values), answer
    assert check_walks(answer, schema) > 50


def random_schema(rng, depth):
    def inner():
        return random_schema(rng, depth - 1)

    def few(most=3):
        return range(rng.randint(1, most))

    def names():
        return rng.sample(["a", "b", "title", "é"], rng.randint(1, 3))

    def value():
        return rng.choice([None, True, 0, 1, 2.5, "", "a", 'q"\n', [1], {"title": 1}])

    types = ["null", "boolean", "integer", "number", "string", "array", "object"]
    makers = {
        "type": lambda: rng.choice([*types, rng.sample(types, 2)]),
        "enum": lambda: [value() for _ in few(4)],
        "const": value,
        "pattern": lambda: rng.choice(["a+", "^.b", "[^x]{2}$", r"^\w\s?$"]),
        "required": names,
        "default": value,
        "multipleOf": lambda: 3,
    }
    for bound in "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum":
        makers[bound] = lambda: rng.choice([-20, -1.25, 0, 1, 2.5, 300])
    for count in "Length", "Items", "Properties":
        makers["min" + count] = makers["max" + count] = lambda: rng.randint(0, 3)
    nesting = {
        "properties": lambda: {name: inner() for name in names()},
        "$ref": lambda: "#/$defs/shared",
        **dict.fromkeys(["items", "additionalProperties", "propertyNames"], inner),
        **dict.fromkeys(
            ["anyOf", "oneOf", "allOf", "prefixItems"], lambda: [inner() for _ in few()]
        ),
    }
    if rng.random() < 0.1:
        return rng.random() < 0.7
    keywords = rng.sample(list(makers), rng.randint(0, 2))
    keywords += rng.sample(list(nesting), rng.randint(1, 2) if depth > 0 else 0)
    return {keyword: (makers | nesting)[keyword]() for keyword in keywords}


def test_random_schemas(grammar):
    checked = 0
    for seed in range(1000):
        rng = random.Random(seed)
        root = random_schema(rng, 1 + seed % 2)
        schema = {"allOf": [root], "$defs": {"shared": random_schema(rng, 0)}}
        answer = grammar(of(schema), walks=8)
        if "error" not in answer:
            checked += check_walks(answer, schema) > 0
    assert checked > 500


def nested(depth):
    return listing(nested(depth - 1)) if depth else INTEGER


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        (record(a={"not": STRING}), "the keyword not is not supported, at #/properties/a"),
        ({"uniqueItems": True}, "uniqueItems is not supported"),
        ({"type": "text"}, "type must be among"),
        ({"required": "a"}, "required must be an array"),
        ([], "a schema must be an object"),
        ({"minimum": 2, "maximum": 1}, "no value can fit"),
        ({"$ref": "other.json"}, "must point into this schema"),
        ({"$ref": "#/$defs/absent"}, "finds nothing at #/$defs/absent"),
        ({"anyOf": [{"$ref": "#"}, INTEGER]}, "leads back to itself"),
        ({"$ref": "#", "type": "object"}, "nested more than 24 deep"),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "may overlap"),
        ({"pattern": "a", "maxLength": 2}, "only a pattern such as"),
        ({"pattern": "(a"}, "parenthesis"),
        ({"pattern": '^"$'}, "needs a quote"),
        ({"pattern": "(?=a)b"}, "ookahead"),
        ({"pattern": "((a{99}){99}){99}"}, "with its repeats written out"),
        ({"type": "integer", "multipleOf": 7, "minimum": 1}, "multipleOf"),
        ({"minimum": 1e-9, "maximum": 1e-7}, "no number with six decimals"),
        ({"const": 3.141592653589793}, "at most 15 digits"),
        ({"const": "a" * 5000}, "at most 4096 bytes"),
        (record(a={"minLength": 3000}, b={"pattern": "a{2000}"}), "may add up to 4096"),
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


def test_near_misses_are_kept_out(grammar):
    def accepted(schema, *texts):
        return grammar(of(schema), texts)["accepted"]

    long = [json.dumps(text) for text in ("a" * 301, "a" * 300 + "\n", "a" * 299 + "\na")]
    assert accepted({"maxLength": 300}, *long) == [0, 0, 0]
    assert accepted(STRING, r'"\ud83d"', r'"\ud83d\ude00\u00e9"') == [0, 1]
    others = {"properties": {"a": INTEGER}, "additionalProperties": STRING}
    assert accepted(others, '{"a": ""}', r'{"\u0061": ""}', '{"b": ""}') == [0, 0, 1]
    pair = {"items": [INTEGER], "additionalItems": False}
    assert accepted(pair, "[1]", '[""]', "[1, 1]") == [1, 0, 0]


def test_whitespace_is_fixed(grammar):
    texts = ['{"a": [1, 2]}', '{"a":  1}', '{\n"a": 1}', '{"a": 1} ', "[]"]
    answer = grammar({"response_format": {"type": "json_object"}}, texts)
    assert answer["accepted"] == [True, False, False, False, False]


def test_regex_and_choice(grammar):
    regex = r"(\d{1,3}\.){2}[é-ü]+|no"
    walks = grammar({"structured_outputs": {"regex": regex}}, walks=50)["walks"]
    assert all(re.fullmatch(regex, text) for text in walks) and len(set(walks)) > 20
    choices = ["a", "ab", '"\\\n\x01/', "日.*", ""]
    answer = grammar({"guided_choice": choices}, choices, walks=100)
    assert all(answer["accepted"]) and set(answer["walks"]) <= set(choices)


def test_the_grammar_starts_where_the_thinking_ends(grammar):
    texts = ["a", "<think>b</think>\n\na", "b <</think>a", "</think>b</think>a", "<think>a"]
    fields = {"guided_choice": ["a"]}
    assert grammar(fields, texts, thinking="qwen3")["accepted"] == [1, 1, 0, 0, 0]
    assert grammar(fields, texts, thinking="deepseek_r1")["accepted"] == [0, 1, 1, 0, 0]


@pytest.mark.parametrize("form", ["hermes", "llama3_json"])
def test_calls(grammar, form):
    def call(name, arguments):
        if form == "llama3_json":
            return json.dumps({"name": name, "parameters": arguments})
        return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"

    def tool(name, definition):
        parameters = {**record(x={"$ref": "#/$defs/x"}), "$defs": {"x": definition}}
        return {"type": "function", "function": {"name": name, "parameters": parameters}}

    tools = [tool("f", INTEGER), tool("g", STRING), {"function": {"name": "bare"}}]
    f, g = call("f", {"x": 1}), call("g", {"x": ""})
    both = f + ("\n" if form == "hermes" else "; ") + g
    texts = [f, g, both, call("bare", {}), call("bare", {"x": 1}), call("f", {"x": ""}), "a"]

    def accepted(**fields):
        return grammar({"tools": tools, **fields}, texts, form=form)["accepted"]

    assert accepted(tool_choice="required") == [1, 1, 1, 1, 0, 0, 0]
    assert accepted(tool_choice="required", parallel_tool_calls=False) == [1, 1, 0, 1, 0, 0, 0]
    assert accepted(tool_choice={"function": {"name": "g"}}) == [0, 1, 0, 0, 0, 0, 0]
    assert accepted(guided_choice=["a"]) == [1, 1, 1, 1, 0, 0, 1]
    tools.append(tool("h", {"not": STRING}))
    error = grammar({"tools": tools, "tool_choice": "required"})["error"]
    assert error.startswith("tools[3].function.parameters: the keyword not")
