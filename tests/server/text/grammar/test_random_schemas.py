"""Whatever a grammar lets end fits its schema, under random combinations of keywords."""

import json
import random
import re

import pytest

from support.schema_judge import check_walks, judge, of

NAMES = ["a", "b", "title", "é"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
FORMATS = ["date", "date-time", "duration", "email", "ipv4", "uri", "uuid", "json-pointer", "path"]
STRINGS = ["", "a", "ab", 'q"\n', "é1", "2024-02-29", "2023-02-29", "a@b.org", "1.2.3.4", "x:1"]
NUMBERS = [-20, -1.25, -0.3, 0, 0.1, 1, 2.5, 3, 12, 300, 1000.125]
VALUES = [None, True, 0, 1, 2.5, "", "a", 'q"\n', [1], [1, 1], {"title": 1}]


def few(rng, most=3):
    return range(rng.randint(1, most))


def random_pattern(rng, depth=1):
    def piece():
        atoms = ["a", "1", "é", '"', ".", r"\d", r"\w", r"\s", r"\S", "[a-c2]", "[^a]", r"[^\w]"]
        nests = depth > 0 and rng.random() < 0.25
        atom = f"({random_pattern(rng, depth - 1)})" if nests else rng.choice(atoms)
        return atom + rng.choice(["", "", "", "?", "{2}", "{1,3}", *([] if nests else "*+")])

    def branch():
        body = "".join(piece() for _ in few(rng))
        return rng.choice(["", "", "^"]) + body + rng.choice(["", "", "$"])

    return "|".join(branch() for _ in few(rng, 2))


def string_keywords(rng):
    return {
        "pattern": lambda: rng.choice([random_pattern(rng), "a", "1", "^2", r"\.", "[a-z]$"]),
        "format": lambda: rng.choice(FORMATS),
        "minLength": lambda: rng.choice([0, 1, 2, 8, 12]),
        "maxLength": lambda: rng.choice([1, 3, 10, 24, 70, 2083]),
        "enum": lambda: rng.sample(STRINGS, 7),
    }


def number_keywords(rng):
    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    return {
        **dict.fromkeys(bounds, lambda: rng.choice(NUMBERS)),
        "multipleOf": lambda: rng.choice([0.05, 0.5, 1.5, 3, 20, 100]),
        "enum": lambda: rng.sample(NUMBERS, 7),
        "type": lambda: "integer",
    }


def choose(rng, makers, count):
    return {keyword: makers[keyword]() for keyword in rng.sample(list(makers), count)}


def random_scalar(rng, kind, makers):
    schema = {"type": kind} | choose(rng, makers, rng.randint(2, 3))
    if rng.random() < 0.3:
        schema["allOf"] = [choose(rng, makers, 1)]
    if rng.random() < 0.2:
        schema["not"] = choose(rng, makers, 1)
    return schema


def random_schema(rng, depth):
    def inner():
        return random_schema(rng, depth - 1)

    def names():
        return rng.sample(NAMES, rng.randint(1, 3))

    makers = string_keywords(rng) | number_keywords(rng)
    makers |= {
        "type": lambda: rng.choice([*TYPES, rng.sample(TYPES, 2)]),
        "enum": lambda: rng.sample(VALUES, 4),
        **dict.fromkeys(["const", "default"], lambda: rng.choice(VALUES)),
        "required": names,
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {rng.choice(NAMES): names()},
    }
    for count in "Items", "Properties":
        makers["min" + count] = makers["max" + count] = lambda: rng.randint(0, 3)
    nesting = {
        "properties": lambda: {name: inner() for name in names()},
        "patternProperties": lambda: {rng.choice(["^a", "t", "^.$"]): inner()},
        "dependentSchemas": lambda: {rng.choice(NAMES): inner()},
        "$ref": lambda: "#/$defs/shared",
        **dict.fromkeys(["items", "additionalProperties", "propertyNames", "not", "if"], inner),
        **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], inner),
        **dict.fromkeys(
            ["anyOf", "oneOf", "allOf", "prefixItems"], lambda: [inner() for _ in few(rng)]
        ),
    }
    if rng.random() < 0.1:
        return rng.random() < 0.7
    schema = choose(rng, makers, rng.randint(0, 2))
    schema |= choose(rng, nesting, rng.randint(1, 3) if depth > 0 else 0)
    return schema | ({"then": inner(), "else": inner()} if "if" in schema else {})


def count_enforced(grammar, schemas):
    enforced = 0
    for schema in schemas:
        answer = grammar(of(schema), walks=8)
        if "error" in answer:
            assert ", at #" in answer["error"], json.dumps(schema)
        else:
            enforced += check_walks(answer, schema) > 0
    return enforced


def test_random_strings(grammar):
    rng = random.Random(1)
    schemas = [random_scalar(rng, "string", string_keywords(rng)) for _ in range(300)]
    assert count_enforced(grammar, schemas) > 150


def test_random_numbers_are_judged_exactly(grammar):
    rng = random.Random(2)
    schemas = [random_scalar(rng, "number", number_keywords(rng)) for _ in range(300)]
    assert count_enforced(grammar, schemas) > 150
    for schema in schemas:
        answer = grammar(of(schema), map(json.dumps, NUMBERS))
        fitting = [judge(schema).is_valid(number) for number in NUMBERS]
        if "has no opposite" not in answer.get("error", ""):
            assert answer.get("accepted", [False] * len(NUMBERS)) == fitting, json.dumps(schema)


@pytest.mark.parametrize("depth", [1, 2])
def test_random_structures(grammar, depth):
    rng = random.Random(depth)
    schemas = [
        {"allOf": [random_schema(rng, depth)], "$defs": {"shared": random_schema(rng, 0)}}
        for _ in range(500)
    ]
    assert count_enforced(grammar, schemas) > 200


def test_random_regexes_match_what_python_does(grammar):
    rng = random.Random(3)
    for _ in range(200):
        regex = random_pattern(rng)
        texts = ["".join(rng.choices('a1b" ', k=rng.randint(0, 4))) for _ in range(40)]
        answer = grammar({"guided_regex": regex}, texts, 4)
        matches = [bool(re.fullmatch(regex, text)) for text in texts]
        assert answer.get("accepted", [False] * len(texts)) == matches, regex
        for text in filter(None, answer.get("walks", [])):
            assert re.fullmatch(regex, text), regex
