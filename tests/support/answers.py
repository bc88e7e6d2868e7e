"""Asks a Server for answers, and puts them in one form whichever route and framing carried them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field


@dataclass
class Answer:
    """Equal if a client cannot tell them apart, but for their counts and framing."""

    text: str
    tokens: list[int]
    finish_reason: str
    stop_reason: str | int | None
    prompt_tokens: list[int]
    # The route's lists, such as "content" or "token_logprobs". Empty unless they were asked for.
    logprobs: dict[str, list]
    # For the whole request.
    speculation: dict[str, int] = field(compare=False)
    cached_tokens: int = field(compare=False)
    # The text of each event; one for an answer that was not streamed.
    pieces: list[str] = field(compare=False)


def each(function, values):
    """Maps the values to their results, asking all at once so that the server batches them."""
    values = list(values)
    with ThreadPoolExecutor(len(values)) as pool:
        return dict(zip(values, pool.map(function, values), strict=True))


def ask(server, prompt, /, **fields):
    [answer] = ask_all(server, prompt, **fields)
    return answer


def ask_all(server, prompt, /, *, stream=False, **fields):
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
    by_index = {}
    for event in events:
        for choice in event.choices:
            by_index.setdefault(choice.index, []).append(choice)
    answers = []
    for index in range(len(by_index)):
        prompt_tokens = (events if chat else by_index[index])[0].prompt_token_ids
        answers.append(_join(by_index[index], prompt_tokens, last.usage, chat, stream))

    prompts = answers[:: fields.get("n", 1)]
    assert last.usage.prompt_tokens == sum(len(answer.prompt_tokens) for answer in prompts)
    assert last.usage.completion_tokens == sum(len(answer.tokens) for answer in answers)
    assert last.usage.total_tokens == last.usage.prompt_tokens + last.usage.completion_tokens
    return answers


def _join(choices, prompt_tokens, usage, chat, stream):
    assert all(choice.finish_reason is None for choice in choices[:-1])
    if chat:
        messages = [choice.delta if stream else choice.message for choice in choices]
        assert messages[0].role == "assistant"
        pieces = [message.content for message in messages]
    else:
        pieces = [choice.text for choice in choices]
    logprobs = {}
    for choice in choices:
        for name, items in (choice.logprobs.to_dict() if choice.logprobs else {}).items():
            logprobs.setdefault(name, []).extend(items)
    return Answer(
        text="".join(pieces),
        tokens=[token for choice in choices for token in choice.token_ids],
        finish_reason=choices[-1].finish_reason,
        stop_reason=choices[-1].stop_reason,
        prompt_tokens=prompt_tokens,
        logprobs=logprobs,
        speculation=usage.speculation,
        cached_tokens=usage.prompt_tokens_details.cached_tokens,
        pieces=pieces,
    )
