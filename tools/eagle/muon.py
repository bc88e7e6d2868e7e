"""The Muon optimizer, with its steps scaled to the size of AdamW's.

PyTorch's always computes in bfloat16, which is up to a hundred times slower than float32 on a CPU
with no instructions for it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.95
ADAMW_STEP_RMS = 0.2
# Five rounds of this odd polynomial bring a matrix's singular values near 1.
ROUNDS = 5
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315


class Muon:
    def __init__(self, matrices: Sequence[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        self._matrices = matrices
        self._averages = [torch.zeros_like(matrix) for matrix in matrices]
        self._weight_decay = weight_decay
        self._dtype = dtype

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Applies and clears the gradients, which every matrix must have."""
        for matrix, average in zip(self._matrices, self._averages, strict=True):
            assert matrix.grad is not None
            average.lerp_(matrix.grad, 1 - MOMENTUM)
            direction = _orthogonalized(matrix.grad.lerp(average, MOMENTUM).to(self._dtype))
            matrix.mul_(1 - rate * self._weight_decay)
            matrix.sub_(direction, alpha=rate * ADAMW_STEP_RMS * max(matrix.shape) ** 0.5)
            matrix.grad = None


def _orthogonalized(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalized(matrix.T).T
    matrix = matrix / torch.linalg.vector_norm(matrix).clamp(min=1e-7)
    for _ in range(ROUNDS):
        gram = matrix @ matrix.T
        higher_terms = torch.addmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC)
        matrix = torch.addmm(matrix, higher_terms, matrix, beta=LINEAR)
    return matrix
