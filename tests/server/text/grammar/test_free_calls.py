"""The grammar of each form of call."""

import json
import subprocess

import pytest

from support.schemas import record

FORMS = ["granite", "hermes", "llama3_json", "mistral", "mistral_args", "qwen3_coder"]
STRICT = {"name": "f", "strict": True, "parameters": record(x={"type": "integer"})}
# Its schema could not be enforced, and need not be.
LOOSE = {"name": "g", "parameters": record(x={"contains": {"type": "string"}})}


def ask(probe, functions, texts, fields=None, **settings):
    body = {"messages": [{"role": "user", "content": "hi"}], **(fields or {})}
    body["tools"] = [{"function": function} for function in functions]
    line = json.dumps({"body": body, "texts": texts, "walks": 0, **settings})
    return json.loads(subprocess.check_output([probe("grammar_probe")], input=line, text=True))


def written(form, *calls):
    """Calls, each a name and its `x`, as a model of that form writes them."""
    key = "parameters" if form == "llama3_json" else "arguments"
    objects = [json.dumps({"name": name, key: {"x": x}}) for name, x in calls]
    return {
        "hermes": "\n".join(f"<tool_call>\n{one}\n</tool_call>" for one in objects),
        "llama3_json": "; ".join(objects),
        "granite": f"<|tool_call|>[{', '.join(objects)}]",
        "mistral": f"[TOOL_CALLS][{', '.join(objects)}]",
        "mistral_args": "".join(f"[TOOL_CALLS]{f}[ARGS]{json.dumps({'x': x})}" for f, x in calls),
        "qwen3_coder": "\n".join(
            f"<tool_call>\n<function={f}>\n<parameter=x>\n{x}\n</parameter>\n"
            "</function>\n</tool_call>"
            for f, x in calls
        ),
    }[form]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("parallel", [False, True])
def test_a_required_call_is_all_that_can_come(probe, form, parallel):
    other = {"name": 'é"g', "parameters": record(x={"type": "string"})}
    one, two = written(form, ("f", 1)), written(form, ("f", 1), ("f", 2))
    texts = [one, two, "", "So." + one, one + ".", written(form, ("f", ""))]
    fields = {"tool_choice": "required", "parallel_tool_calls": parallel}
    answer = ask(probe, [STRICT, other], texts, fields, form=form)
    assert answer["accepted"] == [True, parallel, False, False, False, False]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("thought", ["", "<think>{<tool_call>[TOOL_CALLS]</think>\n\n"])
def test_a_call_that_opens_must_fit(probe, form, thought):
    def call(name, x):
        return written(form, (name, x))

    both = written(form, ("f", 1), ("g", ""))
    good = ["", "Just é {text}.\n", " <b>", "<|p", call("f", 1), both]
    bad = [call("f", ""), call("delete_all", 1), "\n\n\n" + call("f", ""), call("f", 1)[:-1]]
    texts = [thought + text for text in good + bad]
    answer = ask(probe, [STRICT, LOOSE], texts, form=form, thinking="qwen3")
    assert answer["accepted"] == [True] * len(good) + [False] * len(bad)
