"""Asks a Server for an answer, and puts it in one form whichever route and framing carried it."""

from dataclasses import dataclass, field


@dataclass
class Answer:
    """Two answers are equal if a client cannot tell them apart, speculation and framing aside."""

    text: str
    tokens: list[int]
    finish_reason: str
    prompt_tokens: list[int]
    speculation: dict[str, int] = field(compare=False)
    # The text of each event; one for an answer that was not streamed.
    pieces: list[str] = field(compare=False)


def ask(server, prompt, /, *, stream=False, **fields):
    """Greedy unless told otherwise. A list of messages goes to the chat route."""
    chat = isinstance(prompt[0], dict)
    route = server.client.chat.completions if chat else server.client.completions
    fields = {"temperature": 0, "return_token_ids": True, **fields}
    if stream:
        fields["stream_options"] = {"include_usage": True}
    subject = {"messages" if chat else "prompt": prompt}
    response = route.create(model=server.model, stream=stream, extra_body=fields, **subject)

    if stream:
        *events, last = response
        assert last.choices == []
    else:
        events, last = [response], response
    choices = [event.choices[0] for event in events]
    assert all(choice.finish_reason is None for choice in choices[:-1])
    if chat:
        messages = [choice.delta if stream else choice.message for choice in choices]
        assert messages[0].role == "assistant"
        pieces = [message.content for message in messages]
    else:
        pieces = [choice.text for choice in choices]

    answer = Answer(
        text="".join(pieces),
        tokens=[token for choice in choices for token in choice.token_ids],
        finish_reason=choices[-1].finish_reason,
        prompt_tokens=(events if chat else choices)[0].prompt_token_ids,
        speculation=last.usage.speculation,
        pieces=pieces,
    )
    assert last.usage.prompt_tokens == len(answer.prompt_tokens)
    assert last.usage.completion_tokens == len(answer.tokens)
    assert last.usage.total_tokens == len(answer.prompt_tokens) + len(answer.tokens)
    return answer
