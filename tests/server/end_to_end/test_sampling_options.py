"""Each sampling option acts, and gives the same answer with every proposer as with none."""

import openai
import pytest

from support.answers import ask, ask_all, each

TICKS = "tick " * 24 + "tick"
WORDS = "ant bee cat dog eel fox gnu hen ibis jay"
COPY = f"{WORDS}\n{WORDS}\nant"
STORY = "Once upon a time there was a time when there was a"
QUESTION = [{"role": "user", "content": "What is the capital of France? What is the capital?"}]
# In SmolLM2's vocabulary.
END, NEWLINE = 2, 198
HOT = {"temperature": 1.5, "seed": 7}

# Each is a prompt, the fields of a request, and what to add to them.
CASES = {
    "temperature": (STORY, {"seed": 7}, {"temperature": 1}),
    "seed": (STORY, HOT, {"seed": 8}),
    "top_p": (STORY, HOT, {"top_p": 0.5}),
    "top_k": (STORY, HOT, {"top_k": 3}),
    "min_p": (STORY, HOT, {"min_p": 0.2}),
    "repetition_penalty": (COPY, {}, {"repetition_penalty": 1.8}),
    "frequency_penalty": (TICKS, {}, {"frequency_penalty": 2}),
    "negative_frequency_penalty": (STORY, {}, {"frequency_penalty": -2}),
    "presence_penalty": (STORY, {}, {"presence_penalty": -2}),
    "logit_bias": (COPY, {}, {"logit_bias": {str(NEWLINE): -100}}),
    "min_tokens": (QUESTION, {}, {"min_tokens": 16}),
    "ignore_eos": (QUESTION, {}, {"ignore_eos": True}),
    "stop": (COPY, {}, {"stop": ["fox"], "include_stop_str_in_output": True}),
    "stop_token_ids": (COPY, {}, {"stop_token_ids": [NEWLINE]}),
    "n": (STORY, HOT, {"n": 2}),
    "logprobs": (COPY, {"temperature": 0.9, "seed": 1}, {"logprobs": 5}),
    "chat_logprobs": (QUESTION, {}, {"logprobs": True, "top_logprobs": 5}),
    "echo": (STORY, {"logprobs": 1}, {"echo": True}),
}


def run(server, name, *, with_option=True, stream=False):
    prompt, fields, option = CASES[name]
    fields = fields | option if with_option else fields
    return ask_all(server, prompt, max_tokens=18, stream=stream, **fields)


@pytest.fixture(scope="module")
def expected(plain):
    return each(lambda name: run(plain, name), CASES)


def test_every_option_changes_the_answer(plain, expected):
    without = each(lambda name: run(plain, name, with_option=False), CASES)
    assert [name for name in CASES if without[name] == expected[name]] == []


@pytest.mark.parametrize("kind", range(3), ids=["ngram", "self_drafting", "always_wrong"])
def test_speculation_changes_no_answer(speculating, kind, expected):
    answers = each(lambda name: run(speculating[kind], name, stream=True), CASES)
    for name in CASES:
        assert answers[name] == expected[name], name
    counts = [choices[0].speculation for choices in answers.values()]
    accepted = [one["accepted_tokens"] > 0 for one in counts]
    # A short answer may end before a draft model has caught up.
    assert [any(accepted), sum(accepted) > len(CASES) / 2, not any(accepted)][kind]
    assert kind != 2 or all(one["drafted_tokens"] > 0 for one in counts)


def test_a_banned_token_never_appears_in_a_run(expected, ngram):
    assert NEWLINE in ask(ngram, COPY, max_tokens=18).tokens
    assert NEWLINE not in expected["logit_bias"][0].tokens


def test_min_tokens_holds_the_end_back(expected):
    assert END in expected["ignore_eos"][0].tokens[:16]
    assert END not in expected["min_tokens"][0].tokens[:16]


def test_a_min_p_of_one_is_greedy(ngram):
    assert ask(ngram, COPY, temperature=1, min_p=1) == ask(ngram, COPY)


def test_sampled_requests_vary_beside_greedy_ones_that_do_not(plain, self_drafting):
    def sample(server, seed):
        temperature = 1.2 if seed % 4 else 0
        return ask(server, STORY, max_tokens=5, temperature=temperature, seed=seed)

    answers = each(lambda seed: sample(self_drafting, seed), range(16))
    assert answers == each(lambda seed: sample(plain, seed), range(16))
    # The first token comes from the prefill, and would vary even if verifying were greedy.
    endings = {seed: tuple(answer.tokens[1:]) for seed, answer in answers.items()}
    assert len({ending for seed, ending in endings.items() if seed % 4}) >= 10
    assert len({ending for seed, ending in endings.items() if seed % 4 == 0}) == 1


def test_the_most_stop_tokens_leave_room_for_the_models_own(plain):
    ids = list(range(40000, 41024))
    assert ask(plain, "One, two,", max_tokens=2, stop_token_ids=ids).finish_reason == "length"
    with pytest.raises(openai.BadRequestError, match="stop_token_ids may have at most 1024"):
        ask(plain, "One, two,", stop_token_ids=[*ids, 5])
