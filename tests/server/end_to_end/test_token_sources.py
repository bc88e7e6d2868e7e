"""return_token_sources, on real weights."""

import openai
import pytest

from support.server import Server

LINE = "The café's owl 🦉 sleeps by day, and hunts by night.\n"
FIELDS = {"prompt": 3 * LINE, "max_tokens": 24, "temperature": 0}


@pytest.fixture(scope="module")
def server(build_dir, model_flags):
    with Server(
        build_dir, *model_flags, "--spec-method", "suffix", "--scheduler", "fcfs"
    ) as server:
        yield server


def complete(server, stream=False, **fields):
    fields = FIELDS | {"return_token_sources": True, "return_token_ids": True} | fields
    return server.client.completions.create(model="", prompt="", stream=stream, extra_body=fields)


@pytest.mark.parametrize("fields", [{}, {"stop": "by night"}, {"logprobs": 1}])
def test_a_stream_has_an_event_for_each_token_and_adds_up_to_the_whole(server, fields):
    response = complete(server, **fields)
    [whole] = response.choices
    assert len(whole.token_sources) == response.usage.completion_tokens
    assert set(whole.token_sources) == {None, "suffix"} and whole.token_sources[0] is None
    assert whole.token_sources.count("suffix") == response.usage.speculation["accepted_tokens"]

    events = [event.choices[0] for event in complete(server, stream=True, **fields)]
    assert [event.token_ids for event in events] == [[token] for token in whole.token_ids]
    assert "".join(event.text for event in events) == whole.text
    assert [event.finish_reason for event in events[-2:]] == [None, whole.finish_reason]
    assert events[-1].stop_reason == whole.stop_reason
    if "logprobs" in fields:
        assert [event.logprobs.tokens for event in events] == [[t] for t in whole.logprobs.tokens]


def test_each_token_has_the_text_that_plain_decoding_gives_it(server):
    off = {"speculation": {"max_draft_tokens": 0}}
    plain, drafted = ([e.choices[0] for e in complete(server, True, **more)] for more in (off, {}))
    assert "🦉" in "".join(event.text for event in plain)
    assert [event.text for event in drafted] == [event.text for event in plain]
    assert {event.token_sources[0] for event in plain} == {None}
    assert {event.token_sources[0] for event in drafted} == {None, "suffix"}


def test_a_steps_accepted_tokens_come_before_the_models_own(self_drafting):
    sources = complete(self_drafting, max_tokens=9).choices[0].token_sources
    assert sources == [None, *2 * [*3 * ["draft_model"], None]]


@pytest.mark.parametrize(
    ("fields", "source"),
    [
        ({"structured_outputs": {"choice": [LINE]}}, "grammar"),
        ({"prediction": {"type": "content", "content": 2 * LINE}}, "prediction"),
    ],
)
def test_drafts_with_no_proposer_are_named(plain, fields, source):
    assert set(complete(plain, **fields).choices[0].token_sources) == {None, source}


def test_it_is_only_for_those_who_ask(server):
    assert "token_sources" not in complete(server, return_token_sources=None).choices[0].to_dict()
    assert complete(server, max_tokens=0).choices[0].token_sources == []
    with pytest.raises(openai.BadRequestError, match="return_token_sources must be"):
        complete(server, return_token_sources="yes")
