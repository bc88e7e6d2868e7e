"""The routes, through the OpenAI client."""

import json
import math

import openai
import pytest

from support.answers import ask, ask_all
from support.server import Server, wait_until

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
STORY = "Once upon a time"


def test_health_and_models(plain, smollm2):
    assert plain.client.get(f"{plain.url}/health", cast_to=object) == {"status": "ok"}
    [model] = plain.client.models.list()
    assert model.id == model.root == str(smollm2("135M"))
    assert json.loads(plain.get("/version")[1])["version"].count(".") == 2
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


@pytest.mark.parametrize("stream", [False, True])
def test_a_batch_with_n_choices_holds_the_answers_of_its_prompts(ngram, stream):
    fields = {"temperature": 1.5, "seed": 3, "max_tokens": 5}
    answers = ask_all(ngram, [STORY, "The sea"], n=2, stream=stream, **fields)
    assert answers[::2] == [ask(ngram, STORY, **fields), ask(ngram, "The sea", **fields)]
    assert len({answer.text for answer in answers}) == 4


def test_echo_scores_a_prompt_as_generating_it_did(plain):
    made = ask(plain, STORY, max_tokens=6, logprobs=2, temperature=1, seed=1)
    scored = ask(plain, STORY + made.text, max_tokens=0, logprobs=2, echo=True)
    assert (scored.text, scored.tokens) == (STORY + made.text, [])
    assert scored.logprobs["token_logprobs"][0] is None
    for name in ["tokens", "token_logprobs", "top_logprobs"]:
        assert scored.logprobs[name][-6:] == made.logprobs[name]
    for token, offset in zip(
        scored.logprobs["tokens"], scored.logprobs["text_offset"], strict=True
    ):
        assert scored.text.startswith(token, offset)


def test_logprobs_are_those_of_transformers(plain, smollm2, device):
    import torch
    import transformers

    body = plain.post(
        "/v1/completions",
        prompt="The sky is plaid",
        max_tokens=1,
        prompt_logprobs=3,
        return_token_ids=True,
    )
    [choice] = body["choices"]
    tokens = choice["prompt_token_ids"]

    def score(dtype):
        model = transformers.AutoModelForCausalLM.from_pretrained(smollm2("135M"), dtype=dtype)
        with torch.no_grad():
            return model(torch.tensor([tokens])).logits[0, :-1].float().log_softmax(-1)

    rows = score(torch.float32)
    # A GPU may stray as far as transformers itself does in bfloat16.
    error = 1e-3 if device == "cpu" else (score(torch.bfloat16) - rows).abs().max().item()
    first, *listed = choice["prompt_logprobs"]
    assert first is None
    for token, row, entries in zip(tokens[1:], rows, listed, strict=True):
        assert str(token) in entries and len(entries) in (3, 4)
        for key, entry in entries.items():
            exact = row[int(key)].item()
            assert entry["logprob"] == pytest.approx(exact, abs=error)
            assert (
                (row > exact + 2 * error).sum() < entry["rank"] <= (row > exact - 2 * error).sum()
            )


def test_chat_logprobs_list_the_likeliest_first(plain):
    answer = ask(plain, QUESTION, logprobs=True, top_logprobs=3, max_completion_tokens=4)
    entries = answer.logprobs["content"]
    assert "".join(entry["token"] for entry in entries) == answer.text
    for entry in entries:
        top = [other["logprob"] for other in entry["top_logprobs"]]
        assert top == sorted(top, reverse=True) and top[0] == entry["logprob"]
        assert len(top) == 3 and sum(map(math.exp, top)) <= 1.0001


def test_usage_can_come_with_every_event(ngram):
    options = {"include_usage": True, "continuous_usage_stats": True}
    events = ngram.client.completions.create(
        model=ngram.model,
        prompt="a b c a b c a",
        temperature=0,
        stream=True,
        stream_options=options,
        extra_body={"return_token_ids": True, "n": 2},
    )
    *pieces, last = events
    totals = [0, 0]
    for event in pieces:
        [choice] = event.choices
        totals[choice.index] += len(choice.token_ids)
        assert event.usage.completion_tokens == totals[choice.index]
    assert last.usage.completion_tokens == sum(totals) == 32


def test_tokenize_and_detokenize(plain):
    text = "a🦩 <|im_end|>"
    body = plain.post("/tokenize", prompt=text, return_token_strs=True)
    assert (body["count"], body["max_model_len"]) == (len(body["tokens"]), 256)
    assert (body["tokens"][-1], body["token_strs"][-1]) == (2, "<|im_end|>")
    assert plain.post("/detokenize", tokens=body["tokens"]) == {"prompt": text}
    chat = plain.post("/tokenize", messages=QUESTION)
    assert chat["tokens"] == ask(plain, QUESTION, max_tokens=1).prompt_tokens


def test_a_request_id_comes_back_and_cannot_forge_a_log_line(plain):
    create = plain.client.completions.with_raw_response.create
    fields = {"model": plain.model, "prompt": STORY, "max_tokens": 1}
    response = create(extra_headers={"X-Request-Id": "mine"}, **fields)
    assert (response.headers["X-Request-Id"], response.parse().id) == ("mine", "cmpl-mine")
    response = create(extra_body={"request_id": "a\r\nForged: 1"}, **fields)
    assert "Forged" not in response.headers
    plain.wait_for_log("cmpl-a%0D%0AForged: 1 finished")


def test_defaults_come_from_generation_config(build_dir, dummy_flags):
    defaults = '\ufeff{"top_k": 1,\r\n\r\n "max_new_tokens": 5}\r\n'
    (dummy_flags[0] / "generation_config.json").write_text(defaults)
    with Server(build_dir, *dummy_flags) as server:
        greedy = ask(server, QUESTION)
        assert len(greedy.tokens) == 5
        assert ask(server, QUESTION, temperature=2, seed=1) == greedy
        assert ask(server, QUESTION, temperature=2, seed=1, top_k=-1) != greedy


@pytest.mark.parametrize(
    ("fields", "status", "param", "message"),
    [
        ({"use_beam_search": True}, 400, "use_beam_search", "use_beam_search is not supported"),
        ({"top_p": 2}, 400, "top_p", "top_p must be"),
        ({"prompt": [5] * 300}, 400, "prompt", "300 tokens.*256"),
        ({"prompt": "a" * 2**20}, 400, "prompt", "maximum context length is 256"),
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
        wait_until(lambda: server.metric("vllm:kv_cache_usage_perc") == 0)
        assert server.metric("vllm:request_success_total", finished_reason="abort") == 3
        assert ask(server, QUESTION, max_tokens=4, ignore_eos=True) == before
