"""Random weights in MXFP4 and NVFP4, as their formats define them."""

import torch

SIZES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def random_codes(*shape):
    """Two to a byte."""
    return torch.randint(256, (*shape[:-1], shape[-1] // 2), dtype=torch.uint8)


def values_of(codes):
    nibbles = torch.stack([codes & 15, codes >> 4], dim=-1).flatten(-2).long()
    return torch.cat([SIZES, -SIZES])[nibbles]


def random_nvfp4(outputs, inputs):
    """Codes, scales, the factor of them all, and the weights that these stand for."""
    codes = random_codes(outputs, inputs)
    scales = (100 + 300 * torch.rand(outputs, inputs // 16)).to(torch.float8_e4m3fn)
    factor = (0.5 + torch.rand(())) / (750 * inputs**0.5)
    weights = values_of(codes) * (scales.float() * factor).repeat_interleave(16, dim=1)
    return codes, scales, factor, weights
