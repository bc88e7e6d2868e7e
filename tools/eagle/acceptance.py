"""Replays greedy drafting over answers, to tell how many tokens a step a drafter would give."""

import random
from collections.abc import Sequence

import torch
from batching import Batch, Example, plan_epoch
from drafter import Drafter


class Acceptance:
    def __init__(self, draft_steps: int) -> None:
        self._tried = [0] * draft_steps
        self._right = [0] * draft_steps
        self._tokens = 0
        self._passes = [0] * draft_steps  # For each length of chain.

    def add(self, hits: Sequence[Sequence[bool]]) -> None:
        """Counts one answer. hits[s][r] tells whether draft step s gets row r right."""
        rows = len(hits[0])
        runs = []
        for start in range(rows):
            run = 0
            while run < len(hits) and start + run < rows:
                self._tried[run] += 1
                if not hits[run][start + run]:
                    break
                self._right[run] += 1
                run += 1
            runs.append(run)
        # A server drafts from where the last chain ended, so the mean run would flatter it.
        self._tokens += rows
        for index in range(len(hits)):
            start = 0
            while start < rows:
                start += min(runs[start], index + 1) + 1
                self._passes[index] += 1

    def accuracies(self) -> list[float]:
        """For each draft step, given that the steps before it were right."""
        return [
            right / max(tried, 1) for right, tried in zip(self._right, self._tried, strict=True)
        ]

    def tokens_per_step(self) -> list[float]:
        """For chains of one drafted token, of two, and so on."""
        return [self._tokens / passes for passes in self._passes]


@torch.no_grad()
def measure_acceptance(
    drafter: Drafter, examples: Sequence[Example], draft_steps: int, batch_tokens: int
) -> Acceptance:
    acceptance = Acceptance(draft_steps)
    matrix, device = drafter.logit_matrix(), drafter.target.device
    for group in plan_epoch(examples, batch_tokens, random.Random(0)):
        batch = Batch.of(group, device)
        taps, _ = drafter.target.run(batch.tokens)
        indexes = torch.arange(len(batch.rows), device=device)
        hits = torch.zeros(draft_steps, len(indexes), dtype=torch.bool, device=device)
        for step, guesses in enumerate(drafter.guess(batch, taps, draft_steps)):
            rows = indexes[guesses.rows][guesses.counted]
            logits = guesses.states[guesses.counted].to(matrix.dtype) @ matrix.T
            hits[step, rows] = drafter.vocabulary[logits.argmax(-1)] == batch.successors()[rows]
        for part in torch.split(hits.cpu(), [example.rows for example in group], dim=1):
            acceptance.add(part.tolist())
    return acceptance
