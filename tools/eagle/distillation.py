"""The loss: cross-entropy from the target's distribution to the head's, at each draft step."""

import torch
from batching import Batch
from draft_head import Head
from torch import Tensor

# A later step counts less, since it only matters when the earlier ones were right.
STEP_WEIGHT = 0.8


class Distillation:
    def __init__(self, head: Head, draft_steps: int, label_temperature: float) -> None:
        self._head = head
        self._draft_steps = draft_steps
        rows = head.target.output_rows(head.vocabulary) / label_temperature
        self._label_matrix = rows.to(head.target.dtype)

    def backward(self, batch: Batch) -> Tensor:
        """Adds the loss's gradients to the head's, and returns the first step's accuracy.

        The gradient of the logits is the difference of the two distributions. Taking it directly,
        a step at a time, keeps three [rows, vocabulary] matrices alive, and none in float32.
        Nothing here waits for the device.
        """
        head, dtype = self._head, self._head.target.dtype
        taps, last = head.target.run(batch.tokens)
        states = [
            batch.predicting(state, step)
            for step, state in enumerate(head(taps, batch.tokens, self._draft_steps))
        ]
        state_gradients = []
        with torch.no_grad():
            last = last.flatten(0, 1).index_select(0, batch.rows)
            labels = (last @ self._label_matrix.T).softmax(-1)
            matrix = head.lm_head.weight.to(dtype)
            matrix_gradient = torch.zeros_like(head.lm_head.weight)
            for step, state in enumerate(states):
                weights = (batch.offsets >= step)[:, None] * (STEP_WEIGHT**step / len(batch.rows))
                error = (state.to(dtype) @ matrix.T).softmax(-1)
                if step == 0:
                    right = head.vocabulary.index_select(0, error.argmax(-1)) == batch.successors()
                error -= labels
                state_gradients.append((error @ matrix) * weights)
                matrix_gradient += error.T @ (state * weights).to(dtype)
                del error
        torch.autograd.backward([*states, head.lm_head.weight], [*state_gradients, matrix_gradient])
        return right.float().mean()
