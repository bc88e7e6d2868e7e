"""Chats as agents send them, and the prompts that they become under each kind of template."""

import json
import random
from contextlib import ExitStack

import openai
import pytest

from support.paths import ROOT
from support.server import Server

TEMPLATES = ROOT / "tests/server/api/dialects/templates"
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Tells it."}}]


@pytest.fixture(scope="module")
def prompt(build_dir, tmp_path_factory):
    """Maps a template's name and a request to its prompt. The model is a dummy that reads bytes."""
    folder = tmp_path_factory.mktemp("model")
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 256}
    config |= {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 1, "max_position_embeddings": 256}
    (folder / "config.json").write_text(json.dumps(config))
    flags = [folder, "--load-format", "dummy", "--device", "cpu", "--num-gpu-blocks-override", 32]
    with ExitStack() as stack:
        servers = {
            file.stem: stack.enter_context(Server(build_dir, *flags, "--chat-template", file))
            for file in TEMPLATES.iterdir()
        }

        def render(template, *messages, **fields):
            server = servers[template]
            # As text, since the client would not write half of a surrogate pair.
            body = json.dumps({"messages": messages, **fields}).encode()
            reply = server.client.post(f"{server.url}/tokenize", content=body, cast_to=object)
            return bytes(reply["tokens"]).decode()

        yield render


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*arguments, content=None):
    calls = [
        {"id": f"c{i}", "type": "function", "function": {"name": "weather", "arguments": text}}
        for i, text in enumerate(arguments)
    ]
    return say("assistant", content, tool_calls=calls)


ASK = say("user", "Go.")


@pytest.mark.parametrize("template", ["known-roles", "single-calls", "two-speakers"])
def test_a_developer_message_is_a_system_message(prompt, template):
    text = prompt(template, say("developer", "The code is 4471."), ASK)
    assert "4471" in text and text == prompt(template, say("system", "The code is 4471."), ASK)


def test_a_later_system_message_leaves_the_start_as_it_was(prompt):
    late = prompt("known-roles", say("system", "One."), ASK, say("system", "Two."))
    assert late == prompt("known-roles", say("system", "One."), say("user", "Go.\n\nTwo."))


@pytest.mark.parametrize(
    ("more", "fields", "named"),
    [
        ([say("critic", "Too long.")], {}, r"messages\[1\].content, with the role `critic`"),
        ([], {"documents": [{"text": "Oslo is cold."}]}, r"documents\[0\]"),
    ],
)
def test_what_would_vanish_is_refused(prompt, more, fields, named):
    with pytest.raises(openai.BadRequestError, match=named):
        prompt("known-roles", ASK, *more, **fields)


def test_a_documents_text_must_arrive_and_its_title_need_not(prompt):
    document = {"doc_id": 7, "title": "The weather in Norway", "text": "Cold."}
    assert prompt("documents", ASK, documents=[document]) == "<7>Cold.<user>Go."
    with pytest.raises(openai.BadRequestError, match=r"documents\[0\]"):
        prompt("documents", ASK, documents=[{"doc_id": 7, "content": "Cold."}])


def test_tools_reach_a_model_with_no_system_role(prompt):
    text = prompt("two-speakers", ASK, tools=TOOLS)
    assert text.startswith("<user>You can call") and "Tells it." in text and text.endswith("Go.")


def test_a_template_that_reads_only_parts_gets_them(prompt):
    begun = say("assistant", "So")
    assert prompt("only-parts", ASK, begun, continue_final_message=True) == "<user>Go.<assistant>So"


def test_numbers_keep_their_values(prompt):
    chance = random.Random(0)
    values = {"doubles": [chance.random() for _ in range(200)], "long": 25000000000000000001}
    for arguments in json.dumps(values), values:
        assert json.dumps(values) in prompt("known-roles", ASK, calling(arguments))
    tool = {"type": "function", "function": {"name": "f", "parameters": {"maximum": 2**64 - 1}}}
    assert json.dumps(tool) in prompt("known-roles", ASK, tools=[tool])


def test_arguments_that_were_cut_off_are_rendered(prompt):
    assert "buy mi" in prompt("known-roles", ASK, calling('{"text": "buy mi'))


def test_half_an_emoji_is_a_replacement_character(prompt):
    assert "Great \ufffd<" in prompt("known-roles", say("user", "Great \ud83d"))


def test_each_call_gets_a_turn_where_the_template_takes_only_one(prompt):
    results = [say("tool", "mild", tool_call_id="c1"), say("tool", "cold", tool_call_id="c0")]
    both = calling('{"city": "Oslo"}', '{"city": "Lima"}', content="I will look.")
    call = '<assistant>{"name": "weather", "parameters": {"city": "%s"}}'
    assert prompt("single-calls", ASK, both, *results) == (
        f"<user>Go.<assistant>I will look.{call % 'Oslo'}<tool>cold{call % 'Lima'}<tool>mild"
    )


@pytest.mark.parametrize("template", ["known-roles", "two-speakers"])
@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_an_earlier_thought_is_shown_under_either_name(prompt, template, field):
    assert "<think>Hm.</think>" in prompt(template, ASK, say("assistant", "So.", **{field: "Hm."}))


@pytest.mark.parametrize(
    ("fields", "end"),
    [
        ({"reasoning_effort": "none"}, "</think>\n\n"),
        ({"reasoning_effort": "high"}, "<think>\n"),
        ({"reasoning": {"effort": "none"}}, "</think>\n\n"),
        ({"thinking": {"type": "disabled"}}, "</think>\n\n"),
        ({"chat_template_kwargs": {"enable_thinking": None}}, "assistant\n"),
    ],
)
def test_the_effort_says_whether_to_think(prompt, fields, end):
    assert prompt("known-roles", ASK, **fields).endswith(end)
