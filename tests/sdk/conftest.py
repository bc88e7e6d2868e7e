import json

import pytest


@pytest.fixture
def tiny(tmp_path, device):
    """Flags for a model with dummy weights, whose few tokens make its text repeat."""
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 256}
    config |= {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 4}
    config |= {"num_attention_heads": 2, "max_position_embeddings": 512}
    for name, more in ("model", {}), ("head", {"num_hidden_layers": 1, "draft_vocab_size": 256}):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(config | more))
    limits = ["--max-num-seqs", 4, "--num-gpu-blocks-override", 256]
    return [tmp_path / "model", "--load-format", "dummy", "--device", device, *limits]
