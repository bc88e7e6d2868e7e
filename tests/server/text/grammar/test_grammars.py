"""Grammars for JSON, regular expressions, choices, thinking and calls."""

import json
import re

import pytest

from support.schemas import record

INTEGER = {"type": "integer"}
STRING = {"type": "string"}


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


@pytest.mark.parametrize(
    ("regex", "matches", "others"),
    [
        ("^(cat|dog)$|^$", ["cat", ""], ["catdog"]),
        ("a.b", ["aéb"], ["a\nb"]),
        ("(?s)a.b", ["a\nb"], ["ab"]),
        (r"(?P<x>\p{Lu})\p{Ll}+?", ["Éa", "Да"], ["ab", "A1"]),
        (r"[\w-.]{,2}\x41\u00e9\ud83d\ude00{", ["-.Aé😀{"], ["aaaAé😀{"]),
        ("(a{1,99}-)*b{0,99}", ["a" * 99 + "-a-" + "b" * 99], ["a" * 100 + "-", "-", "b" * 100]),
        (".{0,2000}end", ["end", "end" * 667, "é" * 2000 + "end"], ["a" * 2001 + "end"]),
        (r"[^]]\.{2}[^\n]{0,3000}", ["a.." + "é" * 3000], ["]..", "a.." + "é" * 3001]),
    ],
)
def test_the_syntax_of_regexes(grammar, regex, matches, others):
    answer = grammar({"guided_regex": regex}, matches + others)
    assert answer == {"accepted": [True] * len(matches) + [False] * len(others), "walks": []}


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
    tools.append(tool("h", {"contains": STRING}))
    error = grammar({"tools": tools, "tool_choice": "required"})["error"]
    assert error.startswith("tools[3].function.parameters: the keyword contains")
