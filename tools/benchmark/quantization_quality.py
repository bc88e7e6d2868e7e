"""Measures what quantizing costs in perplexity and in draft acceptance, on real weights."""

import argparse
import math
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from serving import post, read_questions, serve

FORMATS = ["fp8", "int8", "int4", "nf4"]
VERIFIERS = ["rejection_sampler", "typical_acceptance_sampler"]
ARTICLES, ARTICLE_TOKENS = 6, 512
PROMPTS, ANSWER_TOKENS, TEMPERATURE = 24, 64, 0.7
LIMITS = ["--max-model-len", "1024", "--max-num-seqs", str(PROMPTS)]


def perplexity(port: int, articles: list[str]) -> float:
    cut = {"truncate_prompt_tokens": ARTICLE_TOKENS, "truncation_side": "right"}
    scored = post(
        port, "/v1/completions", prompt=articles, echo=True, logprobs=0, max_tokens=0, **cut
    )
    logprobs = [p for choice in scored["choices"] for p in choice["logprobs"]["token_logprobs"][1:]]
    return math.exp(-statistics.fmean(logprobs))


def acceptance(port: int, prompts: list[str]) -> float:
    def ask(seed: int) -> Any:
        chat = [{"role": "user", "content": prompts[seed]}]
        sampling = {"max_tokens": ANSWER_TOKENS, "temperature": TEMPERATURE, "seed": seed}
        return post(port, "/v1/chat/completions", messages=chat, **sampling)["usage"]["speculation"]

    with ThreadPoolExecutor(len(prompts)) as pool:
        counts = list(pool.map(ask, range(len(prompts))))
    return float(
        sum(c["accepted_tokens"] for c in counts) / sum(c["drafted_tokens"] for c in counts)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path, help="Spec-Bench's questions, a JSON object a line")
    parser.add_argument("--program", default="build/bin/outrider")
    parser.add_argument("--target", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--draft", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--formats", nargs="+", default=FORMATS, help="beside 16 bits")
    args = parser.parse_args()
    formats = ["none", *args.formats]
    questions = read_questions(args.questions)
    articles = [q["turns"][0] for q in questions if q["category"] == "summarization"][:ARTICLES]
    short = [q["turns"][0] for q in questions if len(q["turns"][0]) < 200]
    prompts = short[:: max(len(short) // PROMPTS, 1)][:PROMPTS]

    for model in [args.draft, args.target]:
        values = []
        for method in formats:
            plain = [*LIMITS, "--no-speculation"]
            with serve(args.program, model, *plain, "--quantization", method) as (port, _):
                values.append(perplexity(port, articles))
            print(
                f"{model}, {method}: perplexity {values[-1]:.3f}, x {values[-1] / values[0]:.3f}",
                flush=True,
            )

    pairs = [(method, "none") for method in formats] + [("none", method) for method in formats[1:]]
    for target, draft in pairs:
        flags = [args.target, *LIMITS, "--quantization", target, "--num-speculative-tokens", "1"]
        flags += ["--speculative-model", args.draft, "--speculative-model-quantization", draft]
        flags += ["--scheduler", "fcfs"]
        for verifier in VERIFIERS:
            with serve(args.program, *flags, "--spec-decoding-acceptance-method", verifier) as (
                port,
                _,
            ):
                print(
                    f"target {target}, draft {draft}, {verifier}: {acceptance(port, prompts):.3f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
