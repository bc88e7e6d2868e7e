"""In the harmony format, a grammar holds a message's text, after any thought and a header."""

import json

import pytest

from support.schemas import record

NEXT = "<|end|><|start|>assistant"
THOUGHT = "<|channel|>analysis<|message|>Hm <." + NEXT
FINAL = "<|channel|>final<|message|>"
PREAMBLE = "<|channel|>commentary<|message|>Wait." + NEXT
CALL = "<|channel|>commentary to=functions.f <|constrain|>json<|message|>"
TEMPLATES_CALL = " to=functions.f<|channel|>commentary json<|message|>"
GOOD, BAD = '{"a": "b"}', '{"a": 1}'
SCHEMA = record(a={"type": "string"})
TOOLS = [{"function": {"name": "f", "strict": True, "parameters": SCHEMA}}]
HARMONY = {"form": "openai", "thinking": "openai_gptoss"}
PIECES = [NEXT, NEXT, FINAL, CALL, "<|end|>", "<|call|>", '"}']


@pytest.mark.parametrize(
    ("fields", "good", "bad"),
    [
        (
            {"guided_json": SCHEMA},
            [FINAL + GOOD, THOUGHT + FINAL + GOOD],
            [GOOD, FINAL + BAD, THOUGHT, CALL + GOOD],
        ),
        (
            {"tools": TOOLS, "tool_choice": "required"},
            [CALL + GOOD, THOUGHT + TEMPLATES_CALL + GOOD],
            [FINAL + GOOD, CALL + BAD, PREAMBLE + CALL + GOOD, CALL + GOOD + NEXT + CALL + GOOD],
        ),
        (
            {"tools": TOOLS},
            [THOUGHT * 2 + PREAMBLE + FINAL + "Any <text>.", THOUGHT + PREAMBLE + CALL + GOOD],
            [CALL + BAD, CALL.replace(".f", ".g") + GOOD, FINAL + NEXT + CALL + BAD],
        ),
        ({"tools": TOOLS, "guided_json": SCHEMA}, [FINAL + GOOD, CALL + GOOD], [FINAL + "So."]),
    ],
)
def test_what_is_allowed(grammar, fields, good, bad):
    answer = grammar(fields, good + bad, **HARMONY)
    assert answer.get("accepted") == [True] * len(good) + [False] * len(bad), answer


def test_markers_within_a_string_stay_there(grammar):
    fields = {"tools": TOOLS, "guided_json": SCHEMA}
    read = [texts for texts in grammar(fields, walks=60, pieces=PIECES, **HARMONY)["read"] if texts]
    strings = [json.loads(texts[-1])["a"] for texts in read]
    assert any(NEXT in string for string in strings)


def test_a_continued_message_has_no_header(grammar):
    begun = {"messages": [{"role": "assistant", "content": "So"}], "continue_final_message": True}
    texts = [GOOD, FINAL + GOOD, NEXT + CALL + GOOD]
    answer = grammar(begun | {"tools": TOOLS, "guided_json": SCHEMA}, texts, **HARMONY)
    assert answer["accepted"] == [True, False, True]


def test_a_name_that_no_header_can_hold_is_refused(grammar):
    fields = {"tools": [{"function": {"name": "a b"}}], "tool_choice": "required"}
    assert "a name with a space" in grammar(fields, **HARMONY)["error"]
