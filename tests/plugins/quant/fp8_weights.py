"""What FP8 tensors stand for, and the cases of them in packed/.

A file there holds two modules as a library quantized them: "in" has the model's width as its
inputs, and "out" as its outputs.
"""

import torch

BLOCK = 128
# Of the attention and of the MLP. It is half a block.
INNER = 64
# The library, its name for the scheme, and the model's width, which for blocks is one and a half.
FP8_CASES = {
    "fp8-compressed-tensor": ("compressed-tensors", "FP8", 32),
    "fp8-compressed-channel": ("compressed-tensors", "FP8_DYNAMIC", 32),
    "fp8-compressed-block": ("compressed-tensors", "FP8_BLOCK", 192),
    "fp8-compressed-w8a16": ("compressed-tensors", "FP8_DYNAMIC", 32),
    "fp8-modelopt-tensor": ("nvidia-modelopt", "FP8_DEFAULT_CFG", 32),
    "fp8-modelopt-channel": ("nvidia-modelopt", "FP8_PER_CHANNEL_PER_TOKEN_CFG", 32),
    "fp8-modelopt-block": ("nvidia-modelopt", "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG", 192),
}


def model_sizes(width):
    return {
        "hidden_size": width,
        "intermediate_size": INNER,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "num_hidden_layers": 1,
        "initializer_range": 0.1,
    }


def tensors_of(module, tensors):
    prefix = f"{module}."
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def dequantize(module):
    """Packing checks this against each library's own reading."""
    codes, scales = module["weight"].float(), module["weight_scale"].float()
    outputs, inputs = codes.shape
    if scales.numel() in (1, outputs):
        return codes * scales.reshape(-1, 1)
    blocks = scales.reshape(-(-outputs // BLOCK), -1)
    return codes * torch.kron(blocks, torch.ones(BLOCK, BLOCK))[:outputs, :inputs]
