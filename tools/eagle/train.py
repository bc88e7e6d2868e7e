"""Trains an EAGLE-3 head or a DFlash block drafter for the model that an Outrider server serves.

The server answers the prompts, the drafter learns to draft those answers, and the output folder
gets it in the speculators layout. The answers are kept there too, in answers.jsonl, and a later run
asks only for those that are missing. Ctrl-C during training saves the drafter as it stands.

The prompt file is plain text, with a user's message on each line, or else JSON Lines or a JSON
array of these:
  {"messages": [{"role": "user", "content": "..."}]}      a chat; a last answer is dropped
  {"conversations": [{"from": "human", "value": "..."}]}  the same, in ShareGPT's form
  {"turns": ["...", "..."]}                               Spec-Bench; the first turn is asked
  {"prompt": "..."}                                       text to continue, with no chat template
A record's other fields that shape a prompt or an answer, such as "system", "tools" and "stop", are
sent with it. If you have no prompts, outrider-invent-prompts has the model write some.

The last table scores answers that were held out. Its accuracy is a draft step's, given that the
steps before it were right, and its tokens a step are for greedy chains that end at that step.
"""

import argparse
from pathlib import Path

from answer_file import AnswerFile
from api_client import Client
from console import (
    Failure,
    HelpWithDefaults,
    add_server_flags,
    api_key,
    bounded,
    run_program,
    timed,
)
from prompt_file import read_prompts

HEAD_FILES = ("config.json", "model.safetensors")
# The flags whose defaults depend on --kind. Only a block drafter has those that a head lacks.
DEFAULTS = {"eagle3": {"draft_steps": 4}, "dflash": {"draft_steps": 8, "layers": 3, "anchors": 64}}
BLOCK_SIZES = range(2, 49)  # What the server runs.


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=HelpWithDefaults)
    add = parser.add_argument
    add("--prompts", type=Path, required=True, metavar="FILE", help="what the server answers")
    add("--output", type=Path, required=True, metavar="DIR", help="for the answers and drafter")
    add("--kind", choices=list(DEFAULTS), default="eagle3", help="a head, or a block drafter")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--overwrite", action="store_true", help="replace a drafter that is already there")
    add("--resume", action="store_true", help="or train it further, with a new schedule")
    add = parser.add_argument
    add(
        "--phase",
        choices=["all", "answer", "train"],
        default="all",
        help="train uses the kept answers and no server, which can then free the GPU",
    )
    add_server_flags(parser)

    def number(
        group: "argparse._ActionsContainer",
        flag: str,
        least: float,
        default: float | None,
        text: str,
    ) -> None:
        kind = bounded(int, least) if isinstance(least, int) else bounded(float, least)
        group.add_argument(flag, type=kind, default=default, metavar="N", help=text)

    group = parser.add_argument_group("the answers")
    number(group, "--max-tokens", 2, None, "most in an answer (default: a line's own, or 512)")
    number(
        group, "--temperature", 0.0, None, "best near your clients' (default: a line's own, or 0)"
    )

    group = parser.add_argument_group("the drafter")
    group.add_argument("--model", help="the target's folder or hub name (default: the server's)")
    number(group, "--draft-vocab-size", 1, 32000, "most tokens that it knows: the commonest")
    number(group, "--intermediate-size", 1, None, "its MLP's width (default: the target's)")
    number(group, "--layers", 1, None, "of a block drafter (default: 3)")

    group = parser.add_argument_group("training")
    length = group.add_mutually_exclusive_group()
    number(length, "--minutes", 0.001, 5.0, "how long the training loop runs")
    number(length, "--epochs", 0.001, None, "or how often it goes over the answers")
    number(length, "--steps", 1, None, "or how many batches it takes")
    number(group, "--draft-steps", 1, None, "how far it drafts (default: 4, or a block of 8)")
    number(group, "--anchors", 1, None, "blocks to learn from an answer in a batch (default: 64)")
    number(group, "--batch-tokens", 1, 16384, "tokens in a batch, which set the memory needed")
    number(group, "--max-length", 3, 2048, "a prompt with its answer is cut to this many tokens")
    number(group, "--learning-rate", 1e-9, 0.002, "the peak of the schedule")
    number(
        group,
        "--label-temperature",
        0.01,
        0.5,
        "of the distribution that it imitates: below 1 favours the target's likeliest token",
    )
    number(group, "--seed", 0, 0, "for the first weights, the held-out answers and the batches")
    group.add_argument("--device", help="such as cuda:1 (default: cuda if there is one, else cpu)")
    group.add_argument(
        "--dtype",
        choices=["bfloat16", "float32"],
        help="of the arithmetic (default: float32 on a CPU, else bfloat16)",
    )
    args = parser.parse_args()
    for name in DEFAULTS["dflash"]:
        if getattr(args, name) is None:
            setattr(args, name, DEFAULTS[args.kind].get(name))
        elif name not in DEFAULTS[args.kind]:
            parser.error(f"--{name} is only for --kind dflash")
    if args.kind == "dflash" and args.draft_steps not in BLOCK_SIZES:
        parser.error(f"a block's --draft-steps must be from {BLOCK_SIZES[0]} to {BLOCK_SIZES[-1]}")
    return args


def main() -> None:
    args = parse_flags()
    present = [args.output / name for name in HEAD_FILES if (args.output / name).exists()]
    if args.resume and len(present) < len(HEAD_FILES):
        raise Failure(f"{args.output} holds no drafter to --resume from")
    if present and args.phase != "answer" and not (args.overwrite or args.resume):
        raise Failure(f"{present[0]} exists: choose another --output, --overwrite or --resume")

    seconds: dict[str, float] = {}
    with timed(seconds, "answering"):
        path = args.output / "answers.jsonl"
        flags = {"max_tokens": args.max_tokens, "temperature": args.temperature}
        given = {name: value for name, value in flags.items() if value is not None}
        store = AnswerFile(path, read_prompts(args.prompts), given)
        if args.phase != "train":
            store.complete(Client(args.base_url, api_key(args), args.concurrency))
    answers = store.answers()
    if not answers:
        raise Failure(f"{path} has no answer to any of the prompts")
    args.model = args.model or answers[0].model
    if Path(args.model).resolve() == args.output.resolve():
        raise Failure("--output is the target's own folder, whose weights would be replaced")
    if args.phase != "answer":
        with timed(seconds, "importing"):
            # PyTorch takes seconds to import, which --help and a bad flag should not cost.
            from training_run import make_drafter
        make_drafter(answers, args, seconds)
    print("Seconds:", ", ".join(f"{phase} {taken:.1f}" for phase, taken in seconds.items()))


if __name__ == "__main__":
    run_program(main)
