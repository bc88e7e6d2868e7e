"""Seeded weights that a quantized format can hold exactly, and the cases in packed/.

A file there holds only what a library packed, and a digest of what it unpacked again. The tests
make the same weights from the seed, which the digest confirms.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

PACKED = Path(__file__).parent / "packed"
HIDDEN, INTERMEDIATE = 64, 32
# As [outputs, inputs]. Modules of one shape share their weights, to keep the files small.
SHAPES = {"square": (HIDDEN, HIDDEN), "up": (INTERMEDIATE, HIDDEN), "down": (HIDDEN, INTERMEDIATE)}


@dataclass(frozen=True)
class Case:
    library: str
    layout: str
    bits: int = 4
    # -1 is a whole row, and None the whole tensor.
    group_size: int | None = 32
    # The lowest zero point. None means symmetric.
    least_zero: int | None = None
    act_order: bool = False


CASES = {
    "awq": Case("autoawq", "gemm", least_zero=0),
    # AutoGPTQ's packer overwrites its neighbours with a zero point of 0.
    "autogptq-4-act-order": Case("auto-gptq", "gptq", least_zero=1, act_order=True),
    "autogptq-8-rows": Case("auto-gptq", "gptq", bits=8, group_size=-1),
    "gptqmodel-4-v1": Case("gptqmodel", "gptq", least_zero=0),
    "gptqmodel-4-v2-act-order": Case("gptqmodel", "gptq_v2", least_zero=0, act_order=True),
    "gptqmodel-8-v1-act-order": Case("gptqmodel", "gptq", bits=8, least_zero=0, act_order=True),
    "w4a16": Case("compressed-tensors", "pack-quantized"),
    "w4a16-asymmetric": Case("compressed-tensors", "pack-quantized", least_zero=0),
    "w4a16-act-order": Case("compressed-tensors", "pack-quantized", act_order=True),
    "w8a16": Case("compressed-tensors", "pack-quantized", bits=8, group_size=-1),
    "w8a16-bytes-one-scale": Case("compressed-tensors", "int-quantized", bits=8, group_size=None),
}


@dataclass
class Grid:
    weights: torch.Tensor
    # As [output, group]. Zero points are unsigned.
    scales: torch.Tensor
    zeros: torch.Tensor
    # Of each input.
    groups: torch.Tensor


def make_grid(case, shape):
    outputs, inputs = SHAPES[shape]
    # The generator whose stream NumPy never changes.
    random = np.random.RandomState(outputs + 2 * inputs)
    levels = 2**case.bits
    groups = np.arange(inputs) // (inputs if case.group_size in (None, -1) else case.group_size)
    if case.act_order:
        groups = random.permutation(groups)
    size = (outputs, groups.max() + 1)
    # Of three bits, so that every weight is exact in float16.
    scales = random.randint(3, 8, size) / (16 * levels)
    if case.group_size is None:
        scales[:] = scales[0, 0]
    zeros = np.full(size, levels // 2)
    if case.least_zero is not None:
        zeros += random.randint(-3, 4, size)
        zeros[1::13], zeros[6::13] = case.least_zero, levels - 1
    weights = (random.randint(levels, size=(outputs, inputs)) - zeros[:, groups]) * scales[
        :, groups
    ]
    floats = (torch.tensor(array, dtype=torch.float32) for array in (weights, scales, zeros))
    return Grid(*floats, torch.tensor(groups, dtype=torch.int32))


def digest(matrices):
    # Adding 0 turns -0 into 0.
    return hashlib.sha256(b"".join((m.float() + 0).numpy().tobytes() for m in matrices)).hexdigest()
