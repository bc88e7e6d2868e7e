"""A DFlash drafter, made of the speculators package's layers.

That package's own forward pass takes one packed sequence, compiles its attention, and waits for the
device to choose anchors. Here its layers run on padded batches, with PyTorch's fused attention.
"""

from dataclasses import dataclass

import torch
from api_client import Json
from batching import Batch
from drafter import Drafter, Guesses, LayerShape
from speculators.models.dflash import model_definitions  # type: ignore[import-untyped, unused-ignore]
from target_model import Target
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.qwen3 import Qwen3Config
from transformers.models.qwen3.modeling_qwen3 import Qwen3RotaryEmbedding


@dataclass(frozen=True)
class BlockPlan:
    layers: int
    block_size: int
    anchors: int  # Blocks for each answer in one pass.
    mask_token: int


def choose_mask_token(target: Target) -> int:
    """The last token, and so a rare one, whose embedding is not a reserved token's near zero."""
    norms = torch.linalg.vector_norm(target.embedding, dim=1, dtype=torch.float32)
    return int((norms >= norms.median() / 2).nonzero()[-1])


def measure_taps(target: Target, batch: Batch) -> Tensor:
    """The RMS of each channel of the taps, over the answers."""
    taps, _ = target.run(batch.tokens)
    sizes = batch.at_rows(torch.cat(taps, dim=-1)).float().square().mean(0).sqrt()
    return sizes.clamp(min=sizes.median() / 100)


class BlockDrafter(Drafter):
    """A block is a token, its anchor, and then masks. Row j guesses the token j + 1 after it."""

    def __init__(
        self,
        target: Target,
        shape: LayerShape,
        vocabulary: Tensor,
        plan: BlockPlan,
        tap_sizes: Tensor,
    ) -> None:
        super().__init__(target, shape, vocabulary)
        self._plan = plan
        # DFlash has no norm before fc, where a deep tap's large channels would drown the rest. So
        # it learns from taps of one size, and the stored fc has that division in it.
        self._tap_sizes = tap_sizes
        config = Qwen3Config.from_dict(self.config()["transformer_layer_config"])
        config._attn_implementation = "sdpa"
        self.fc = nn.Linear(len(tap_sizes), shape.hidden_size, bias=False)
        self.hidden_norm = shape.norm()
        self.rotary_emb = Qwen3RotaryEmbedding(config)
        self.layers = nn.ModuleList(
            model_definitions.Qwen3DFlashDecoderLayer(config, index) for index in range(plan.layers)
        )
        self.norm = shape.norm()
        self.norm.weight = nn.Parameter(target.output_norm.to(torch.float32, copy=True))
        # The layout has no place for a trained one, unless it has fewer tokens than the target's.
        rows = target.output_matrix[self.vocabulary].float()
        self.lm_head.weight = nn.Parameter(rows, requires_grad=False)
        self.to(target.device)

    def forward(self, taps: list[Tensor], tokens: Tensor, anchors: Tensor) -> Tensor:
        """The input of lm_head, as [examples, anchors, block, hidden], for these positions."""
        (examples, length), block = tokens.shape, self._plan.block_size
        slots = torch.arange(max(length, block), device=tokens.device)
        ids = tokens.gather(1, anchors)[..., None]
        ids = functional.pad(ids, (0, block - 1), value=self._plan.mask_token).flatten(1)
        state = functional.embedding(ids, self.target.embedding).float()
        positions = [slots[:length].expand(examples, -1), anchors[..., None] + slots[:block]]
        rotation = self.rotary_emb(state, torch.cat([one.flatten(1) for one in positions], dim=1))
        mask = _attention_mask(anchors, length, block, self.target.dtype)
        with self.arithmetic():
            context = self.fc(torch.cat(taps, dim=-1) / self._tap_sizes)
            context = self.hidden_norm(context.float()).to(self.target.dtype)
            for layer in self.layers:
                state = layer(context, state, mask, position_embeddings=rotation)
            states: Tensor = self.norm(state).unflatten(1, (-1, block))
        return states

    def guess(self, batch: Batch, taps: list[Tensor], steps: int) -> list[Guesses]:
        offsets = torch.arange(batch.most_rows, device=batch.tokens.device)
        return self._guess_from(offsets.expand(len(batch.tokens), -1), batch, taps, steps)

    def guess_some(self, batch: Batch, taps: list[Tensor], steps: int) -> list[Guesses]:
        lots = torch.rand(len(batch.tokens), batch.most_rows, device=batch.tokens.device)
        past_end = torch.arange(batch.most_rows, device=lots.device) >= batch.row_counts[:, None]
        offsets = (lots + past_end).argsort(dim=1)[:, : self._plan.anchors]
        return self._guess_from(offsets, batch, taps, steps)

    def _guess_from(
        self, offsets: Tensor, batch: Batch, taps: list[Tensor], steps: int
    ) -> list[Guesses]:
        """`offsets` has the anchors' indexes in each answer. Those past its end are padding."""
        last = batch.row_counts[:, None] - 1
        first_rows = (batch.row_counts.cumsum(0) - batch.row_counts)[:, None]
        anchors = batch.prompt_lengths[:, None] + offsets.minimum(last)
        # A few at a time, since attention's cost grows with the square of their number.
        turns = torch.split(anchors, self._plan.anchors, dim=1)
        parts = [self(taps, batch.tokens, turn) for turn in turns]
        return [
            Guesses(
                states,
                rows=(first_rows + (offsets + step).minimum(last)).flatten(),
                counted=(offsets + step <= last).flatten(),
            )
            for step, states in enumerate(torch.cat(parts, dim=1).flatten(0, 1).unbind(1)[:steps])
        ]

    def config(self) -> Json:
        return {
            "architectures": ["DFlashDraftModel"],
            "speculators_model_type": "dflash",
            "aux_hidden_state_layer_ids": self.target.taps,
            "block_size": self._plan.block_size,
            "mask_token_id": self._plan.mask_token,
            "sample_from_anchor": True,
            # No layer slides, but vLLM makes them all causal if this is false.
            "sliding_window_non_causal": True,
            "transformer_layer_config": self.shape.config("qwen3", self._plan.layers),
        }

    def stored_tensors(self) -> dict[str, Tensor]:
        tensors = self.state_dict() | {"fc.weight": self.fc.weight.detach() / self._tap_sizes}
        if len(self.vocabulary) == self.shape.vocab_size:
            del tensors["lm_head.weight"]
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        if len(self.vocabulary) == self.shape.vocab_size:
            tensors = tensors | {"lm_head.weight": self.lm_head.weight}
        super().restore(tensors)
        self.fc.weight.data *= self._tap_sizes


def _attention_mask(anchors: Tensor, length: int, block: int, dtype: torch.dtype) -> Tensor:
    """To add to the scores. A row sees the text before its anchor, and all of its own block."""
    rows = torch.arange(anchors.shape[1] * block, device=anchors.device) // block
    text = torch.arange(length, device=anchors.device) < anchors[:, rows, None]
    own_block = (rows[:, None] == rows).expand(len(anchors), -1, -1)
    visible = torch.cat([text, own_block], dim=-1)[:, None]
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)
