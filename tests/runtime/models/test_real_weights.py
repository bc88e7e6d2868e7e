"""Models with their real weights, served over HTTP, against transformers in float32."""

import json
import os
import subprocess

import pytest
import torch
import transformers

from support.answers import ask
from support.server import Server

# Set OUTRIDER_TEST_SIZES=135M,360M,1.7B to compare them all.
SIZES = os.environ.get("OUTRIDER_TEST_SIZES", "135M").split(",")
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
PROMPTS = [
    "Explain in a few sentences why the sky is blue.",
    "Write a Python function that reverses a linked list.",
    "Translate into French: The weather is lovely today, and we are going to the market.",
]
MAX_TOKENS = 48
# Little memory, so that other tests fit on the GPU too.
LIMITS = ["--max-model-len", 512, "--num-gpu-blocks-override", 256]


def chat(prompt):
    return [{"role": "user", "content": prompt}]


# In 16 bits the runner-up may win if its logit is within `near_tie`. Rounding moves a mixture's
# further, since it may change a router's choice, so Granite runs in the finer type too.
@pytest.mark.parametrize(
    ("name", "dtype", "near_tie"),
    [(GRANITE, "bfloat16", 1.0), (GRANITE, "float16", 0.1)]
    + [(f"HuggingFaceTB/SmolLM2-{size}-Instruct", "bfloat16", 0.5) for size in SIZES],
)
def test_greedy_text_matches_transformers(build_dir, real_model, device, name, dtype, near_tie):
    if device == "cpu" and dtype == "float16":
        pytest.skip("the CPU computes in float32")
    folder = real_model(name)
    flags = ["--device", device, *LIMITS, "--dtype", dtype]
    with Server(build_dir, folder, *flags) as server:
        answers = [ask(server, chat(prompt), max_tokens=MAX_TOKENS) for prompt in PROMPTS]

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for prompt, answer in zip(PROMPTS, answers, strict=True):
        ids = tokenizer.apply_chat_template(chat(prompt), add_generation_prompt=True)["input_ids"]
        # If each token is the best after those before it, greedy decoding gives the same text.
        with torch.no_grad():
            logits = model(torch.tensor([ids + answer.tokens])).logits[0, len(ids) - 1 : -1]
        chosen = logits[range(len(answer.tokens)), answer.tokens]
        assert len(answer.tokens) > 10
        assert (logits.max(dim=1).values - chosen).max() <= (near_tie if device == "cuda" else 0)
        assert answer.text == tokenizer.decode(answer.tokens, skip_special_tokens=True)


def test_granite_calls_a_tool_in_its_own_form(build_dir, real_model, device):
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tool = {"name": "get_weather", "description": "Gives a city's weather.", "parameters": city}
    with Server(build_dir, real_model(GRANITE), "--device", device, *LIMITS) as server:
        reply = server.client.chat.completions.create(
            model=server.model,
            messages=chat("What is the weather in Paris?"),
            tools=[{"type": "function", "function": tool}],
            temperature=0,
            max_tokens=MAX_TOKENS,
        )
    [call] = reply.choices[0].message.tool_calls
    assert call.function.name == "get_weather"
    assert json.loads(call.function.arguments) == {"city": "Paris"}


@pytest.mark.parametrize("size", ["135M", "360M"])
def test_a_real_draft_model_changes_no_answer(build_dir, smollm2, device, size):
    flags = ["--device", device, "--speculative-model", smollm2("135M"), *LIMITS]
    flags += ["--scheduler", "fcfs"]
    with Server(build_dir, smollm2(size), *flags) as server:
        for prompt, temperature in zip(PROMPTS, [0, 0.7, 1], strict=True):
            fields = {"max_tokens": 32, "temperature": temperature, "seed": 7}
            plain = ask(server, chat(prompt), speculation={"max_draft_tokens": 0}, **fields)
            drafted = ask(server, chat(prompt), **fields)
            assert drafted.tokens == plain.tokens
            assert plain.speculation["drafted_tokens"] == 0
            share = drafted.speculation["accepted_tokens"] / drafted.speculation["drafted_tokens"]
            assert share > (0.8 if size == "135M" else 0.1)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_logits_do_not_depend_on_the_batch(probe, smollm2, device):
    settings = {"OUTRIDER_TEST_DEVICE": device, "OUTRIDER_TEST_MODEL": str(smollm2("135M"))}
    command = [probe("engine_test"), "--run_test=model/AndForAGivenModel"]
    subprocess.run(command, env=os.environ | settings, check=True)
