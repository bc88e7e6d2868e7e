"""Compares the acceptance gauge under the default scheduler with a run of fixed drafts.

Both get the same prompts and seeds, as many as the gauge covers. It fails if they differ by more
than the tolerance.
"""

import argparse
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from serving import post, read_metrics, read_questions, serve

ANSWERS = 20


@dataclass
class Reading:
    gauge: float
    efficiency: float
    tokens: int
    proposed: int
    verified: int
    accepted: int


def measure(port: int, prompts: list[str], streams: int, **fields: float) -> Reading:
    def ask(seed: int) -> None:
        chat = [{"role": "user", "content": prompts[seed]}]
        post(port, "/v1/chat/completions", messages=chat, seed=seed, **fields)

    before = read_metrics(port)
    with ThreadPoolExecutor(streams) as clients:
        list(clients.map(ask, range(len(prompts))))
    after = read_metrics(port)
    counters = [f"num_{name}_tokens_total" for name in ("emitted", "draft", "verified", "accepted")]
    counts = [round(after[name] - before[name]) for name in counters]
    return Reading(after["draft_acceptance_rate"], after["efficiency"], *counts)


def compare(flags: str, prompts: list[str], args: argparse.Namespace) -> list[float]:
    """Prints a row for each temperature and load, and returns the gauge's errors."""
    command = [args.program, *shlex.split(flags)]
    fields = [{"temperature": one, "max_tokens": args.max_tokens} for one in args.temperature]
    with serve(*command, "--scheduler", "fcfs") as (port, _):
        fixed = [measure(port, prompts, ANSWERS, **one) for one in fields]
    print(flags)
    print("  temperature  streams  fixed  gauge   error  accepted/verified  efficiency's error")
    errors = []
    with serve(*command) as (port, _):
        for streams in args.streams:
            for one, truth in zip(fields, fixed, strict=True):
                found = measure(port, prompts, streams, **one)
                errors.append(found.gauge - truth.gauge)
                plain = f"{found.accepted / found.verified:.3f}" if found.verified else "-"
                print(
                    f"  {one['temperature']:11}{streams:9}{truth.gauge:7.3f}{found.gauge:7.3f}"
                    f"{errors[-1]:+8.3f}{plain:>19}{found.efficiency - truth.efficiency:+20.3f}"
                    f"  ({found.proposed} proposed for {found.tokens} tokens)",
                    flush=True,
                )
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("questions", type=Path, help="Spec-Bench's questions; some first turns are asked")
    add("servers", nargs="+", metavar="FLAGS", help="a model and its proposer's flags, as one word")
    add("--program", default="build/bin/outrider")
    add("--max-tokens", type=int, default=40)
    add("--max-characters", type=int, default=200, help="longer questions are passed over")
    add("--temperature", type=float, nargs="+", default=[0, 0.8])
    add("--streams", type=int, nargs="+", default=[1, 4])
    add("--tolerance", type=float, default=0.05)
    args = parser.parse_args()
    if min(args.streams) < 1:
        parser.error("--streams must be at least 1")
    turns = [question["turns"][0] for question in read_questions(args.questions)]
    short = [turn for turn in turns if len(turn) <= args.max_characters]
    if len(short) < ANSWERS:
        parser.error(f"it needs {ANSWERS} questions within --max-characters, and has {len(short)}")
    prompts = [short[index * len(short) // ANSWERS] for index in range(ANSWERS)]

    errors = [error for flags in args.servers for error in compare(flags, prompts, args)]
    if misses := sum(abs(error) > args.tolerance for error in errors):
        sys.exit(f"{misses} of {len(errors)} readings are off by more than {args.tolerance}")


if __name__ == "__main__":
    main()
