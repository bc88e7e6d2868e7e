"""Gemma 4's sizes and layouts. test_families.py has what all families do."""

import json
import subprocess

import pytest
import torch
import transformers

from support import families
from support.families import (
    GEMMA4,
    TIED,
    TINY,
    TOLERANCES,
    edit_config,
    edit_tensors,
    precisions,
    worst_error,
)
from support.fp4_weights import random_nvfp4

MIXTURE = {
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 3,
    "moe_intermediate_size": 64,
}
VARIANTS = {
    "mixture": MIXTURE,
    "published heads": {"head_dim": 256, "global_head_dim": 512, "num_attention_heads": 8},
    "values of their own": {"attention_k_eq_v": False, "attention_bias": True},
    "untied, with no cap": {"tie_word_embeddings": False, "final_logit_softcapping": None},
    "usual layer types": {"layer_types": None, "num_hidden_layers": 8},
}
NVFP4 = {
    "modelopt": {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["*router*"]},
    "compressed-tensors": {
        "quant_method": "compressed-tensors",
        "format": "nvfp4-pack-quantized",
        "ignore": ["lm_head", "re:.*router.*"],
        "config_groups": {
            "group_0": {
                "targets": ["Linear"],
                "weights": {"type": "float", "num_bits": 4, "group_size": 16},
            }
        },
    },
}


def as_on_the_hub(folder, keys, outer="Gemma4"):
    """Beside a vision tower, with the keys of transformers' first release of the family."""
    hub_keys = {key: keys[key] for key in ("global_head_dim", "num_global_key_value_heads")}
    edit_config(folder, drop=["per_layer_config", "architectures"], **hub_keys)
    text = json.loads((folder / "config.json").read_text())
    text["use_bidirectional_attention"] = "vision"
    config = {"architectures": [f"{outer}ForConditionalGeneration"], "text_config": text}
    (folder / "config.json").write_text(json.dumps(config))

    def nest(tensors):
        for name in [name for name in tensors if name.startswith("model.")]:
            tensors[name.replace("model.", "model.language_model.", 1)] = tensors.pop(name)
        tensors["model.vision_tower.std_bias"] = torch.ones(3)

    edit_tensors(folder, nest)


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_match_in_both_layouts(probe, tmp_path, device, variant):
    model = families.make_model("gemma4", **VARIANTS[variant])
    model.save_pretrained(tmp_path)
    precision = precisions(device)[0]
    assert worst_error(probe, tmp_path, precision, model) < TOLERANCES[precision]
    saved = families.probe_logits(probe, tmp_path, precision)
    as_on_the_hub(tmp_path, GEMMA4 | VARIANTS[variant])
    assert (families.probe_logits(probe, tmp_path, precision) == saved).all()


def test_the_mixture_on_two_ranks(probe, tmp_path, device, monkeypatch):
    model = families.make_model("gemma4", **MIXTURE)
    model.save_pretrained(tmp_path)
    precision = precisions(device)[-1]
    assert families.spread_error(probe, tmp_path, precision, 2, model) < TOLERANCES[precision]
    monkeypatch.setenv("OUTRIDER_TEST_EXPERT_PARALLEL", "1")
    assert families.spread_error(probe, tmp_path, precision, 2, model) < TOLERANCES[precision]


def test_the_12bs_model_type(probe, tmp_path):
    keys = {k: v for k, v in (TINY | TIED | GEMMA4).items() if k != "hidden_size_per_layer_input"}
    config = transformers.Gemma4UnifiedTextConfig(**keys)
    model = families.randomize(transformers.AutoModelForCausalLM.from_config(config))
    model.save_pretrained(tmp_path)
    assert worst_error(probe, tmp_path, "cpu", model) < TOLERANCES["cpu"]
    as_on_the_hub(tmp_path, keys, "Gemma4Unified")
    edit_config(tmp_path, hidden_size=8)
    assert worst_error(probe, tmp_path, "cpu", model) < TOLERANCES["cpu"]


def matrices_of(model):
    """Each expert's too, under the names that quantized checkpoints give them."""
    for name, weights in model.named_parameters():
        if name.endswith("_proj.weight"):
            yield name.removesuffix(".weight"), weights.data
        elif weights.dim() == 3:
            experts, fused = name.rsplit(".", 1)
            parts = ["gate_proj", "up_proj"] if fused == "gate_up_proj" else [fused]
            for number, expert in enumerate(weights.data):
                for part, matrix in zip(parts, expert.chunk(len(parts)), strict=True):
                    yield f"{experts}.{number}.{part}", matrix


@pytest.mark.parametrize("library", NVFP4)
def test_nvfp4(probe, tmp_path, device, library):
    model = families.make_model("gemma4", **MIXTURE)
    packed = {}
    for module, weights in matrices_of(model):
        codes, scales, factor, weights[:] = random_nvfp4(*weights.shape)
        own = {"weight": codes, "weight_scale_2": factor, "input_scale": torch.ones(())}
        if library == "compressed-tensors":
            own = {"weight_packed": codes, "weight_global_scale": 1 / factor[None]}
            own["input_global_scale"] = torch.ones(1)
        packed |= {f"{module}.{key}": value for key, value in own.items()}
        packed[f"{module}.weight_scale"] = scales
    model.save_pretrained(tmp_path)

    def pack(tensors):
        for name in [name for name in tensors if name.removesuffix(".weight").endswith("_proj")]:
            del tensors[name]
        tensors.update(packed)

    edit_tensors(tmp_path, pack)
    edit_config(tmp_path, quantization_config=NVFP4[library])
    for precision in precisions(device):
        assert worst_error(probe, tmp_path, precision, model) < TOLERANCES[precision]
    assert families.spread_error(probe, tmp_path, precision, 2, model) < TOLERANCES[precision]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"hidden_size_per_layer_input": None}, "the E2B and E4B sizes are not supported"),
        ({"num_kv_shared_layers": 20}, "num_kv_shared_layers must be 0: the E2B and E4B"),
        ({"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ({"sliding_window": None}, "sliding_window"),
        ({"attention_k_eq_v": True, "num_global_key_value_heads": 3}, "num_global_key_value_heads"),
        ({"per_layer_config": {"05": {"intermediate_size": 8}}}, "05.intermediate_size cannot"),
        ({"enable_moe_block": True}, "num_experts must be a number"),
    ],
)
def test_wrong_keys_are_refused_by_name(probe, tmp_path, keys, cause):
    config = {"model_type": "gemma4_text", "hidden_size_per_layer_input": 0} | keys
    (tmp_path / "config.json").write_text(json.dumps(config))
    result = subprocess.run([probe("config_probe"), tmp_path], capture_output=True, text=True)
    assert result.returncode == 1 and cause in result.stderr, result.stderr
