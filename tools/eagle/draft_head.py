"""An EAGLE-3 head, with the tensor names of the speculators layout.

It has EAGLE 3.1's norms: on each tap, before the residual, and on the state that is fed back.
"""

import torch
from api_client import Json
from batching import Batch
from drafter import Drafter, Guesses, LayerShape
from target_model import Target
from torch import Tensor, nn
from torch.nn import functional

# The keys and values of each draft step so far, as [batch, heads, length, head_dim].
StepCache = list[tuple[Tensor, Tensor]]


class Attention(nn.Module):
    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        self._shape = shape
        query_width = shape.num_attention_heads * shape.head_dim
        key_width = shape.num_key_value_heads * shape.head_dim
        self.q_proj = nn.Linear(2 * shape.hidden_size, query_width, bias=False)
        self.k_proj = nn.Linear(2 * shape.hidden_size, key_width, bias=False)
        self.v_proj = nn.Linear(2 * shape.hidden_size, key_width, bias=False)
        self.o_proj = nn.Linear(query_width, shape.hidden_size, bias=False)

    def forward(self, inputs: Tensor, cache: StepCache) -> Tensor:
        step, length = len(cache), inputs.shape[1]
        query, key, value = (
            projection(inputs).unflatten(-1, (-1, self._shape.head_dim)).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        cos, sin = self._rotation(torch.arange(step, step + length, device=inputs.device))
        query, key = (_rotate(one, cos.to(one.dtype), sin.to(one.dtype)) for one in (query, key))
        # The fused kernel that takes a mask wants as many key heads as query heads.
        group = query.shape[1] // key.shape[1]
        cache.append((_repeat_heads(key, group), _repeat_heads(value, group)))
        keys, values = (torch.cat(steps, dim=2) for steps in zip(*cache, strict=True))
        mask = _visible_keys(step, length, inputs.device) if step else None
        mixed = functional.scaled_dot_product_attention(
            query.contiguous(), keys, values, mask, is_causal=mask is None
        )
        output: Tensor = self.o_proj(mixed.transpose(1, 2).flatten(2))
        return output

    def _rotation(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        exponents = torch.arange(0, self._shape.head_dim, 2, device=positions.device)
        angles = positions[:, None] * self._shape.rope_theta ** (-exponents / self._shape.head_dim)
        return angles.cos(), angles.sin()


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = heads.chunk(2, dim=-1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)


def _repeat_heads(heads: Tensor, times: int) -> Tensor:
    return heads[:, :, None].expand(-1, -1, times, -1, -1).flatten(1, 2).contiguous()


def _visible_keys(step: int, length: int, device: torch.device) -> Tensor:
    """A slot sees the first step's keys up to itself, and only its own key of each later step."""
    slots = torch.arange(length, device=device)
    return torch.cat([slots[:, None] >= slots, *[slots[:, None] == slots] * step], dim=1)


class Mlp(nn.Module):
    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(shape.hidden_size, shape.intermediate_size, bias=False)
        self.up_proj = nn.Linear(shape.hidden_size, shape.intermediate_size, bias=False)
        self.down_proj = nn.Linear(shape.intermediate_size, shape.hidden_size, bias=False)

    def forward(self, state: Tensor) -> Tensor:
        gated = functional.silu(self.gate_proj(state)) * self.up_proj(state)
        output: Tensor = self.down_proj(gated)
        return output


class Layer(nn.Module):
    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        self.input_layernorm = shape.norm()
        self.hidden_norm = shape.norm()
        self.self_attn = Attention(shape)
        self.post_attention_layernorm = shape.norm()
        self.mlp = Mlp(shape)

    def forward(self, embedded: Tensor, state: Tensor, cache: StepCache) -> Tensor:
        # The residual stream stays float32. Casting here spares autocast a copy for each matrix.
        dtype = embedded.dtype
        state = self.hidden_norm(state)
        inputs = [self.input_layernorm(embedded.float()).to(dtype), state.to(dtype)]
        state = state + self.self_attn(torch.cat(inputs, dim=-1), cache)
        output: Tensor = state + self.mlp(self.post_attention_layernorm(state).to(dtype))
        return output


class Head(Drafter):
    def __init__(self, target: Target, shape: LayerShape, vocabulary: Tensor) -> None:
        super().__init__(target, shape, vocabulary)
        self.fc_norm = nn.ModuleList(shape.norm() for _ in target.taps)
        self.fc = nn.Linear(len(target.taps) * shape.hidden_size, shape.hidden_size, bias=False)
        self.layers = nn.ModuleList([Layer(shape)])
        self.norm = shape.norm()
        self.lm_head.weight = nn.Parameter(target.output_rows(self.vocabulary))
        self.to(target.device)

    def forward(self, taps: list[Tensor], tokens: Tensor, steps: int) -> list[Tensor]:
        """Drafts from every position at once, as if each draft so far had been right.

        Returns the input of lm_head for each step. At step s, slot i reads token i + 1 + s and
        predicts the one after. Slots that would read past the end hold nothing of use.
        """
        dtype, length = self.target.dtype, tokens.shape[1]
        embedded = functional.embedding(functional.pad(tokens, (0, steps)), self.target.embedding)
        states = []
        cache: StepCache = []
        with self.arithmetic():
            normed = [n(tap.float()).to(dtype) for n, tap in zip(self.fc_norm, taps, strict=True)]
            state = self.fc(torch.cat(normed, dim=-1)).float()
            for shift in range(1, steps + 1):
                state = self.norm(self.layers[0](embedded[:, shift : shift + length], state, cache))
                states.append(state)
        return states

    def guess(self, batch: Batch, taps: list[Tensor], steps: int) -> list[Guesses]:
        return [
            Guesses(batch.predicting(state, step), slice(None), batch.offsets >= step)
            for step, state in enumerate(self(taps, batch.tokens, steps))
        ]

    def config(self) -> Json:
        return {
            "architectures": ["Eagle3DraftModel"],
            "speculators_model_type": "eagle3",
            "eagle_aux_hidden_state_layer_ids": self.target.taps,
            "norm_before_fc": False,
            "fc_norm": True,
            "norm_before_residual": True,
            "norm_output": True,
            "transformer_layer_config": self.shape.config("llama", 1),
        }
