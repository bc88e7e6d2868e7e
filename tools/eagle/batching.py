"""Turns answers into a draft vocabulary, and into batches of similar lengths."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from answer_file import Answer
from console import Failure, say
from torch import Tensor

# Fused attention wants the rows of its mask aligned.
LENGTH_MULTIPLE = 16


@dataclass(frozen=True)
class Example:
    tokens: Tensor  # The prompt, then at least two tokens of the answer.
    prompt_length: int

    @property
    def padded_length(self) -> int:
        return len(self.tokens) + -len(self.tokens) % LENGTH_MULTIPLE

    @property
    def rows(self) -> int:
        """How many tokens can be drafted: the answer's first always comes from the target."""
        return len(self.tokens) - self.prompt_length - 1


@dataclass(frozen=True)
class Batch:
    """A row is an answer token that has a successor, which is what there is to predict."""

    tokens: Tensor  # [examples, length], padded at the end.
    rows: Tensor  # Each row's index in the flattened tokens.
    offsets: Tensor  # Each row's index in its answer. Draft step s reaches those from s on.
    prompt_lengths: Tensor  # For each example.
    row_counts: Tensor  # For each example.
    most_rows: int  # The greatest of those.

    @staticmethod
    def of(examples: Sequence[Example], device: torch.device) -> "Batch":
        length = max(example.padded_length for example in examples)
        tokens = torch.zeros(len(examples), length, dtype=torch.long)
        rows, offsets = [], []
        for index, example in enumerate(examples):
            tokens[index, : len(example.tokens)] = example.tokens
            offsets.append(torch.arange(example.rows))
            rows.append(offsets[-1] + (index * length + example.prompt_length))

        def moved(part: Tensor) -> Tensor:
            # A copy from pageable memory could wait for the last step.
            pinned = part.pin_memory() if device.type == "cuda" else part
            return pinned.to(device, non_blocking=True)

        return Batch(
            tokens=moved(tokens),
            rows=moved(torch.cat(rows)),
            offsets=moved(torch.cat(offsets)),
            prompt_lengths=moved(torch.tensor([example.prompt_length for example in examples])),
            row_counts=moved(torch.tensor([example.rows for example in examples])),
            most_rows=max(example.rows for example in examples),
        )

    def at_rows(self, states: Tensor) -> Tensor:
        """Picks the rows from anything that is [examples, length, ...]."""
        return states.flatten(0, 1).index_select(0, self.rows)

    def predicting(self, states: Tensor, step: int) -> Tensor:
        """Picks, from a draft step's states, the one that predicts each row's successor."""
        return states.flatten(0, 1).index_select(0, (self.rows - (step + 1)).clamp(min=0))

    def successors(self) -> Tensor:
        return self.tokens.flatten().index_select(0, self.rows + 1)


def make_examples(answers: Sequence[Answer], max_length: int, vocab_size: int) -> list[Example]:
    """Returns at least two. It reports the answers that it cuts or leaves out."""
    examples = []
    cut = 0
    for answer in answers:
        ids = answer.prompt_ids + answer.answer_ids
        if max(ids) >= vocab_size:
            raise Failure(
                f"{answer.model} used token {max(ids)}, but the target has only {vocab_size}: "
                "--model must name the served model"
            )
        example = Example(torch.tensor(ids[:max_length]), len(answer.prompt_ids))
        if example.rows > 0:
            examples.append(example)
            cut += len(ids) > max_length
    if cut:
        say(f"Answers cut at --max-length: {cut}")
    if unused := len(answers) - len(examples):
        say(f"Not used: {unused} answers with fewer than two tokens within --max-length")
    if len(examples) < 2:
        raise Failure(f"training needs at least two answers, and has {len(examples)}")
    return examples


def choose_vocabulary(examples: Sequence[Example], size: int, vocab_size: int) -> Tensor:
    """The ids of the most frequent answer tokens, rising. Ties go to low ids, BPE's common ones."""
    answers = torch.cat([example.tokens[example.prompt_length :] for example in examples])
    counts = torch.bincount(answers, minlength=vocab_size)
    return counts.argsort(descending=True, stable=True)[:size].sort().values


def plan_epoch(
    examples: Sequence[Example], batch_tokens: int, chance: random.Random
) -> list[list[Example]]:
    """Groups each example once. Only a group of one can be larger than `batch_tokens`."""
    groups: list[list[Example]] = [[]]
    for example in sorted(examples, key=lambda one: (one.padded_length, chance.random())):
        if groups[-1] and (len(groups[-1]) + 1) * example.padded_length > batch_tokens:
            groups.append([])
        groups[-1].append(example)
    chance.shuffle(groups)
    return groups
