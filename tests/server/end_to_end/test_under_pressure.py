"""Answers do not depend on neighbours, preemption, restarts or the end of a context."""

import pytest

from support.answers import ask, each
from support.server import Server, wait_until

MARKERS = ["zebra", "quartz", "violin", "harbour", "pepper", "glacier"]
PROSE = ["The sea", "In 1850,", "My favourite", "To cook rice,", "Dear Sir,", "Physics is"]
SEEDED = {"temperature": 1, "seed": 7, "max_tokens": 40, "ignore_eos": True}


@pytest.fixture(scope="module")
def cramped(build_dir, smollm2, device):
    """Its pages hold two requests of the full context, and its drafter's context is shorter."""
    limits = ["--max-model-len", 64, "--num-gpu-blocks-override", 8, "--max-num-seqs", 8]
    speculation = ["--speculative-model", smollm2("135M"), "--num-speculative-tokens", 3]
    speculation += ["--speculative-max-model-len", 32, "--max-num-batched-tokens", 32]
    speculation += ["--scheduler", "fcfs"]
    with Server(build_dir, smollm2("135M"), "--device", device, *limits, *speculation) as server:
        yield server


def test_rows_of_a_batch_are_not_mixed_up(plain, ngram):
    prompts = [f"one {marker} two three, " * 3 + "one" for marker in MARKERS] + PROSE
    together = each(lambda prompt: ask(ngram, prompt, max_tokens=10), prompts)
    for prompt, answer in together.items():
        assert answer == ask(plain, prompt, max_tokens=10)
        assert [m for m in MARKERS if m in answer.text] == [m for m in MARKERS if m in prompt]


def test_a_seed_survives_neighbours_and_preemption_in_another_process(plain, cramped):
    def sample(prompt):
        fields = SEEDED if prompt in PROSE[:3] else SEEDED | {"seed": None}
        return ask(cramped, prompt, stream=True, **fields)

    answers = each(sample, PROSE)
    assert cramped.metric("vllm:num_preemptions_total") > 0
    expected = each(lambda prompt: ask(plain, prompt, **SEEDED), PROSE[:3])
    assert {prompt: answers[prompt] for prompt in expected} == expected
    wait_until(lambda: cramped.metric("vllm:kv_cache_usage_perc") == 0)


def test_only_requests_past_the_drafters_context_lose_drafts(plain, cramped):
    counter = "outrider_requests_past_draft_context_total"
    before = cramped.metric(counter)

    def run(server, length):
        # The short one goes on until its drafter has had room to catch up.
        return ask(server, [30] * length, max_tokens=24 if length == 4 else 6, ignore_eos=True)

    answers = each(lambda length: run(cramped, length), [4, 29, 32, 50])
    assert cramped.metric(counter) == before + 3
    assert answers == each(lambda length: run(plain, length), answers)
    drafted = [answers[length].speculation["drafted_tokens"] > 0 for length in (4, 32, 50)]
    assert drafted == [True, False, False]


def test_drafts_shrink_at_the_end_of_the_context(plain, speculating):
    text = plain.post("/tokenize", prompt="one two three four five " * 60)["tokens"]
    expected = ask(plain, text[:250], max_tokens=100)
    assert (len(expected.tokens), expected.finish_reason) == (6, "length")
    for server in speculating:
        assert ask(server, text[:250], max_tokens=100) == expected
    last = ask(speculating[0], text[:255], max_tokens=100)
    assert (last.tokens, last.finish_reason) == (expected.tokens[-1:], "length")
