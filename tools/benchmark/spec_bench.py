"""Compares proposers with plain decoding on real weights, one greedy request at a time.

For each category it prints tokens a step, and the speed-up of whole requests, prefill included.
It fails if any answer differs from plain decoding's.
"""

import argparse
import shlex
import sys
import time
from dataclasses import dataclass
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("questions", type=Path, help="Spec-Bench's questions; the first turn of each is asked")
    add("variants", nargs="+", metavar="FLAGS", help="a server's speculation flags, as one word")
    add("--program", default="build/bin/outrider")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--max-tokens", type=int, default=256)
    args = parser.parse_args()
    questions = read_questions(args.questions)
    categories: dict[str, list[int]] = {}
    for index, question in enumerate(questions):
        name = "chat" if question["category"] in MT_BENCH else question["category"]
        categories.setdefault(name, []).append(index)
    categories["all"] = list(range(len(questions)))

    def answer_all(flags: str) -> list[Answer]:
        with serve(args.program, args.model, "--max-num-seqs", "4", *shlex.split(flags)) as served:
            ask(served[0], "Warm up.", args.max_tokens)
            return [ask(served[0], one["turns"][0], args.max_tokens) for one in questions]

    plain = answer_all("")
    differing = 0
    for flags in args.variants:
        answers = answer_all(flags)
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
