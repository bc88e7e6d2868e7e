"""From answers to a written drafter and its score."""

import argparse
import random
from collections.abc import Sequence
from dataclasses import fields, replace

import torch
from acceptance import measure_acceptance
from answer_file import Answer
from batching import Batch, Example, choose_vocabulary, make_examples, plan_epoch
from console import Failure, say, timed
from draft_head import Head
from drafter import Drafter, LayerShape
from head_folder import read_head, write_head
from target_model import Target
from training_loop import Recipe, train

HELD_OUT_SHARE = 0.03
MOST_HELD_OUT = 1000


def make_drafter(
    answers: Sequence[Answer], args: argparse.Namespace, seconds: dict[str, float]
) -> None:
    """Takes train.py's flags, and adds the time of each phase to `seconds`."""
    try:
        _make_drafter(answers, args, seconds)
    except torch.OutOfMemoryError as error:
        raise Failure(
            "the device is out of memory. The answers are kept: stop the server and add "
            f"--phase train, or lower --batch-tokens. ({error})"
        ) from error


def _make_drafter(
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
        examples = make_examples(answers, args.max_length, target.config.vocab_size)
        random.Random(args.seed).shuffle(examples)
        count = min(max(round(HELD_OUT_SHARE * len(examples)), 1), MOST_HELD_OUT)
        held_out, examples = examples[:count], examples[count:]
        drafter = _new_drafter(target, examples, args)
        if args.resume:
            # With the last run's seed, it would take that run's batches again.
            recipe = replace(recipe, seed=args.seed ^ read_head(drafter, args.output))
            torch.manual_seed(recipe.seed)
    weights = sum(one.numel() for one in drafter.parameters() if one.requires_grad)
    say(
        f"Training {weights:,} weights on {device}, from "
        f"{len(examples):,} answers with {sum(one.rows for one in examples):,} tokens to predict"
    )
    with timed(seconds, "training"):
        train(drafter, examples, recipe)
        write_head(drafter, recipe.draft_steps, args.output)
    print(f"Wrote the drafter to {args.output}", flush=True)

    with timed(seconds, "scoring"):
        score = measure_acceptance(drafter, held_out, recipe.draft_steps, recipe.batch_tokens)
    print(f"On {count} held-out answers:\n  draft step  accuracy  tokens a step")
    table = zip(score.accuracies(), score.tokens_per_step(), strict=True)
    for step, (accuracy, tokens) in enumerate(table, 1):
        print(f"  {step:10}  {accuracy:8.3f}  {tokens:13.2f}")


def _new_drafter(target: Target, examples: Sequence[Example], args: argparse.Namespace) -> Drafter:
    shape = LayerShape.like(target, args.intermediate_size)
    vocabulary = choose_vocabulary(examples, args.draft_vocab_size, shape.vocab_size)
    if args.kind == "eagle3":
        return Head(target, shape, vocabulary)
    try:
        from block_drafter import BlockDrafter, BlockPlan, choose_mask_token, measure_taps
    except ImportError as error:
        raise Failure(f"--kind dflash needs `pip install speculators==0.9.0`: {error}") from error
    plan = BlockPlan(args.layers, args.draft_steps, args.anchors, choose_mask_token(target))
    groups = plan_epoch(examples, args.batch_tokens, random.Random(0))
    sample = max(groups, key=lambda group: sum(one.rows for one in group))
    tap_sizes = measure_taps(target, Batch.of(sample, target.device))
    return BlockDrafter(target, shape, vocabulary, plan, tap_sizes)


def _choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise Failure(f"cannot use the device {name or 'cuda'}: {error}") from error
    return device
