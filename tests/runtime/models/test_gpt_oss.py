"""gpt-oss as it is published. test_families.py has what all families do."""

import os
import subprocess

import pytest
import torch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from plugins.eagle import test_reference as eagle
from support import eagle_heads, families
from support.families import TOLERANCES, edit_config, edit_tensors, precisions, refusal
from support.fp4_weights import random_codes

# Its rope_scaling and its other keys are spelled as on the hub.
HUB_KEYS = {
    "rope_theta": 150000,
    "rope_scaling": {
        "rope_type": "yarn",
        "factor": 32.0,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "original_max_position_embeddings": 4096,
        "truncate": False,
    },
    "experts_per_token": 3,
    "swiglu_limit": 7.0,
    "quantization_config": {
        "quant_method": "mxfp4",
        "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router"],
    },
}


def publish(folder, **changes):
    """Returns the model, with the weights that transformers decodes from the files."""
    model = families.make_model("gpt_oss", **changes)
    packed = {}
    for name, weights in model.named_parameters():
        if weights.dim() != 3:
            continue
        experts, inputs, outputs = weights.shape
        blocks = random_codes(experts, outputs, inputs // 32, 32)
        # The gate's are so large that both clamps are met.
        least = 123 if "gate_up" in name else 118
        scales = torch.randint(least, least + 3, blocks.shape[:-1], dtype=torch.uint8)
        weights.data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
        packed[name] = {f"{name}_blocks": blocks, f"{name}_scales": scales}
    model.save_pretrained(folder)

    def pack(tensors):
        for name, parts in packed.items():
            del tensors[name]
            tensors.update(parts)

    edit_tensors(folder, pack)
    edit_config(folder, drop=["rope_parameters"], **HUB_KEYS)
    return model


def test_mxfp4_matches_transformers(probe, tmp_path, device):
    model = publish(tmp_path)
    for precision in precisions(device):
        assert families.worst_error(probe, tmp_path, precision, model) < TOLERANCES[precision]


@pytest.mark.parametrize("intermediate", [320, 96], ids=["cut", "whole, for a cut in a block"])
def test_and_on_two_ranks(probe, tmp_path, device, intermediate):
    model = publish(tmp_path, intermediate_size=intermediate)
    precision = precisions(device)[-1]
    assert families.spread_error(probe, tmp_path, precision, 2, model) < TOLERANCES[precision]


def test_the_comparison_notices_no_clamp(probe, tmp_path):
    model = publish(tmp_path)
    for layer in model.model.layers:
        layer.mlp.experts.limit = 1e9
    assert families.worst_error(probe, tmp_path, "cpu", model) > 1e-2


def test_mxfp4_gives_the_same_answer(probe, tmp_path, device):
    publish(tmp_path)
    settings = {"OUTRIDER_TEST_DEVICE": device, "OUTRIDER_TEST_FAMILY": str(tmp_path)}
    tests = "family/DraftsChunksAndPreemptionChangeNoAnswer,ItDraftsForItselfAfterAPrefixHit"
    command = [probe("ranks_test"), f"--run_test={tests}", "--report_level=short"]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0 and "2 test cases out of" in result.stderr, result.stdout


def test_its_rope_is_yarn_by_default(probe, tmp_path):
    model = families.make_model("gpt_oss")
    model.save_pretrained(tmp_path)
    edit_config(tmp_path, drop=["rope_parameters", "layer_types", "attention_bias"])
    assert families.worst_error(probe, tmp_path, "cpu", model) < TOLERANCES["cpu"]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("gate_up_proj_blocks", lambda t: t[:, :, :-1], "weight_blocks has the shape [640, 5, 16]"),
        ("gate_up_proj_blocks", lambda t: t[:4], "does not divide into 6 experts"),
        ("down_proj_scales", lambda t: t.float(), "weight_scales must be of type uint8"),
        ("down_proj_scales", lambda t: t | 255, "weight_scales gives weights that are not finite"),
        ("down_proj_bias", lambda t: t[:, :-8], "down_proj_bias has shape [6, 184]"),
    ],
)
def test_wrong_tensors_are_refused_by_name(probe, tmp_path, name, change, cause):
    publish(tmp_path)
    name = f"model.layers.1.mlp.experts.{name}"
    edit_tensors(tmp_path, lambda tensors: tensors.update({name: change(tensors[name])}))
    assert cause in refusal(probe, tmp_path)


def test_another_clamp_is_refused_by_name(probe, tmp_path):
    publish(tmp_path)
    edit_config(tmp_path, swiglu_limit=10)
    assert "swiglu_limit must be 7" in refusal(probe, tmp_path)


def test_an_eagle_3_head_drafts_for_it(probe, tmp_path, device):
    sizes = eagle_heads.SHAPE | {"num_hidden_layers": eagle_heads.LAYERS, "intermediate_size": 64}
    # With every expert chosen, no near tie in a router changes the states.
    target = publish(tmp_path / "target", **sizes, num_local_experts=3).requires_grad_(False)
    head = eagle_heads.speculators(target, tmp_path / "head", norm_before_fc=True)
    precision = eagle.precisions(device)[0]
    config = f"""
        model {{ path: "{tmp_path}/target" }}
        engine {{ device: {device.upper()} dtype: {precision} max_num_seqs: 2
            num_speculative_tokens: {eagle.DEPTH} max_num_batched_tokens: 37 cpu_threads: 1 }}
        proposers {{ [type.googleapis.com/outrider.eagle.EagleConfig] {{
            model {{ path: "{tmp_path}/head" }} }} }}"""
    command = [probe("draft_probe"), config, eagle.DEPTH + 4, *families.TOKENS[:90]]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert eagle.worst_error(result, target, head) < eagle.TOLERANCES[precision]
