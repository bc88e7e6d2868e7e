"""Logits of a tiny random model of each family, against transformers in float32."""

import json
import os
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

TINY = {
    "vocab_size": 211,
    "hidden_size": 128,
    "intermediate_size": 176,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 512,
    "tie_word_embeddings": False,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1000000.0,
    "factor": 4.0,
    "original_max_position_embeddings": 128,
}
FAMILIES = {
    "llama2": ("Llama", {"num_key_value_heads": 2}),
    "llama3": ("Llama", {"rope_parameters": LLAMA3_ROPE}),
    "llama-biases": ("Llama", {"attention_bias": True, "mlp_bias": True}),
    "smollm2": (
        "Llama",
        {"hidden_size": 192, "num_attention_heads": 3, "tie_word_embeddings": True},
    ),
    "mistral-window": ("Mistral", {"sliding_window": 37, "head_dim": 128}),
    "qwen2-yarn": ("Qwen2", {"rope_parameters": YARN_ROPE, "tie_word_embeddings": True}),
    "qwen2-window": (
        "Qwen2",
        {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1},
    ),
    "qwen3": ("Qwen3", {"head_dim": 128, "num_attention_heads": 4, "num_key_value_heads": 2}),
}
# The worst position's error, relative to the size of its logits.
TOLERANCES = {"cpu": 2e-5, "float16": 8e-3, "bfloat16": 6e-2}
TOKENS = np.random.default_rng(0).integers(TINY["vocab_size"], size=300).tolist()


def make_model(family, **sizes):
    name, settings = FAMILIES[family]
    config = getattr(transformers, f"{name}Config")(**TINY | settings | sizes)
    model = getattr(transformers, f"{name}ForCausalLM")(config).eval()
    # The stock values, with zero biases, unit norms and flat attention, would hide most mistakes.
    torch.manual_seed(0)
    for key, parameter in model.named_parameters():
        if parameter.dim() == 2:
            torch.nn.init.normal_(parameter, std=parameter.shape[1] ** -0.5)
        else:
            torch.nn.init.normal_(parameter, mean=1.0 if "norm" in key else 0.0, std=0.3)
    return model


def run_probe(probe, folder, precision="cpu"):
    command = [probe("logits_probe"), folder, precision, *map(str, TOKENS)]
    return subprocess.run(command, capture_output=True)


def worst_error(probe, folder, precision, model):
    result = run_probe(probe, folder, precision)
    assert result.returncode == 0, result.stderr.decode()
    with torch.no_grad():
        expected = model(torch.tensor([TOKENS])).logits[0].numpy()
    actual = np.frombuffer(result.stdout, np.float32).reshape(expected.shape)
    return (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


def precisions(device):
    return ["cpu"] if device == "cpu" else ["bfloat16", "float16"]


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match(probe, tmp_path, device, family):
    model = make_model(family)
    model.save_pretrained(tmp_path)
    for precision in precisions(device):
        assert worst_error(probe, tmp_path, precision, model) < TOLERANCES[precision], precision


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sharded_16_bit_weights(probe, tmp_path, device, dtype):
    make_model("qwen3").to(dtype).save_pretrained(tmp_path, max_shard_size="400KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    for precision in precisions(device):
        assert worst_error(probe, tmp_path, precision, model) < TOLERANCES[precision], precision


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("llama3", {"rope_parameters": {"rope_type": "default", "rope_theta": 500000.0}}),
        ("qwen2-yarn", {"rope_parameters": YARN_ROPE | {"attention_factor": 1.0}}),
        ("mistral-window", {"sliding_window": 38}),
    ],
)
def test_the_comparison_notices_a_wrong_setting(probe, tmp_path, family, change):
    model = make_model(family)
    model.save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert worst_error(probe, tmp_path, "cpu", model) > max(TOLERANCES.values())


def test_a_damaged_checkpoint_is_refused_by_name(probe, tmp_path):
    make_model("llama2").save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    tensors = safetensors.torch.load(file.read_bytes())
    name = "model.layers.1.mlp.up_proj.weight"

    def refusal():
        result = run_probe(probe, tmp_path)
        assert result.returncode == 1
        assert result.stdout == b""
        assert "model.safetensors" in result.stderr.decode()
        return result.stderr.decode()

    os.truncate(file, file.stat().st_size - 10)
    assert "truncated" in refusal()
    safetensors.torch.save_file(tensors | {name: tensors[name].T.contiguous()}, file)
    assert name in refusal()
    del tensors[name]
    safetensors.torch.save_file(tensors, file)
    assert name in refusal()


@pytest.mark.parametrize("value", [0, 0.5])
def test_a_bias_that_the_config_lacks_must_be_zero(probe, tmp_path, value):
    make_model("llama2").save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    tensors = safetensors.torch.load(file.read_bytes())
    module = "model.layers.1.mlp.up_proj"
    bias = torch.full([len(tensors[f"{module}.weight"])], float(value))
    safetensors.torch.save_file(tensors | {f"{module}.bias": bias}, file)
    result = run_probe(probe, tmp_path)
    assert result.returncode == (1 if value else 0)
    assert (f"{module}.bias" in result.stderr.decode()) == bool(value)
