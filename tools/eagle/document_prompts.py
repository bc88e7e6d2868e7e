"""Prompts about long documents, which the served model writes first."""

import random
import re
from collections.abc import Iterator

from api_client import Client, Json, Refusal
from prompt_openings import MIN_P, fill_blanks

# With no chat template, a model goes on from these as a web page would, and not as an assistant.
BEGINNINGS = [
    "{place} (news agency) -", "Police in {place} said on", "A {place} family has",
    "Officials in {place} have announced", "The club's manager said after Saturday's",
    "A court in {place} heard", "Shares in a {place} bank", "A new study of {topic} has found",
    "{name}, 34, from {place},", "From the encyclopedia: {topic}\n\n", "The history of {place}",
    "The film was released in", "The song was written by", "The series was first broadcast",
    "The battle began", "Born in {place} in", "The championship was held in {place}",
    "Annual report on {topic}\n\n", "Abstract\n\nResearch in {topic}", "Chapter 1\n\n{name}",
    "Minutes of the meeting on {topic}\n\n", "Interview with {name}\n\n", "Dear {name},\n\n",
]  # fmt: skip
TASKS = [
    "Summarize this text.\n\n{}", "Write a short summary of this article:\n{}", "Sum this up: {}",
    "{}\n\nSummarize the text above.", "{}\n\nWhat are the main points?",
    "Give the gist in three sentences: {}", "{}\n\nList the people, places and dates in this text.",
    "Rewrite this in simpler words:\n\n{}",
]  # fmt: skip
QUESTION_SHARE = 0.4
QUESTION_WORDS = ["Who", "What", "When", "Where", "Why", "How", "How many", "Which"]
QUESTION_TOKENS = 32
QUESTION_TASKS = [
    "{}\n\n{}", "{}\n\nQuestion: {}", "Answer from this text.\n\n{}\n\n{}",
    "Context:\n{}\n\nUsing the context, answer this: {}",
]  # fmt: skip
WHOLE_SENTENCES = re.compile(r"(?s).*[.!?。](?=\s)")


def invent_document_prompts(
    client: Client, count: int, most_tokens: int, temperature: float, chance: random.Random
) -> Iterator[str | Refusal]:
    """Yields `count` outcomes. A document has from a third of `most_tokens` to all of them."""

    def continuation(text: str, **fields: object) -> tuple[str, Json]:
        sampling = {"temperature": temperature, "min_p": MIN_P, "seed": chance.getrandbits(63)}
        return "/v1/completions", {"prompt": text} | sampling | fields

    if context := client.context_length():
        # The rest is for the task and its answer.
        most_tokens = min(most_tokens, context // 2)
    beginnings = [fill_blanks(chance.choice(BEGINNINGS), chance) for _ in range(count)]
    lengths = [chance.randint(most_tokens // 3 + 1, most_tokens) for _ in range(count)]
    # Drawn before any reply, so that the order of arrival changes nothing.
    tasks = [chance.choice(TASKS) for _ in range(count)]
    questions = {
        index: (chance.choice(QUESTION_TASKS), chance.choice(QUESTION_WORDS))
        for index in range(count)
        if chance.random() < QUESTION_SHARE
    }

    requests = [
        continuation(beginning, min_tokens=length, max_tokens=length)
        for beginning, length in zip(beginnings, lengths, strict=True)
    ]
    documents = {}
    for index, reply in client.ask_all(requests):
        if isinstance(reply, Refusal):
            yield reply
            continue
        document = _whole_sentences(beginnings[index] + reply["choices"][0]["text"])
        if index in questions:
            documents[index] = document
        else:
            yield tasks[index].format(document)

    asked = [(documents[index], *questions[index]) for index in sorted(documents)]
    requests = [
        continuation(
            f"{document}\n\nA question about this text: {word}",
            max_tokens=QUESTION_TOKENS,
            stop=["?", "\n"],
        )
        for document, _, word in asked
    ]
    for index, reply in client.ask_all(requests):
        document, task, word = asked[index]
        if isinstance(reply, Refusal):
            yield reply
        else:
            yield task.format(document, f"{word}{reply['choices'][0]['text']}?")


def _whole_sentences(text: str) -> str:
    found = WHOLE_SENTENCES.match(text)
    return found[0] if found and 2 * found.end() > len(text) else text
