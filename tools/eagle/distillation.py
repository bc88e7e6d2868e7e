"""The loss: cross-entropy from the target's distribution to the drafter's, at each draft step."""

import torch
from batching import Batch
from drafter import Drafter
from torch import Tensor

# A later step counts less, since it only matters when the earlier ones were right.
STEP_WEIGHT = 0.8


class Distillation:
    def __init__(self, drafter: Drafter, draft_steps: int, label_temperature: float) -> None:
        self._drafter = drafter
        self._draft_steps = draft_steps
        rows = drafter.target.output_rows(drafter.vocabulary) / label_temperature
        self._label_matrix = rows.to(drafter.target.dtype)

    def backward(self, batch: Batch) -> Tensor:
        """Adds the loss's gradients to the drafter's, and returns the first step's accuracy.

        The gradient of the logits is the difference of the two distributions. Taking it directly,
        a step at a time, keeps three [rows, vocabulary] matrices alive, and none in float32.
        Nothing here waits for the device.
        """
        drafter, dtype = self._drafter, self._drafter.target.dtype
        taps, last = drafter.target.run(batch.tokens)
        steps = drafter.guess_some(batch, taps, self._draft_steps)
        drafts = steps[0].counted.sum()
        outputs = [guesses.states for guesses in steps]
        gradients = []
        with torch.no_grad():
            labels = (batch.at_rows(last) @ self._label_matrix.T).softmax(-1)
            matrix, weight = drafter.logit_matrix(), drafter.lm_head.weight
            matrix_gradient = torch.zeros_like(weight) if weight.requires_grad else None
            for step, guesses in enumerate(steps):
                weights = guesses.counted[:, None] * STEP_WEIGHT**step / drafts
                error = (guesses.states.to(dtype) @ matrix.T).softmax(-1)
                if step == 0:
                    tokens = drafter.vocabulary.index_select(0, error.argmax(-1))
                    right = (tokens == batch.successors()[guesses.rows]) & guesses.counted
                error -= labels[guesses.rows]
                gradients.append((error @ matrix) * weights)
                if matrix_gradient is not None:
                    matrix_gradient += error.T @ (guesses.states * weights).to(dtype)
                del error
        if matrix_gradient is not None:
            outputs.append(weight)
            gradients.append(matrix_gradient)
        torch.autograd.backward(outputs, gradients)
        return right.sum() / drafts
