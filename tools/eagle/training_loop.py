"""Optimizes a drafter for a number of minutes, epochs or steps."""

import itertools
import random
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from batching import Batch, Example, plan_epoch
from console import Failure, progress_bar, say
from distillation import Distillation
from drafter import Drafter
from muon import Muon

WARM_UP_STEPS = 50
DECAY_SHARE = 0.7
FINAL_RATE = 0.01
# lm_head starts out trained, and AdamW moves a rare token's row as far as a common one's.
ADAMW_RATE = 0.3
WEIGHT_DECAY = 0.1
MAX_GRADIENT_NORM = 1.0
STEPS_A_REPORT = 20
BAR_FORMAT = "{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]"


@dataclass(frozen=True)
class Recipe:
    """Training lasts for `steps`, or else `epochs`, or else `minutes`."""

    steps: int | None
    epochs: float | None
    minutes: float
    draft_steps: int
    batch_tokens: int
    learning_rate: float
    label_temperature: float
    seed: int

    def share_done(self, steps: int, epochs: float, seconds: float) -> float:
        if self.steps:
            return steps / self.steps
        return epochs / self.epochs if self.epochs else seconds / (60 * self.minutes)

    def rate(self, step: int, share_done: float) -> float:
        """Rises, holds, and falls in a line. A short run is warm after its first tenth."""
        rising = max((step + 1) / WARM_UP_STEPS, 10 * share_done)
        falling = max((1 - share_done) / DECAY_SHARE, FINAL_RATE)
        return self.learning_rate * min(rising, 1, falling)


class Optimizer:
    """Muon for the hidden matrices, and AdamW for lm_head and the norms."""

    def __init__(self, drafter: Drafter) -> None:
        self._all = [one for one in drafter.parameters() if one.requires_grad]
        output = drafter.lm_head.weight
        hidden = [one for one in self._all if one.ndim == 2 and one is not output]
        others = [one for one in self._all if one.ndim == 1 or one is output]
        self._muon = Muon(hidden, WEIGHT_DECAY, drafter.target.dtype)
        self._adamw = torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0)

    def step(self, rate: float) -> torch.Tensor:
        """Applies and clears the gradients, and returns their norm."""
        norm = torch.nn.utils.clip_grad_norm_(self._all, MAX_GRADIENT_NORM)
        self._muon.step(rate)
        self._adamw.param_groups[0]["lr"] = rate * ADAMW_RATE
        self._adamw.step()
        self._adamw.zero_grad()
        return norm


def train(drafter: Drafter, examples: Sequence[Example], recipe: Recipe) -> None:
    """SIGINT or SIGTERM makes it return early, with a drafter that is whole."""
    loss = Distillation(drafter, recipe.draft_steps, recipe.label_temperature)
    optimizer = Optimizer(drafter)
    chance = random.Random(recipe.seed)
    plans = (plan_epoch(examples, recipe.batch_tokens, chance) for _ in itertools.count())
    epoch_tokens = sum(len(example.tokens) for example in examples)
    accuracies = []
    tokens, done, start = 0, 0.0, time.monotonic()
    with _stop_request() as stop, progress_bar("Training", total=1, bar_format=BAR_FORMAT) as bar:
        for step, group in enumerate(itertools.chain.from_iterable(plans)):
            accuracies.append(loss.backward(Batch.of(group, drafter.target.device)))
            norm = optimizer.step(recipe.rate(step, done))
            tokens += sum(len(example.tokens) for example in group)
            epochs, seconds = tokens / epoch_tokens, time.monotonic() - start
            done = recipe.share_done(step + 1, epochs, seconds)
            over = done >= 1 or stop.is_set()
            if over or step % STEPS_A_REPORT == 0:
                if not norm.isfinite():
                    raise Failure(f"training diverged by step {step + 1}: lower --learning-rate")
                figures = (
                    f"step {step + 1}, epoch {epochs:.1f}, {tokens / seconds:,.0f} tokens/s, "
                    f"accuracy {torch.stack(accuracies).mean():.3f}"
                )
                bar.set_postfix_str(figures, refresh=False)
                accuracies.clear()
            bar.update(min(done, 1) - bar.n)
            if over:
                break
    if done < 1:
        say(f"Stopped after {done:.0%} of the training. The drafter is saved as it stands.")


@contextmanager
def _stop_request() -> Iterator[threading.Event]:
    stop = threading.Event()
    before = {
        number: signal.signal(number, lambda *_: stop.set())
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
