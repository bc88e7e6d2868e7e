"""From answers to a written head and its score."""

import argparse
import random
from collections.abc import Sequence
from dataclasses import fields

import torch
from acceptance import measure_acceptance
from answer_file import Answer
from batching import choose_vocabulary, make_examples
from console import Failure, say, timed
from draft_head import Head, LayerShape
from head_folder import write_head
from target_model import Target
from training_loop import Recipe, train_head

HELD_OUT_SHARE = 0.03
MOST_HELD_OUT = 1000


def make_head(
    answers: Sequence[Answer], args: argparse.Namespace, seconds: dict[str, float]
) -> None:
    """Takes train.py's flags, and adds the time of each phase to `seconds`."""
    try:
        _make_head(answers, args, seconds)
    except torch.OutOfMemoryError as error:
        raise Failure(
            "the device is out of memory. The answers are kept: stop the server and add "
            f"--phase train, or lower --batch-tokens. ({error})"
        ) from error


def _make_head(
    answers: Sequence[Answer], args: argparse.Namespace, seconds: dict[str, float]
) -> None:
    recipe = Recipe(**{field.name: getattr(args, field.name) for field in fields(Recipe)})
    # cuDNN's attention builds a plan for every new shape, and batches come in hundreds of shapes.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.manual_seed(args.seed)

    with timed(seconds, "loading"):
        device = _choose_device(args.device)
        dtype = args.dtype or ("float32" if device.type == "cpu" else "bfloat16")
        target = Target(args.model, device, getattr(torch, dtype))
        shape = LayerShape.like(target, args.intermediate_size)
        examples = make_examples(answers, args.max_length, shape.vocab_size)
        random.Random(args.seed).shuffle(examples)
        count = min(max(round(HELD_OUT_SHARE * len(examples)), 1), MOST_HELD_OUT)
        held_out, examples = examples[:count], examples[count:]
        vocabulary = choose_vocabulary(examples, args.draft_vocab_size, shape.vocab_size)
        head = Head(target, shape, vocabulary)
    say(
        f"Training {sum(one.numel() for one in head.parameters()):,} weights on {device}, from "
        f"{len(examples):,} answers with {sum(one.rows for one in examples):,} tokens to predict"
    )
    with timed(seconds, "training"):
        train_head(head, examples, recipe)
        write_head(head, recipe.draft_steps, args.output)
    print(f"Wrote the head to {args.output}", flush=True)

    with timed(seconds, "scoring"):
        score = measure_acceptance(head, held_out, recipe.draft_steps, recipe.batch_tokens)
    print(f"On {count} held-out answers:\n  draft step  accuracy  tokens a step")
    table = zip(score.accuracies(), score.tokens_per_step(), strict=True)
    for step, (accuracy, tokens) in enumerate(table, 1):
        print(f"  {step:10}  {accuracy:8.3f}  {tokens:13.2f}")


def _choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise Failure(f"cannot use the device {name or 'cuda'}: {error}") from error
    return device
