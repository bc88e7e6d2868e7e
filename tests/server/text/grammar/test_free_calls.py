"""Under `tool_choice: "auto"`, a strict tool leaves the text free until a call opens."""

import json
import subprocess

import pytest

from support.schemas import record

STRICT = {"name": "f", "strict": True, "parameters": record(x={"type": "integer"})}
# Its schema could not be enforced, and need not be.
LOOSE = {"name": "g", "parameters": record(x={"contains": {"type": "string"}})}


def ask(probe, functions, texts, **settings):
    body = {"messages": [{"role": "user", "content": "hi"}]}
    body["tools"] = [{"function": function} for function in functions]
    line = json.dumps({"body": body, "texts": texts, "walks": 0, **settings})
    return json.loads(subprocess.check_output([probe("grammar_probe")], input=line, text=True))


@pytest.mark.parametrize("form", ["hermes", "llama3_json"])
@pytest.mark.parametrize("thought", ["", "<think>{<tool_call></think>\n\n"])
def test_a_call_that_opens_must_fit(probe, form, thought):
    def call(name, x):
        if form == "llama3_json":
            return json.dumps({"name": name, "parameters": {"x": x}})
        return f"<tool_call>\n{json.dumps({'name': name, 'arguments': {'x': x}})}\n</tool_call>"

    both = call("f", 1) + ("\n" if form == "hermes" else "; ") + call("g", "")
    good = ["", "Just é {text}.\n", " <b>", "<|p", call("f", 1), both]
    bad = [call("f", ""), call("delete_all", 1), "\n\n\n" + call("f", ""), call("f", 1)[:-1]]
    texts = [thought + text for text in good + bad]
    answer = ask(probe, [STRICT, LOOSE], texts, form=form, thinking="qwen3")
    assert answer["accepted"] == [True] * len(good) + [False] * len(bad)
