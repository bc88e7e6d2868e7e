"""Compares proposers with plain decoding on real weights, with greedy requests.

For each category it prints tokens a step, and the speed-up of whole requests, prefill included.
It fails if any answer differs from plain decoding's.
"""

import argparse
import shlex
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from serving import post, read_questions, serve

MT_BENCH = {
    "writing",
    "roleplay",
    "reasoning",
    "math",
    "coding",
    "extraction",
    "stem",
    "humanities",
}


@dataclass
class Answer:
    tokens: list[int]
    steps: int
    seconds: float


def ask(port: int, prompt: str, max_tokens: int) -> Answer:
    chat = [{"role": "user", "content": prompt}]
    fields = {"max_tokens": max_tokens, "temperature": 0, "return_token_ids": True}
    start = time.perf_counter()
    response = post(port, "/v1/chat/completions", messages=chat, **fields)
    seconds = time.perf_counter() - start
    tokens = response["choices"][0]["token_ids"]
    accepted = response["usage"].get("speculation", {}).get("accepted_tokens", 0)
    return Answer(tokens, len(tokens) - accepted, seconds)


def ask_together(port: int, prompts: list[str], max_tokens: int) -> list[Answer]:
    """They share the time that the last one took."""
    with ThreadPoolExecutor(len(prompts)) as clients:
        answers = list(clients.map(lambda prompt: ask(port, prompt, max_tokens), prompts))
    seconds = max(answer.seconds for answer in answers) / len(answers)
    return [replace(answer, seconds=seconds) for answer in answers]


def answer_all(
    settings: list[str], prompts: list[str], args: argparse.Namespace
) -> list[list[Answer]]:
    """With a server for each setting. They take turns, and a different one goes first each time."""
    answers: list[list[Answer]] = [[] for _ in settings]
    common = [args.program, args.model, "--max-num-seqs", str(max(args.streams, 4))]
    with ExitStack() as servers:
        ports = []
        for flags in settings:
            ports.append(servers.enter_context(serve(*common, *shlex.split(flags)))[0])
            ask(ports[-1], "Warm up.", args.max_tokens)
        turns = deque(zip(ports, answers, strict=True))
        for first in range(0, len(prompts), args.streams):
            for port, own in turns:
                own += ask_together(port, prompts[first : first + args.streams], args.max_tokens)
            turns.rotate()
    return answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("questions", type=Path, help="Spec-Bench's questions; the first turn of each is asked")
    add("variants", nargs="+", metavar="FLAGS", help="a server's speculation flags, as one word")
    add("--program", default="build/bin/outrider")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--max-tokens", type=int, default=256)
    add("--streams", type=int, default=1, help="prompts to ask at once")
    add(
        "--interleave",
        action="store_true",
        help="load all servers at once and alternate between them, for a machine with noisy timing",
    )
    args = parser.parse_args()
    if args.streams < 1:
        parser.error("--streams must be at least 1")
    questions = read_questions(args.questions)
    categories: dict[str, list[int]] = {}
    for index, question in enumerate(questions):
        name = "chat" if question["category"] in MT_BENCH else question["category"]
        categories.setdefault(name, []).append(index)
    categories["all"] = list(range(len(questions)))

    prompts = [question["turns"][0] for question in questions]
    settings = ["", *args.variants]
    if args.interleave:
        plain, *others = answer_all(settings, prompts, args)
    else:
        plain, *others = [answer_all([flags], prompts, args)[0] for flags in settings]

    differing = 0
    for flags, answers in zip(args.variants, others, strict=True):
        print(f"{flags}\n  {'':15}prompts  tokens a step  tok/s  plain  speed-up  same text")
        for name, indexes in categories.items():
            tokens = sum(len(answers[i].tokens) for i in indexes)
            per_step = tokens / sum(answers[i].steps for i in indexes)
            rate = tokens / sum(answers[i].seconds for i in indexes)
            base = sum(len(plain[i].tokens) for i in indexes) / sum(
                plain[i].seconds for i in indexes
            )
            same = sum(answers[i].tokens == plain[i].tokens for i in indexes)
            figures = f"{per_step:15.2f}{rate:7.0f}{base:7.0f}{rate / base:10.2f}{same:11}"
            print(f"  {name:15}{len(indexes):7}{figures}", flush=True)
        differing += sum(a.tokens != b.tokens for a, b in zip(answers, plain, strict=True))
    if differing:
        sys.exit(f"{differing} answers differ from plain decoding's")


if __name__ == "__main__":
    main()
