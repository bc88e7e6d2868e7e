"""One client's large request leaves the server to the others."""

import openai
import pytest

from support.server import Server, wait_until

# Its answers fill the four slots for as long as a test lasts.
ENDLESS = {"prompt": [[i] for i in range(16)], "n": 128, "max_tokens": 500, "stream": True}


@pytest.fixture
def shared(build_dir, tiny):
    flags = ["--scheduling-policy", "priority", "--forbid-fixed-drafts"]
    with Server(build_dir, *tiny, *flags) as server:
        yield server


def complete(server, **fields):
    return server.post("/v1/completions", **fields)


def test_a_newcomer_and_a_lower_priority_take_a_slot(shared):
    alone = complete(shared, prompt="Hello", max_tokens=4, seed=1)["choices"]
    with shared.client.completions.create(model=shared.model, **ENDLESS):
        wait_until(lambda: shared.metric("vllm:num_requests_running") == 4)
        assert complete(shared, prompt="Hello", max_tokens=4, seed=1)["choices"] == alone
        assert shared.metric("vllm:num_requests_waiting") > 1500
        urgent = complete(shared, prompt="Hello", max_tokens=4, seed=1, n=4, priority=-1)
        assert urgent["choices"][0] == alone[0]
        assert shared.metric("vllm:num_preemptions_total") >= 4
    wait_until(lambda: shared.metric("outrider_host_memory_used_bytes") == 0)


@pytest.mark.parametrize("stream", [False, True])
def test_every_choice_has_the_logprobs_of_a_prompt_that_is_scored_once(shared, stream):
    prompts = [list(range(first, first + 16 * 20 + 1)) for first in (0, 1)]
    prompts = [[token % 256 for token in prompt] for prompt in prompts]
    fields = {"model": shared.model, "echo": True, "logprobs": 2, "max_tokens": 1, "seed": 1}
    response = shared.client.completions.create(prompt=prompts, n=8, stream=stream, **fields)
    choices = [event.choices[0] for event in response] if stream else response.choices
    assert shared.metric("vllm:iteration_tokens_total_sum") == 2 * (16 * 20 + 8)
    assert sorted(choice.index for choice in choices) == list(range(16))
    alone = [shared.client.completions.create(prompt=one, **fields).choices[0] for one in prompts]
    for choice in choices:
        expected = alone[choice.index // 8].logprobs.token_logprobs
        assert choice.logprobs.token_logprobs[:-1] == expected[:-1]


def test_a_refusal_is_logged_without_the_clients_words(shared):
    for fields in {"speculation": {"fixed": True}}, {"logit_bias": {"7": "secret"}}:
        with pytest.raises(openai.BadRequestError):
            complete(shared, prompt="secret", **fields)
    assert shared.get("/secret")[0] == 404
    shared.stop()
    assert [
        line.partition(" info ")[2] for line in shared.log.splitlines() if "Refused" in line
    ] == [
        "Refused /v1/completions with 400, for the field speculation",
        "Refused /v1/completions with 400, for the field logit_bias",
        "Refused an unknown route with 404",
    ]
