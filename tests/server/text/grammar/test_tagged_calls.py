"""What the grammar of the qwen3_coder form allows is read as arguments that fit the schema."""

import json
import random

import pytest

from server.text.grammar.test_random_schemas import (
    NAMES,
    random_scalar,
    random_schema,
    string_keywords,
)
from support.schema_judge import judge
from support.schemas import QUESTIONS, record

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
# What ends a key or a value, and what could be taken for that or for another type.
PIECES = [">\n", "\n</parameter>\n"] * 8 + [
    *["</parameter>", "<parameter=", "\n<parameter=a>\n", "<parameter=b>", "\n</function>"],
    *["<tool_call>\n<function=f>", "\n</tool_call>", "\n", "a>\n", "</parameter> <parameter="],
    *[f"{text}\n</parameter>\n" for text in ["null", "None", "True", "1", "-1.5e3", "[]", "{}"]],
]


def ask(grammar, parameters, texts=(), walks=0, name="f", **settings):
    tools = [{"function": {"name": name, "parameters": parameters}}]
    fields = {"tools": tools, "tool_choice": {"function": {"name": name}}}
    return grammar(fields, texts, walks, form="qwen3_coder", pieces=PIECES, **settings)


def call(**texts):
    body = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in texts.items())
    return f"<tool_call>\n<function=f>\n{body}</function>\n</tool_call>"


def count_fitting(grammar, parameters, walks=8):
    answer = ask(grammar, parameters, walks=walks)
    if "error" in answer:
        assert ", at #" in answer["error"], json.dumps(parameters)
        return 0
    validator = judge(parameters)
    ended = [pair for pair in zip(answer["walks"], answer["read"], strict=True) if pair[0]]
    for text, (name, arguments) in ended:
        assert name == "f"
        assert validator.is_valid(json.loads(arguments)), f"{text} for {json.dumps(parameters)}"
    return len(ended)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (STRING, ["", "12", 'a "b"\n\\ <p>é</p>\n', "\x1b"], ["</parameter>", "<tool_call>"]),
        (INTEGER, ["-12"], ["", "1.5", '"1"']),
        ({"type": ["boolean", "null"]}, ["true", "True", "None", "null"], ["none"]),
        ({"enum": ["a\nb", "1", 1, "2", [1, "c"]]}, ["a\nb", "1", '[1, "c"]'], ["2", '"2"']),
        ({**STRING, "minLength": 2, "maxLength": 3}, ["ab", "\n\n\n", "<b>"], ["a", "abcd"]),
        ({**STRING, "maxLength": 900}, ["\n" * 900], ["a" * 901]),
        ({"pattern": "^.{1,500}$"}, ["<b>" * 166], ["a" * 501]),
        ({**STRING, "minLength": 2000}, ["a" * 2000], ["a" * 1999]),
        ({**STRING, "pattern": "^[0-9]+$"}, ["007", "7"], ["a"]),
        ({"anyOf": [STRING, {**INTEGER, "minimum": 5}]}, ["5", "04", "4.0", "4 "], ["4"]),
        ({"type": "array", "items": STRING}, ['["a\\n", "</parameter>"]'], ["[a]", "['a']"]),
        ({}, ["a", "[1", "12"], []),
    ],
)
def test_strings_are_bare_and_other_values_are_json(grammar, schema, good, bad):
    answer = ask(grammar, record(a=schema), [call(a=text) for text in good + bad])
    assert answer.get("accepted") == [True] * len(good) + [False] * len(bad), answer
    assert count_fitting(grammar, record(a=schema)) > 0 or schema.get("minLength") == 2000


def test_keys_are_counted_and_in_order(grammar):
    listed = {"properties": dict.fromkeys("abc", INTEGER)}
    keys = ["", "a", "b", "ab", "ba", "abc", "bx", "bxy"]

    def accepted(**keywords):
        answer = ask(grammar, listed | keywords, [call(**dict.fromkeys(one, 1)) for one in keys])
        return [one for one, fits in zip(keys, answer["accepted"], strict=True) if fits]

    assert accepted() == ["", "a", "b", "ab", "abc"]
    assert accepted(required=["b"], additionalProperties=True) == ["b", "ab", "abc", "bx", "bxy"]
    assert accepted(minProperties=1, maxProperties=2) == ["a", "b", "ab"]
    assert accepted(maxProperties=2, additionalProperties=INTEGER) == ["", "a", "b", "ab", "bx"]


def test_what_the_form_cannot_hold_is_refused_by_name(grammar):
    def error(parameters, **settings):
        return ask(grammar, parameters, **settings)["error"]

    assert 'cannot have the key "a>b"' in error(record(**{"a>b": STRING}))
    assert "can fit the schema, at #/properties/a" in error(record(a={"const": "</parameter>"}))
    assert "cannot list whole arguments" in error({"enum": [{"a": 1}]})
    assert error({}, name="f>").endswith("a name with > or a newline in it, in the tool `f>`")


def test_a_strict_call_fits_without_its_opening_too(grammar):
    tools = [{"function": {"name": "f", "strict": True, "parameters": record(a=INTEGER)}}]
    texts = ["So.\n" + call(a=text).removeprefix("<tool_call>\n") for text in "1x"]
    assert grammar({"tools": tools}, texts, form="qwen3_coder")["accepted"] == [True, False]


def test_schemas_that_users_send(grammar):
    for schema in QUESTIONS.values():
        parameters = record(a=schema) if schema.get("type") == "array" else schema
        assert count_fitting(grammar, parameters, walks=20) > 0, json.dumps(schema)


def test_masks_in_real_tokens(real_grammar):
    parameters = record(a=STRING, b={**STRING, "maxLength": 99}, c=INTEGER)
    answer = ask(real_grammar, parameters, along=call(a="x <b>\n", b="y z", c=1), check=True)
    assert max(mask["allowed"] for mask in answer["masks"]) > 40000


def test_random_values(grammar):
    rng = random.Random(1)

    def value():
        text = random_scalar(rng, "string", string_keywords(rng))
        other = random_schema(rng, rng.randint(0, 1))
        return rng.choice([text, other, other, {"anyOf": [text, other]}])

    def parameters():
        properties = {name: value() for name in rng.sample(NAMES, 2)}
        return {**record(**properties), "$defs": {"shared": random_schema(rng, 0)}}

    assert sum(count_fitting(grammar, parameters()) > 0 for _ in range(300)) > 100


@pytest.mark.parametrize("depth", [1, 2])
def test_random_parameters(grammar, depth):
    rng = random.Random(depth)
    schemas = [
        {"allOf": [random_schema(rng, depth)], "$defs": {"shared": random_schema(rng, 0)}}
        for _ in range(300)
    ]
    assert sum(count_fitting(grammar, schema) > 0 for schema in schemas) > 100
