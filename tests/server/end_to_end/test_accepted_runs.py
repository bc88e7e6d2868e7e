"""Answers that end inside a run of accepted tokens equal those of a server that never drafts."""

import pytest

from support.answers import ask, each

DRAFT_TOKENS = 8
LONGEST = 2 * DRAFT_TOKENS + 2
WORDS = "ant bee cat dog eel fox gnu hen ibis jay"
COPY = f"{WORDS}\n{WORDS}\nant"


@pytest.fixture(params=["ngram", "always_wrong"])
def drafting(request, ngram, always_wrong):
    return {"ngram": ngram, "always_wrong": always_wrong}[request.param]


@pytest.fixture(scope="module")
def copied(plain):
    answer = ask(plain, COPY, max_tokens=LONGEST)
    assert answer.text.startswith(WORDS.removeprefix("ant"))
    return answer


def test_a_copy_comes_in_runs_with_one_event_for_each(ngram, copied):
    answer = ask(ngram, COPY, max_tokens=LONGEST, stream=True)
    assert answer == copied
    accepted = answer.speculation["accepted_tokens"]
    assert DRAFT_TOKENS <= accepted <= answer.speculation["drafted_tokens"]
    assert len(answer.pieces) <= LONGEST - accepted + 1


def test_a_request_can_turn_speculation_off(ngram, copied):
    answer = ask(ngram, COPY, max_tokens=4, speculation={"max_draft_tokens": 0})
    assert answer.tokens == copied.tokens[:4]
    assert answer.speculation == {"steps": 0, "drafted_tokens": 0, "accepted_tokens": 0}


def test_any_token_can_be_the_stop_token(drafting, plain, copied):
    texts = ask(plain, COPY, max_tokens=LONGEST, stream=True).pieces
    answers = each(
        lambda token: ask(drafting, COPY, max_tokens=LONGEST, stop_token_ids=[token], stream=True),
        set(copied.tokens[: 2 * DRAFT_TOKENS]),
    )
    for token, answer in answers.items():
        index = copied.tokens.index(token)
        assert (answer.tokens, answer.stop_reason) == (copied.tokens[: index + 1], token)
        assert (answer.text, answer.finish_reason) == ("".join(texts[:index]), "stop")


def test_a_stop_string_is_found_anywhere_in_a_run(drafting, plain, copied):
    # The last is longer than any one run.
    stops = ["bee", "dog", "x gn", "jay", WORDS.removeprefix("ant bee ")]
    expected = each(lambda stop: ask(plain, COPY, max_tokens=LONGEST, stop=stop), stops)
    answers = each(
        lambda stop: ask(drafting, COPY, max_tokens=LONGEST, stop=stop, stream=True), stops
    )
    assert answers == expected
    for stop, answer in answers.items():
        assert (answer.text, answer.finish_reason) == (copied.text.partition(stop)[0], "stop")
        assert answer.speculation["accepted_tokens"] < len(answer.tokens)


def test_a_stop_string_cuts_every_record_and_the_next_turn_is_unchanged(drafting, plain):
    def two_turns(server):
        chat = [
            {"role": "user", "content": f"Repeat this: {WORDS}"},
            {"role": "assistant", "content": f"{WORDS}\nant"},
        ]
        fields = {"logprobs": True, "top_logprobs": 2, "stream": True, "max_tokens": 12}
        first = ask(server, chat, continue_final_message=True, stop="dog", **fields)
        chat[-1]["content"] += first.text
        return first, ask(server, [*chat, {"role": "user", "content": "Go on."}], **fields)

    first, second = two_turns(drafting)
    assert (first, second) == two_turns(plain)
    assert first.speculation["drafted_tokens"] > 0
    assert (first.text, first.stop_reason) == (" bee cat ", "dog")
    assert [entry["token"] for entry in first.logprobs["content"]] == [" bee", " cat", " dog"]


def test_max_tokens_is_exact(drafting, copied):
    answers = each(lambda limit: ask(drafting, COPY, max_tokens=limit), range(1, LONGEST + 1))
    for limit, answer in answers.items():
        assert (answer.tokens, answer.finish_reason) == (copied.tokens[:limit], "length")


def test_a_cut_inside_a_character_is_valid_text(ngram, plain):
    line = "a🦩鬱𠮷é"
    prompt = f"{line}\n{line}\n{line}\na"
    limits = [2, 3, 5, 8, 9, 12]
    expected = each(lambda limit: ask(plain, prompt, max_tokens=limit), limits)
    answers = each(lambda limit: ask(ngram, prompt, max_tokens=limit, stream=True), limits)
    assert answers == expected
    assert answers[12].text.startswith(line[1:])
    assert answers[12].speculation["accepted_tokens"] > 0
    assert any(answer.text.endswith("\ufffd") for answer in answers.values())
    for answer in answers.values():
        assert answers[12].text.startswith(answer.text.rstrip("\ufffd"))


def test_logprobs_hold_the_true_bytes_of_a_split_character(ngram):
    line = "a🦩鬱𠮷é"
    chat = [{"role": "assistant", "content": f"{line}\n{line}\n{line}\na"}]
    answer = ask(ngram, chat, continue_final_message=True, logprobs=True, max_tokens=2, stream=True)
    entries = answer.logprobs["content"]
    spelled = b"".join(bytes(entry["bytes"]) for entry in entries)
    assert answer.text == "\ufffd" and "🦩".encode().startswith(spelled)
    assert entries[0]["token"].startswith("bytes:\\xf0")
