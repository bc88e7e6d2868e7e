"""Damaged weights, overflows and stuck grammars are errors, in the real program."""

import json
import math
import shutil
import struct
import subprocess

import openai
import pytest

from support.answers import ask, each
from support.paths import ROOT
from support.server import TIMEOUT_SECONDS, Server

TINY = ROOT / "tests/releases/0.1.0/trainer"
TARGET = TINY / "target"
VOCABULARY = json.loads((TARGET / "tokenizer.json").read_text())["model"]["vocab"]
EMBEDDING = "model.embed_tokens.weight"
UP = "model.layers.1.mlp.up_proj.weight"
ERRORS = "outrider_request_errors_total"
CORRUPTED = "vllm:corrupted_requests_total"


def changed_copy(source, folder, name, value, row=0):
    """A copy of a bfloat16 model, with `value` at the start of a tensor's row."""
    shutil.copytree(source, folder)
    data = bytearray((folder / "model.safetensors").read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    tensor = json.loads(data[8:start])[name]
    at = start + tensor["data_offsets"][0] + 2 * row * tensor["shape"][-1]
    data[at : at + 2] = struct.pack("<f", value)[2:]
    (folder / "model.safetensors").write_bytes(data)
    return folder


@pytest.fixture(scope="module")
def flags(device):
    return ["--device", device, "--num-gpu-blocks-override", 64, "--scheduler", "fcfs"]


@pytest.fixture(scope="module")
def generate(build_dir, flags):
    def run(model, *more, prompt="abc"):
        command = [build_dir / "bin/outrider", "generate", model, *flags, *more]
        command += ["--raw", "--max-tokens", 4, "--prompt", prompt]
        words = [str(word) for word in command]
        return subprocess.run(words, capture_output=True, errors="replace", timeout=TIMEOUT_SECONDS)

    return run


@pytest.fixture(scope="module")
def fragile_model(tmp_path_factory):
    """It overflows after a "q", and has no token for a "z"."""
    folder = tmp_path_factory.mktemp("fragile") / "model"
    changed_copy(TARGET, folder, EMBEDDING, 1e30, row=VOCABULARY["q"])
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"z":', '"yy":'))
    return folder


@pytest.fixture(scope="module")
def fragile(build_dir, fragile_model, flags):
    with Server(build_dir, fragile_model, *flags) as server:
        yield server


@pytest.mark.parametrize(
    ("source", "name", "value", "more"),
    [
        ("target", UP, math.nan, []),
        ("target", "lm_head.weight", math.inf, []),
        ("target", "model.norm.weight", -math.inf, []),
        ("target", UP, math.nan, ["--quantization", "int4"]),
        ("target", UP, math.inf, [TARGET, "--speculative-model"]),
        ("head", "fc.weight", math.nan, [TARGET, "--speculative-model"]),
    ],
)
def test_a_weight_that_is_not_finite_stops_the_start(generate, tmp_path, source, name, value, more):
    model = changed_copy(TINY / source, tmp_path / source, name, value)
    result = generate(*more, model) if TARGET in more else generate(model, *more)
    assert result.returncode == 1
    assert f"tensor {name} holds {'NaN' if math.isnan(value) else 'infinity'}" in result.stderr


def test_generate_exits_with_the_cause(generate, fragile_model):
    result = generate(fragile_model, prompt="aqc")
    assert (result.returncode, result.stdout) == (1, "")
    assert "logits at position 3 are not finite" in result.stderr


@pytest.mark.parametrize(
    "fields", [{}, {"stream": True}, {"n": 3}, {"echo": True, "logprobs": 1, "max_tokens": 0}]
)
def test_an_overflow_fails_its_own_request_and_is_counted(fragile, fields):
    usual = {"max_tokens": 100, "ignore_eos": True, "logit_bias": {VOCABULARY["q"]: -100}}

    def answer(prompt):
        if "q" not in prompt:
            return ask(fragile, prompt, **usual)
        with pytest.raises(openai.APIError, match="not finite") as failure:
            ask(fragile, prompt, **fields)
        return failure.value.body["code"]

    expected = {"abc": answer("abc"), "aqc": 500, "cba": answer("cba")}
    before = fragile.metric(ERRORS, status=500)
    assert each(answer, expected) == expected
    assert fragile.metric(ERRORS, status=500) == before + 1
    assert fragile.get("/health")[0] == 200


@pytest.mark.parametrize("drafts", [0, 5])
def test_tokens_before_an_overflow_arrive_and_may_end_the_answer(fragile, drafts):
    fields = {"guided_choice": ["abcqde"], "speculation": {"max_draft_tokens": drafts}}
    stream = fragile.client.completions.create(
        model=fragile.model, prompt="a", stream=True, extra_body=fields
    )
    pieces = []
    with pytest.raises(openai.APIError, match="position 5 are not finite"):
        pieces.extend(event.choices[0].text for event in stream)
    assert "".join(pieces) == "abcq"
    assert (len(pieces) < 4) == (drafts > 0)

    before = fragile.metric(CORRUPTED)
    answer = ask(fragile, "a", stop="q", **fields)
    assert (answer.text, answer.finish_reason) == ("abc", "stop")
    assert fragile.metric(CORRUPTED) == before > 0


def test_a_grammar_with_no_token_left_is_an_error(fragile):
    with pytest.raises(openai.InternalServerError, match="allows no token"):
        ask(fragile, "a", guided_choice=["abzc"])


def test_banning_every_token_is_refused(fragile):
    with pytest.raises(openai.BadRequestError, match="every token is a stop token"):
        ask(fragile, "a", min_tokens=2, stop_token_ids=list(VOCABULARY.values()))
