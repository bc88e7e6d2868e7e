"""Requests that keep to the stated limits, and cost the server as much as they can."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from serving import Body


@dataclass(frozen=True)
class Case:
    """What heavy clients send, each on a connection of its own and all at once."""

    bodies: list[Body]
    flags: tuple[str, ...] = ()
    # The clients leave after this many seconds.
    patience: float | None = None
    # The shell command that takes the log over once the server is up.
    log_reader: str = "cat"


def _ask(**fields: Any) -> Body:
    return {"prompt": "Once", "max_tokens": 30, "seed": 1} | fields


def _string(min_length: int) -> Body:
    return _ask(guided_json={"type": "string", "minLength": min_length})


def _ids(count: int, seed: int = 0) -> list[int]:
    return random.Random(seed).choices(range(100, 40_000), k=count)


def _words(size: int) -> str:
    return ("a few plain words, " * (size // 19 + 1))[:size]


def _labels(count: int) -> list[str]:
    rng = random.Random(0)
    return ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz ", k=16)) for _ in range(count)]


def _echo(size: int) -> Body:
    messages = [{"role": "assistant", "content": _words(size)}]
    return dict(messages=messages, echo=True, n=128, truncate_prompt_tokens=8, max_tokens=4)


def _long_answers(tokens: int, **fields: Any) -> Body:
    return _ask(max_tokens=tokens, ignore_eos=True, **fields)


# Each takes the number to divide its size by.
CASES: dict[str, Callable[[int], Case]] = {
    "words": lambda by: Case([_ask(guided_regex=rf"(\w+\s?){{1,{50 // by}}}")]),
    "words-n": lambda by: Case([_ask(guided_regex=rf"(\S+\s*){{1,{200 // by}}}", n=64)]),
    "optional": lambda by: Case([_ask(guided_regex=f"(.?){{{400 // by}}}")]),
    "long-prompts": lambda by: Case(
        [_ask(prompt=_ids(131_000 // by, seed), n=128, max_tokens=16) for seed in range(42)]
    ),
    "many-answers": lambda by: Case(
        [_long_answers(500 // by, prompt=[f"Story {i}" for i in range(16)], n=128)]
    ),
    "too-long": lambda by: Case([_ask(prompt=_words(16_000_000 // by))] * 12),
    "many-bodies": lambda by: Case([_ask(prompt=_words(16_000_000 // by))] * 300),
    "left-compiles": lambda by: Case([_string(2000 // by - i) for i in range(8)], patience=0.5),
    "min-length": lambda by: Case([_string(1000 // by)]),
    "labels": lambda by: Case([_ask(guided_choice=_labels(4096 // by))]),
    "echo": lambda by: Case([_echo(16_000_000 // by)]),
    "logprobs": lambda by: Case([_long_answers(2000 // by, n=128, logprobs=20)]),
    "prompt-logprobs": lambda by: Case(
        [_ask(prompt=_ids(8000 // by), n=128, prompt_logprobs=2, max_tokens=1)]
    ),
    "fixed-drafts": lambda by: Case(
        [_long_answers(500 // by, n=128, speculation={"fixed": True})],
        flags=("--speculative-model", "[ngram]", "--forbid-fixed-drafts"),
    ),
    "paused-log": lambda by: Case(
        [_ask(max_tokens=-1)] * (2000 // by), log_reader="tail --pid=$$ --follow /dev/null"
    ),
    "closed-log": lambda by: Case([_ask(max_tokens=-1)] * (2000 // by), log_reader="true"),
}
