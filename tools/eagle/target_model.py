"""The frozen target: it gives a drafter its inputs and its labels."""

from typing import Any

import torch
import transformers
from console import Failure
from torch import Tensor, nn

# The families whose forward pass is the loop in Target.run.
MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")


def choose_taps(layers: int) -> list[int]:
    """Tap j is the residual stream that enters layer j. A shallow target has fewer to offer."""
    if 2 < layers // 2 < layers - 3:
        return [2, layers // 2, layers - 3]
    if layers >= 3:
        return [0, layers // 2, layers - 1]
    return list(range(layers + 1))


class Target:
    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        try:
            self.config: Any = transformers.AutoConfig.from_pretrained(name)
            if self.config.model_type not in MODEL_TYPES:
                raise ValueError(f"it is {self.config.model_type}, not {', '.join(MODEL_TYPES)}")
            model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=dtype, attn_implementation="sdpa"
            )
        except (OSError, ValueError, ImportError) as error:
            raise Failure(f"cannot load the target {name} (see --model): {error}") from error
        self.name = name
        self.device = device
        self.dtype = dtype
        self.taps = choose_taps(self.config.num_hidden_layers)
        _fuse_norms(model, self.config.rms_norm_eps)
        self._model = model.requires_grad_(False).eval().to(device)

    @property
    def embedding(self) -> Tensor:
        weight: Tensor = self._model.model.embed_tokens.weight
        return weight

    @property
    def output_norm(self) -> Tensor:
        weight: Tensor = self._model.model.norm.weight
        return weight

    @property
    def output_matrix(self) -> Tensor:
        weight: Tensor = self._model.lm_head.weight
        return weight

    def output_rows(self, token_ids: Tensor) -> Tensor:
        """The float32 matrix that maps the last state of `run` to these tokens' logits.

        The rows are centred. That changes no probability, and small logits round better.
        """
        rows = self.output_matrix[token_ids].float() * self.output_norm
        return rows - rows.mean(0)

    def run(self, tokens: Tensor) -> tuple[list[Tensor], Tensor]:
        """The taps, and the last state at unit RMS, for [batch, length] tokens padded at the end.

        The model's own forward pass would wait for the device while it builds a mask. With no
        mask, attention is causal; a sliding window is ignored, which costs only accuracy.
        """
        decoder = self._model.model
        state = decoder.embed_tokens(tokens)
        rotation = decoder.rotary_emb(
            state, torch.arange(tokens.shape[1], device=self.device)[None]
        )
        taps = [state] if 0 in self.taps else []
        for depth, layer in enumerate(decoder.layers, 1):
            state = layer(state, position_embeddings=rotation)
            if depth in self.taps:
                taps.append(state)
        return taps, nn.functional.rms_norm(state, state.shape[-1:], eps=self.config.rms_norm_eps)


def _fuse_norms(model: nn.Module, epsilon: float) -> None:
    """Swaps in PyTorch's RMSNorm, which is one kernel where transformers' is eight."""
    for name, module in list(model.named_modules()):
        if type(module).__name__.endswith("RMSNorm"):
            weight = module.get_parameter("weight")
            fused = nn.RMSNorm(len(weight), epsilon)
            fused.weight = weight
            model.set_submodule(name, fused)
