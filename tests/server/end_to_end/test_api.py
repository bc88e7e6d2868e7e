"""The routes, through the OpenAI client."""

import openai
import pytest

from support.answers import ask
from support.server import Server

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
STORY = "Once upon a time"


def test_health_and_models(plain, smollm2):
    assert plain.client.get(f"{plain.url}/health", cast_to=object) == {"status": "ok"}
    [model] = plain.client.models.list()
    assert model.id == model.root == str(smollm2("135M"))
    assert f"curl {plain.url}/v1/chat/completions" in plain.log


def test_chat_answers_and_ends_on_the_end_token(plain):
    answer = ask(plain, QUESTION, skip_special_tokens=False)
    assert "Paris" in answer.text and "<|im_end|>" not in answer.text
    assert (answer.finish_reason, answer.tokens[-1]) == ("stop", 2)
    assert ask(plain, QUESTION, stream=True) == answer
    assert "France" not in plain.log

    limit = len(answer.tokens) + 1
    longer = ask(plain, QUESTION, ignore_eos=True, skip_special_tokens=False, max_tokens=limit)
    assert longer.text.startswith(answer.text + "<|im_end|>")
    assert (longer.finish_reason, len(longer.tokens)) == ("length", limit)


def test_completion_is_the_same_streamed_or_from_token_ids(plain):
    answer = ask(plain, STORY)
    assert (answer.finish_reason, len(answer.tokens)) == ("length", 16)
    streamed = ask(plain, answer.prompt_tokens, stream=True)
    assert streamed == answer
    assert len(streamed.pieces) == 16


def test_a_seed_fixes_the_answer(plain, ngram):
    def sample(server, **fields):
        return ask(server, STORY, temperature=2, max_tokens=6, **fields)

    answer = sample(plain, seed=7)
    assert sample(ngram, seed=7, stream=True) == answer
    assert sample(plain, seed=8) != answer
    assert sample(plain) != sample(plain)


@pytest.mark.parametrize(
    ("fields", "status", "param", "message"),
    [
        ({"n": 2}, 400, "n", "n is not supported"),
        ({"top_p": 2}, 400, None, "top_p must be"),
        ({"prompt": [5] * 300}, 400, None, "300 tokens.*256"),
        ({"model": "other"}, 404, "model", "`other` does not exist"),
    ],
)
def test_a_bad_request_gets_a_nested_error(plain, fields, status, param, message):
    with pytest.raises(openai.APIStatusError, match=message) as caught:
        ask(plain, STORY, stream=True, **fields)
    error = caught.value.response.json()["error"]
    assert (caught.value.status_code, error["code"], error["param"]) == (status, status, param)
    assert error["type"] == {400: "BadRequestError", 404: "NotFoundError"}[status]


def test_clients_that_leave_free_the_only_slot(build_dir, dummy_flags):
    with Server(build_dir, *dummy_flags) as server:
        before = ask(server, QUESTION, max_tokens=4, ignore_eos=True)
        endless = {"model": server.model, "messages": QUESTION, "extra_body": {"ignore_eos": True}}
        create = server.client.chat.completions.create

        with create(stream=True, **endless) as running:
            next(running)
            create(stream=True, **endless).close()
            with pytest.raises(openai.APITimeoutError):
                create(timeout=0.5, **endless)
            server.wait_for_log(r"(?s)(cancelled: \d+ prompt tokens, 0 generated.*){2}")
        server.wait_for_log(r"cancelled: \d+ prompt tokens, [1-9]")
        assert ask(server, QUESTION, max_tokens=4, ignore_eos=True) == before
