"""Writes a head in the speculators layout: config.json and model.safetensors."""

import json
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch
from api_client import Json
from console import Failure
from draft_head import Head

SPECULATORS_VERSION = "0.9.0"


def write_head(head: Head, draft_steps: int, folder: Path) -> None:
    """Each file is replaced whole, or not at all."""
    tensors = {name: one.to("cpu", torch.bfloat16) for name, one in head.state_dict().items()}
    if not all(one.isfinite().all() for one in tensors.values()):
        raise Failure("training diverged, so no head was written: lower --learning-rate")
    vocabulary = head.vocabulary.cpu()
    if len(vocabulary) < head.shape.vocab_size:
        tensors["d2t"] = vocabulary - torch.arange(len(vocabulary))
        tensors["t2d"] = torch.isin(torch.arange(head.shape.vocab_size), vocabulary)
    files = {
        "model.safetensors": safetensors.torch.save(tensors, metadata={"format": "pt"}),
        "config.json": (json.dumps(_config(head, draft_steps), indent=2) + "\n").encode(),
    }
    for name, content in files.items():
        (folder / f"{name}.partial").write_bytes(content)
    for name in files:
        (folder / f"{name}.partial").replace(folder / name)


def _config(head: Head, draft_steps: int) -> Json:
    return {
        "architectures": ["Eagle3DraftModel"],
        "speculators_model_type": "eagle3",
        "speculators_version": SPECULATORS_VERSION,
        "speculators_config": {
            "algorithm": "eagle3",
            "default_proposal_method": "greedy",
            "proposal_methods": [{"proposal_type": "greedy", "speculative_tokens": draft_steps}],
            "verifier": {
                "name_or_path": head.target.name,
                "architectures": head.target.config.architectures or [],
            },
        },
        "dtype": "bfloat16",
        "draft_vocab_size": len(head.vocabulary),
        "target_hidden_size": head.shape.hidden_size,
        "eagle_aux_hidden_state_layer_ids": head.target.taps,
        "norm_before_fc": False,
        "fc_norm": True,
        "norm_before_residual": True,
        "norm_output": True,
        "transformer_layer_config": {
            "model_type": "llama",
            "num_hidden_layers": 1,
            "hidden_act": "silu",
            "attention_bias": False,
            "mlp_bias": False,
            "tie_word_embeddings": False,
            **asdict(head.shape),
            # transformers 5 reads this, and version 4 the rope_theta above.
            "rope_parameters": {"rope_type": "default", "rope_theta": head.shape.rope_theta},
        },
    }
