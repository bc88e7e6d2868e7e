"""gpt-oss's and Gemma 4's markers are special tokens, which a model must write and end at."""

import json

import pytest
from tokenizers import Tokenizer

from support.paths import ROOT
from support.schemas import record
from support.server import Server
from support.tiny_files import TOKENIZER

TEMPLATES = ROOT / "tests/server/api/dialects/templates"
HARMONY = ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"]
GEMMA = ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>']
TOOL = {"type": "function", "function": {"name": "f", "parameters": record(a={"const": "b"})}}


@pytest.mark.parametrize(
    ("template", "markers", "ends"),
    [
        ("channels.jinja", HARMONY, ["<|call|>", "<|return|>"]),
        ("quoted-calls.jinja", GEMMA, ["<turn|>", "<|tool_response>"]),
    ],
)
def test_with_no_flag_and_no_listed_end_token(build_dir, dummy_flags, template, markers, ends):
    tokenizer = Tokenizer.from_file(str(TOKENIZER))
    tokenizer.add_special_tokens(markers + ends)
    tokenizer.save(str(dummy_flags[0] / "tokenizer.json"))
    with Server(build_dir, *dummy_flags, "--chat-template", TEMPLATES / template) as server:

        def answer(liked, **fields):
            bias = {tokenizer.token_to_id(token): 100 for token in liked}
            messages = [{"role": "user", "content": "hi"}]
            fields |= {"logit_bias": bias, "temperature": 0, "max_tokens": 80}
            return server.client.chat.completions.create(model="", messages=messages, **fields)

        for end in ends:
            assert answer([end]).usage.completion_tokens == 1
        assert answer(markers[-1:]).choices[0].finish_reason == "length"
        # The letter c chooses the commentary channel, so that no thought runs on.
        forced = answer(
            [*markers, "c"],
            tools=[TOOL],
            tool_choice={"type": "function", "function": {"name": "f"}},
        )
    [call] = forced.choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"a": "b"}
