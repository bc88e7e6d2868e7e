"""Experts in each layout and format. test_families.py has what all families do."""

import json
import re
import subprocess
from functools import partial

import pytest
import safetensors.torch
import torch

from plugins.quant.test_fp8 import check_fp8_logits, quantize_with
from support import families
from support import published_hybrids as published
from support.families import TOLERANCES, edit_tensors, precisions, refusal

MIXTURES = ["granite_moe", "mixtral", "qwen3_5_moe", "qwen3_moe"]
# Each of two ranks can have a whole block of every expert.
WHOLE_BLOCKS = published.WHOLE_BLOCKS | {"moe_intermediate_size": 256, "num_experts": 4}
EXPERTS = "model.language_model.layers.0.mlp.experts."


def fuse(tensors, ending, fused_ending):
    """Of the first layer's experts, one kind of tensor."""

    def stacked(*parts):
        matrices = [
            tensors.pop(f"{EXPERTS}{e}.{part}.{ending}") for e in range(4) for part in parts
        ]
        return torch.cat(matrices).unflatten(0, (4, -1))

    tensors[f"{EXPERTS}gate_up_proj{fused_ending}"] = stacked("gate_proj", "up_proj")
    tensors[f"{EXPERTS}down_proj{fused_ending}"] = stacked("down_proj")


@pytest.mark.parametrize("family", MIXTURES)
def test_the_hubs_layout_and_transformers_own_give_the_same_bits(probe, tmp_path, family):
    model = families.make_model(family)
    names, logits = [], []
    for original in True, False:
        folder = tmp_path / str(original)
        model.save_pretrained(folder, save_original_format=original)
        names.append(set(safetensors.torch.load_file(folder / "model.safetensors")))
        logits.append(families.probe_logits(probe, folder, "cpu").tobytes())
    assert names[0] != names[1] and logits[0] == logits[1]


@pytest.mark.parametrize(
    "in_format",
    [
        published.in_bfloat16,
        published.in_fp8,
        published.in_gptq,
        partial(published.in_gptq, skips=published.FP8_SKIPS, act_order=True),
    ],
    ids=["bfloat16", "fp8", "gptq", "gptq with act-order"],
)
def test_published_formats_with_experts_cut_and_whole(
    probe, tmp_path, device, monkeypatch, in_format
):
    model = published.make_hybrid("qwen3_5_moe", **WHOLE_BLOCKS)
    published.publish(model, tmp_path, in_format)
    if in_format == published.in_fp8:
        check_fp8_logits(probe, tmp_path, device, model)
        quantize_with(monkeypatch, "weights_only: true")
    precision = precisions(device)[-1]
    error = partial(families.spread_error, probe, tmp_path, precision, model=model)
    assert max(error(1), error(2)) < TOLERANCES[precision]
    monkeypatch.setenv("OUTRIDER_TEST_EXPERT_PARALLEL", "1")
    assert error(2) < TOLERANCES[precision]


def test_fp8_may_be_fused_in_some_layers(probe, tmp_path):
    model = published.make_hybrid("qwen3_5_moe", **WHOLE_BLOCKS)
    published.publish(model, tmp_path, published.in_fp8)
    expected = families.probe_logits(probe, tmp_path, "cpu")
    edit_tensors(tmp_path, partial(fuse, ending="weight", fused_ending=""))
    edit_tensors(tmp_path, partial(fuse, ending="weight_scale_inv", fused_ending="_scale_inv"))
    assert (families.probe_logits(probe, tmp_path, "cpu") == expected).all()


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("gate_up_proj", lambda t: t[:3], "gate_up_proj has the shape [3, 512, 192], which does"),
        ("gate_up_proj", lambda t: t.mT, "gate_up_proj has the shape [4, 192, 512], which does"),
        ("down_proj", lambda t: t.mT, "down_proj has shape [4, 256, 192], but"),
        ("down_proj_bias", lambda _: torch.ones(4, 192), "down_proj.bias is not zero"),
        ("1.up_proj.weight", lambda _: torch.ones(256, 192), "hold the same weights"),
        ("4.up_proj.weight", lambda _: torch.ones(256, 192), "nothing reads the tensor"),
    ],
)
def test_wrong_tensors_are_refused_by_name(probe, tmp_path, name, change, cause):
    model = published.make_hybrid("qwen3_5_moe", **WHOLE_BLOCKS | {"hidden_size": 192})
    published.publish(model, tmp_path)
    name = EXPERTS + name
    edit_tensors(tmp_path, lambda tensors: tensors.update({name: change(tensors.get(name))}))
    assert cause in refusal(probe, tmp_path)


def test_one_expert_in_another_format_is_refused_by_name(probe, tmp_path):
    model = published.make_hybrid("qwen3_5_moe", **WHOLE_BLOCKS)
    published.publish(model, tmp_path, published.in_fp8)

    def unquantize(tensors):
        del tensors[f"{EXPERTS}2.down_proj.weight_scale_inv"]
        tensors[f"{EXPERTS}2.down_proj.weight"] = torch.ones(256, 256)

    edit_tensors(tmp_path, unquantize)
    assert re.search(r"2\.down_proj is not stored as \S+0\.down_proj is", refusal(probe, tmp_path))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"num_experts": 513}, "num_experts"),
        ({"num_experts": 4, "num_local_experts": 8}, "num_local_experts"),
        ({"num_experts": 4, "num_experts_per_tok": 5}, "num_experts_per_tok"),
        ({"num_experts": 4}, "must choose 1 to 4 experts, not 8"),
        ({"mlp_only_layers": "all"}, "mlp_only_layers"),
        ({"shared_expert_intermediate_size": 64}, "shared_expert_intermediate_size"),
    ],
)
def test_wrong_keys_are_refused_by_name(probe, tmp_path, keys, cause):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "qwen3_moe"} | keys))
    result = subprocess.run([probe("config_probe"), tmp_path], capture_output=True, text=True)
    assert result.returncode == 1 and cause in result.stderr, result.stderr
