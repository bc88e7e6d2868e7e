"""A drafter's files in the speculators layout: config.json and model.safetensors."""

import json
import zlib
from pathlib import Path

import safetensors.torch
import torch
from api_client import Json
from console import Failure
from drafter import Drafter

SPECULATORS_VERSION = "0.9.0"


def write_head(drafter: Drafter, draft_steps: int, folder: Path) -> None:
    """Each file is replaced whole, or not at all."""
    stored = drafter.stored_tensors()
    tensors = {name: one.to("cpu", torch.bfloat16) for name, one in stored.items()}
    if not all(one.isfinite().all() for one in tensors.values()):
        raise Failure("training diverged, so nothing was written: lower --learning-rate")
    vocabulary = drafter.vocabulary.cpu()
    if len(vocabulary) < drafter.shape.vocab_size:
        tensors["d2t"] = vocabulary - torch.arange(len(vocabulary))
        tensors["t2d"] = torch.isin(torch.arange(drafter.shape.vocab_size), vocabulary)
    config = _network_keys(drafter) | _serving_keys(drafter, draft_steps)
    files = {
        "model.safetensors": safetensors.torch.save(tensors, metadata={"format": "pt"}),
        "config.json": (json.dumps(config, indent=2) + "\n").encode(),
    }
    for name, content in files.items():
        (folder / f"{name}.partial").write_bytes(content)
    for name in files:
        (folder / f"{name}.partial").replace(folder / name)


def read_head(drafter: Drafter, folder: Path) -> int:
    """Gives `drafter` the folder's weights and vocabulary, and returns a checksum of them."""
    content = (folder / "model.safetensors").read_bytes()
    try:
        _require_same(json.loads((folder / "config.json").read_bytes()), _network_keys(drafter))
        tensors = safetensors.torch.load(content)
        tensors.pop("t2d", None)
        if len(drafter.vocabulary) < drafter.shape.vocab_size:
            vocabulary = tensors.pop("d2t") + torch.arange(len(drafter.vocabulary))
            drafter.vocabulary = vocabulary.to(drafter.target.device)
        drafter.restore(tensors)
    except (ValueError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
        raise Failure(f"cannot resume from {folder}: {error}") from error
    return zlib.crc32(content)


def _require_same(stored: object, wanted: Json) -> None:
    for key, value in wanted.items():
        found = stored.get(key) if isinstance(stored, dict) else None
        if isinstance(value, dict):
            _require_same(found, value)
        elif found != value:
            raise ValueError(f"its {key} is {found}, where these flags give {value}")


def _network_keys(drafter: Drafter) -> Json:
    return drafter.config() | {
        "draft_vocab_size": len(drafter.vocabulary),
        "target_hidden_size": drafter.shape.hidden_size,
    }


def _serving_keys(drafter: Drafter, draft_steps: int) -> Json:
    return {
        "dtype": "bfloat16",
        "speculators_version": SPECULATORS_VERSION,
        "speculators_config": {
            "algorithm": drafter.config()["speculators_model_type"],
            "default_proposal_method": "greedy",
            "proposal_methods": [{"proposal_type": "greedy", "speculative_tokens": draft_steps}],
            "verifier": {
                "name_or_path": drafter.target.name,
                "architectures": drafter.target.config.architectures or [],
            },
        },
    }
