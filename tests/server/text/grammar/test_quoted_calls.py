"""What the grammar of the gemma4 form allows is read as arguments that fit the schema."""

import json
import random

import pytest

from server.text.grammar.test_random_schemas import random_schema
from support.schema_judge import judge
from support.schemas import QUESTIONS, record

QUOTE = '<|"|>'
TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
PIECES = [QUOTE] * 10 + [":", ":", ":", "}", " ", '<|"', "<tool_call|>", "<|channel>", "a:"]


def written(arguments):
    """A backtick stands for the quote token."""
    return f"<|tool_call>call:f{arguments}<tool_call|>".replace("`", QUOTE)


def forced(grammar, parameters, texts=(), walks=0):
    tool = {"function": {"name": "f", "parameters": parameters}}
    fields = {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False}
    return grammar(fields, texts, walks, form="gemma4", pieces=PIECES)


def fitting_walks(grammar, parameters, walks=8):
    answer = forced(grammar, parameters, walks=walks)
    assert ", at #" in answer.get("error", ", at #"), json.dumps(parameters)
    calls = [call for call in answer.get("read", []) if call]
    for call in calls:
        assert len(call) == 2 and judge(parameters).is_valid(json.loads(call[1])), (
            call,
            parameters,
        )
    return len(calls)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (TEXT, ["``", '`a "b"\n\\<|`', "`<tool_call|>`"], ["a", '"a"', "`a`b`"]),
        ({**TEXT, "pattern": "^a+$", "maxLength": 2}, ["`aa`"], ["`aaa`", "`b`"]),
        ({"type": ["integer", "null"]}, ["-1", "null"], ["`1`", "None"]),
        ({"enum": ["1", [1, "b"], {"y": 1, "x": 2}]}, ["`1`", "[1,`b`]", "{x:2,y:1}"], ["1"]),
        ({"type": "array", "items": TEXT}, ["[]", "[`a`,`b`]"], ["[`a`, `b`]", "[1]"]),
        ({"items": {"enum": ["a", 1]}, "uniqueItems": True}, ["[1,`a`]"], ["[1,1]"]),
        (record(**{"x:y": WHOLE, "z z": WHOLE}), ["{`x:y`:1,z z:2}"], ["{x:y:1,z z:2}"]),
        ({"additionalProperties": WHOLE}, ["{}", "{a b:1,c:2}"], ["{a :1}", "{:1}", "{a:``}"]),
        ({}, ["`a`", "{a:[1.5,{b:null}],c:true}"], ["a", '{"a":1}']),
    ],
)
def test_values_are_in_its_notation_at_any_depth(grammar, schema, good, bad):
    answer = forced(grammar, record(a=schema), [written(f"{{a:{text}}}") for text in good + bad])
    assert answer.get("accepted") == [True] * len(good) + [False] * len(bad), answer
    assert fitting_walks(grammar, record(a=schema)) > 0


def test_keys_are_sorted_and_counted(grammar):
    texts = ["{}", "{a:1}", "{B:1}", "{a:1,B:1}", "{B:1,a:1}", "{,B:1}", "{x:1,y:1}", "{a:1,x:1}"]

    def accepted(**keywords):
        parameters = {"properties": {"B": WHOLE, "a": WHOLE}, **keywords}
        answer = forced(grammar, parameters, map(written, texts))
        return [index for index, fits in enumerate(answer["accepted"]) if fits]

    assert accepted() == [0, 1, 2, 3]
    assert accepted(minProperties=1, additionalProperties=WHOLE) == [1, 2, 3, 6, 7]
    assert accepted(maxProperties=1, additionalProperties=WHOLE) == [0, 1, 2]


def test_a_value_with_the_quote_token_is_refused(grammar):
    assert "at #/properties/a" in forced(grammar, record(a={"const": QUOTE}))["error"]


def test_a_thought_may_come_before_a_strict_call_or_a_format(grammar):
    thought = "<|channel>thought\nHm.<channel|>"
    tool = {"function": {"name": "f", "strict": True, "parameters": record(a=WHOLE)}}
    texts = [thought + "So." + written("{a:1}") * 2, thought + written("{a:``}"), thought + "1"]
    settings = {"form": "gemma4", "thinking": "gemma4"}
    assert grammar({"tools": [tool]}, texts, **settings)["accepted"] == [True, False, True]
    assert grammar({"guided_json": WHOLE}, texts, **settings)["accepted"] == [False, False, True]


def test_users_schemas_and_random_ones(grammar):
    for schema in QUESTIONS.values():
        parameters = record(a=schema) if schema.get("type") == "array" else schema
        assert fitting_walks(grammar, parameters, walks=20) > 0, json.dumps(schema)
    rng = random.Random(4)
    shared = [{"$defs": {"shared": random_schema(rng, 0)}} for _ in range(400)]
    schemas = [record(a=random_schema(rng, rng.randint(0, 2))) | defs for defs in shared]
    assert sum(fitting_walks(grammar, schema) > 0 for schema in schemas) > 150
