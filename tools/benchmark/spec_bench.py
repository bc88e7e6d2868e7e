"""Compares proposers with plain decoding on real weights, with greedy or seeded requests.

For each category it prints tokens a step, and the speed-up of whole requests, prefill included.
Then it prints the acceptance at each depth, given that the depths before it were accepted; that
is the proposer's own only under --scheduler fcfs. It fails if any answer differs from plain
decoding's.
"""

import argparse
import shlex
import sys
import time
import zlib
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from serving import post, read_metrics, read_questions, serve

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


@dataclass
class Run:
    """One server's answers at one temperature."""

    answers: list[Answer]
    by_depth: list[float]


def ask(port: int, prompt: str, max_tokens: int, temperature: float) -> Answer:
    chat = [{"role": "user", "content": prompt}]
    fields = {"max_tokens": max_tokens, "temperature": temperature, "return_token_ids": True}
    fields["seed"] = zlib.crc32(prompt.encode())
    start = time.perf_counter()
    response = post(port, "/v1/chat/completions", messages=chat, **fields)
    seconds = time.perf_counter() - start
    tokens = response["choices"][0]["token_ids"]
    accepted = response["usage"].get("speculation", {}).get("accepted_tokens", 0)
    return Answer(tokens, len(tokens) - accepted, seconds)


def ask_together(
    port: int, prompts: list[str], max_tokens: int, temperature: float
) -> list[Answer]:
    """They share the time that the last one took."""
    with ThreadPoolExecutor(len(prompts)) as clients:
        answers = list(clients.map(lambda one: ask(port, one, max_tokens, temperature), prompts))
    seconds = max(answer.seconds for answer in answers) / len(answers)
    return [replace(answer, seconds=seconds) for answer in answers]


def acceptance_by_depth(before: dict[str, float], after: dict[str, float]) -> list[float]:
    names = ["num_drafts_total"]
    while (name := f"num_accepted_tokens_per_pos_total{len(names) - 1}") in after:
        names.append(name)
    reached = [after.get(name, 0) - before.get(name, 0) for name in names]
    return [accepted / tried for tried, accepted in pairwise(reached) if tried]


def answer_all(
    settings: list[str], prompts: list[str], temperature: float, args: argparse.Namespace
) -> list[Run]:
    """With a server for each setting. They take turns, and a different one goes first each time."""
    answers: list[list[Answer]] = [[] for _ in settings]
    common = [args.program, args.model, "--max-num-seqs", str(max(args.streams, 4))]
    with ExitStack() as servers:
        ports = []
        for flags in settings:
            ports.append(servers.enter_context(serve(*common, *shlex.split(flags)))[0])
            ask(ports[-1], "Warm up.", args.max_tokens, temperature)
        before = [read_metrics(port) for port in ports]
        turns = deque(zip(ports, answers, strict=True))
        for first in range(0, len(prompts), args.streams):
            together = prompts[first : first + args.streams]
            for port, own in turns:
                own += ask_together(port, together, args.max_tokens, temperature)
            turns.rotate()
        depths = map(acceptance_by_depth, before, map(read_metrics, ports))
        return list(map(Run, answers, depths))


def print_table(run: Run, plain: list[Answer], categories: dict[str, list[int]]) -> None:
    answers = run.answers
    print(f"  {'':15}prompts  tokens a step  tok/s  plain  speed-up  same text")
    for name, indexes in categories.items():
        tokens = sum(len(answers[i].tokens) for i in indexes)
        per_step = tokens / sum(answers[i].steps for i in indexes)
        rate = tokens / sum(answers[i].seconds for i in indexes)
        base = sum(len(plain[i].tokens) for i in indexes) / sum(plain[i].seconds for i in indexes)
        same = sum(answers[i].tokens == plain[i].tokens for i in indexes)
        figures = f"{per_step:15.2f}{rate:7.0f}{base:7.0f}{rate / base:10.2f}{same:11}"
        print(f"  {name:15}{len(indexes):7}{figures}")
    print("  accepted by depth:", *(f"{share:.3f}" for share in run.by_depth), flush=True)


def compare(variants: dict[str, str], temperature: float, args: argparse.Namespace) -> int:
    """Prints a table for each name and its server's flags. Returns how many answers differ."""
    questions = read_questions(args.questions)
    categories: dict[str, list[int]] = {}
    for index, question in enumerate(questions):
        name = "chat" if question["category"] in MT_BENCH else question["category"]
        categories.setdefault(name, []).append(index)
    categories["all"] = list(range(len(questions)))

    prompts = [question["turns"][0] for question in questions]
    settings = ["--no-speculation", *variants.values()]
    groups = [settings] if args.interleave else [[flags] for flags in settings]
    runs = (run for group in groups for run in answer_all(group, prompts, temperature, args))
    plain = next(runs).answers
    differing = 0
    for name, run in zip(variants, runs, strict=True):
        print(f"{name}, at temperature {temperature:g}")
        print_table(run, plain, categories)
        differing += sum(a.tokens != b.tokens for a, b in zip(run.answers, plain, strict=True))
    return differing


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def common_parser(description: str) -> argparse.ArgumentParser:
    """With all that `compare` reads."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("questions", type=Path, help="Spec-Bench's questions; the first turn of each is asked")
    add("--program", default="build/bin/outrider")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--max-tokens", type=positive, default=256)
    add("--streams", type=positive, default=1, help="prompts to ask at once")
    add(
        "--interleave",
        action="store_true",
        help="load all servers at once and alternate between them, for a machine with noisy timing",
    )
    return parser


def require_same_text(differing: int) -> None:
    if differing:
        sys.exit(f"{differing} answers differ from plain decoding's")


def main() -> None:
    parser = common_parser(__doc__)
    add = parser.add_argument
    add("variants", nargs="+", metavar="FLAGS", help="a server's flags as one word, or ''")
    add("--temperature", type=float, nargs="+", default=[0.0])
    args = parser.parse_args()
    variants = {flags or "no flag": flags for flags in args.variants}
    require_same_text(sum(compare(variants, one, args) for one in args.temperature))


if __name__ == "__main__":
    main()
