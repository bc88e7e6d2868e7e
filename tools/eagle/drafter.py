"""What the loss, the training loop, the score and the folder need of any kind of drafter."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass

import torch
from api_client import Json
from batching import Batch
from target_model import Target
from torch import Tensor, nn


@dataclass(frozen=True)
class LayerShape:
    """The fields are those of a Llama config."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    rms_norm_eps: float
    rope_theta: float
    max_position_embeddings: int

    @staticmethod
    def like(target: Target, intermediate_size: int | None) -> "LayerShape":
        config = target.config
        heads = config.num_attention_heads
        return LayerShape(
            vocab_size=config.vocab_size,
            hidden_size=config.hidden_size,
            intermediate_size=intermediate_size or config.intermediate_size,
            num_attention_heads=heads,
            num_key_value_heads=config.num_key_value_heads,
            head_dim=getattr(config, "head_dim", None) or config.hidden_size // heads,
            rms_norm_eps=config.rms_norm_eps,
            rope_theta=float(config.rope_parameters["rope_theta"]),
            max_position_embeddings=config.max_position_embeddings,
        )

    def norm(self) -> nn.RMSNorm:
        return nn.RMSNorm(self.hidden_size, self.rms_norm_eps)

    def config(self, model_type: str, layers: int) -> Json:
        return {
            "model_type": model_type,
            "num_hidden_layers": layers,
            "hidden_act": "silu",
            "attention_bias": False,
            "mlp_bias": False,
            "tie_word_embeddings": False,
            **asdict(self),
            # transformers 5 reads this, and version 4 the rope_theta above.
            "rope_parameters": {"rope_type": "default", "rope_theta": self.rope_theta},
        }


@dataclass(frozen=True)
class Guesses:
    """One draft step's guesses at the successors of a batch's rows."""

    states: Tensor  # The input of lm_head for each.
    rows: Tensor | slice  # Each one's index among the batch's rows.
    counted: Tensor  # False for padding, which keeps shapes from depending on the device's values.


class Drafter(nn.Module, ABC):
    """Its weights are float32, and it computes in the target's type. It borrows the embedding."""

    def __init__(self, target: Target, shape: LayerShape, vocabulary: Tensor) -> None:
        """`vocabulary` holds the target's id of each draft token, in rising order."""
        super().__init__()
        self.shape = shape
        self.target = target
        self.vocabulary = vocabulary.to(target.device)
        self.lm_head = nn.Linear(shape.hidden_size, len(vocabulary), bias=False, device="meta")

    @abstractmethod
    def guess(self, batch: Batch, taps: list[Tensor], steps: int) -> list[Guesses]:
        """For each step of the drafts that start at every row. It never waits for the device."""

    def guess_some(self, batch: Batch, taps: list[Tensor], steps: int) -> list[Guesses]:
        """The same, for as many drafts as are worth learning from at once."""
        return self.guess(batch, taps, steps)

    @abstractmethod
    def config(self) -> Json:
        """The keys of config.json that are particular to its kind."""

    def stored_tensors(self) -> dict[str, Tensor]:
        """As a server wants them."""
        return self.state_dict()

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Takes what `stored_tensors` gave, and raises RuntimeError for anything else."""
        self.load_state_dict(tensors)

    def logit_matrix(self) -> Tensor:
        """lm_head's, centred. That changes no probability, and small logits round better."""
        weight = self.lm_head.weight.detach()
        return (weight - weight.mean(0)).to(self.target.dtype)

    def arithmetic(self) -> torch.autocast:
        dtype = self.target.dtype
        return torch.autocast(self.target.device.type, dtype, enabled=dtype != torch.float32)
