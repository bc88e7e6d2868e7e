"""Has the chat model that an Outrider server serves invent prompts for outrider-train.

The model continues its own chat template from the point where a user's message begins. Most
samples are given their first words, to spread them over many kinds of request. Repeats and
unfinished samples are dropped. A file that exists keeps its prompts, and is filled up to --count.

Some prompts are about a long document, which the model writes too: they ask for a summary, a
rewrite or a fact. --documents 0 leaves them out.

Prompts from your own traffic, if you have them, make a better drafter.
"""

import argparse
import json
import math
import random
from collections import Counter
from pathlib import Path

from api_client import Client, Json, Refusal, report_refusals
from console import (
    Failure,
    HelpWithDefaults,
    add_server_flags,
    api_key,
    bounded,
    progress_bar,
    run_program,
    say,
)
from document_prompts import invent_document_prompts
from prompt_file import read_prompts
from prompt_openings import MIN_P, choose_opening

MARKER = "WHAT-THE-USER-SAYS"
FEWEST_ADDED_WORDS = 2
# The model is given up on when it needs more samples than this for each prompt.
MOST_SAMPLES_A_PROMPT = 10


def user_turn_prefix(client: Client) -> str:
    """The chat template's text up to the first word of the user's message."""
    chat = {"messages": [{"role": "user", "content": MARKER}]}
    tokens = client.ask("/tokenize", chat)["tokens"]
    text: str = client.ask("/detokenize", {"tokens": tokens})["prompt"]
    if MARKER not in text:
        raise Failure(f"the chat template does not show the user's message: {text!r}")
    return text.partition(MARKER)[0]


def sample_request(text: str, seed: int, args: argparse.Namespace) -> tuple[str, Json]:
    return "/v1/completions", {
        "prompt": text,
        "add_special_tokens": False,
        "max_tokens": args.max_tokens,
        "temperature": args.temperature,
        "min_p": MIN_P,
        "seed": seed,
    }


def fingerprint(text: str) -> str:
    return " ".join(text.casefold().split())


def flaw_of(opening: str, choice: Json, seen: set[str]) -> str | None:
    if choice["finish_reason"] != "stop":
        return "unfinished"
    if len(choice["text"].split()) < FEWEST_ADDED_WORDS:
        return "too short"
    return "repeated" if fingerprint(opening + choice["text"]) in seen else None


def read_earlier(path: Path) -> set[str]:
    if not path.exists() or path.stat().st_size == 0:
        return set()
    data = path.read_bytes()
    if not (data.startswith(b'{"messages"') and data.endswith(b"\n")):
        raise Failure(f"{path} is not a whole file from this program: choose another --output")
    chats = [prompt.fields.get("messages") for prompt in read_prompts(path)]
    return {fingerprint(str(chat[-1].get("content"))) for chat in chats if chat}


def invent(client: Client, args: argparse.Namespace) -> None:
    prefix = user_turn_prefix(client)
    seen = read_earlier(args.output)
    # A run that fills up a file must not draw the first run's samples again.
    chance = random.Random(f"{args.seed} {len(seen)}")
    missing = max(args.count - len(seen), 0)
    samples_left = MOST_SAMPLES_A_PROMPT * missing
    dropped: Counter[str] = Counter()
    refusals: list[tuple[str, Refusal]] = []
    refused_documents: list[tuple[str, Refusal]] = []
    sampled = kept = 0
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with (
        args.output.open("a", buffering=1) as file,
        progress_bar("Inventing", total=args.count, initial=len(seen), unit="prompt") as bar,
    ):

        def keep(text: str) -> None:
            file.write(json.dumps({"messages": [{"role": "user", "content": text}]}) + "\n")
            seen.add(fingerprint(text))
            bar.update()

        for outcome in invent_document_prompts(
            client, round(args.documents * missing), args.document_tokens, args.temperature, chance
        ):
            if isinstance(outcome, Refusal):
                refused_documents.append(("a document", outcome))
            elif fingerprint(outcome) in seen:
                dropped["repeated"] += 1
            else:
                keep(outcome)
        while len(seen) < args.count and samples_left > 0:
            wanted = math.ceil((args.count - len(seen)) * (sampled + 1) / (kept + 1))
            openings = [choose_opening(chance) for _ in range(min(wanted, samples_left))]
            samples_left -= len(openings)
            requests = [sample_request(prefix + o, chance.getrandbits(63), args) for o in openings]
            for index, reply in client.ask_all(requests):
                sampled += 1
                if isinstance(reply, Refusal):
                    refusals.append((f"sample {sampled}", reply))
                elif flaw := flaw_of(openings[index], reply["choices"][0], seen):
                    dropped[flaw] += 1
                else:
                    keep((openings[index] + reply["choices"][0]["text"]).strip())
                    kept += 1
                    if len(seen) == args.count:
                        break
            if len(refusals) == sampled:
                break
    report_refusals(refused_documents + refusals)
    if dropped:
        say("Dropped: " + ", ".join(f"{count} {flaw}" for flaw, count in dropped.most_common()))
    if len(seen) < args.count:
        raise Failure(f"{sampled} samples gave only {kept} prompts, which are in {args.output}")
    print(f"{args.output} holds {len(seen)} prompts")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=HelpWithDefaults)
    add = parser.add_argument
    add("--output", type=Path, required=True, metavar="FILE", help="gets JSON Lines of chats")
    add("--count", type=bounded(int, 1), default=30000, metavar="N", help="prompts wanted")
    add("--max-tokens", type=bounded(int, 1), default=384, metavar="N", help="in a short prompt")
    add("--documents", type=bounded(float, 0, 1), default=0.2, metavar="SHARE", help="of prompts")
    add(
        "--document-tokens",
        type=bounded(int, 1),
        default=1024,
        metavar="N",
        help="most in a document, up to half of the server's context",
    )
    add("--temperature", type=bounded(float, 0), default=1.0, metavar="N", help="of the samples")
    add("--seed", type=int, default=0, metavar="N", help="for the first words and the samples")
    add_server_flags(parser)
    args = parser.parse_args()
    invent(Client(args.base_url, api_key(args), args.concurrency), args)


if __name__ == "__main__":
    run_program(main)
