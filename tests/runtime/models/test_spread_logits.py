"""Logits on 2 and 4 ranks under mpirun, against those of one rank."""

import pytest
import safetensors.torch
import torch

from plugins.quant.test_checkpoints import edit_config, projections
from plugins.quant.test_fp8 import quantize_with, save_by_transformers
from support.families import (
    TOKENS,
    TOLERANCES,
    make_model,
    precisions,
    relative_error,
    spread_logits,
)

SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
TEXT = TOKENS[:44]


@pytest.fixture(params=[2, 4])
def check(request, probe, tmp_path, device, record_property):
    """Compares the model in tmp_path on one rank and on several."""

    def compare():
        # Each start takes seconds on a GPU, so the two types take turns.
        precision = precisions(device)[-1 if request.param == 4 else 0]
        expected, actual = (
            spread_logits(probe, tmp_path, precision, ranks, TEXT) for ranks in (1, request.param)
        )
        error = relative_error(actual, expected)
        record_property(f"error in {precision}", float(error))
        assert error < TOLERANCES[precision]

    return compare


@pytest.mark.parametrize(("family", "kv_heads"), [("llama", 4), ("qwen2", 2), ("qwen3", 1)])
def test_float_weights(check, tmp_path, family, kv_heads):
    make_model(family, **SIZES, num_key_value_heads=kv_heads).save_pretrained(tmp_path)
    check()


# A rank's share of 352 inputs ends inside a group.
@pytest.mark.parametrize(
    ("quantizer", "intermediate"), [("Int8", 352), ("Int4", 512), ("Int4", 352), ("Nf4", 512)]
)
def test_weights_quantized_at_load(check, tmp_path, monkeypatch, quantizer, intermediate):
    sizes = SIZES | {"intermediate_size": intermediate, "num_key_value_heads": 2}
    make_model("llama", **sizes).save_pretrained(tmp_path)
    monkeypatch.setenv("OUTRIDER_TEST_QUANTIZER", f"outrider.quant.{quantizer}Config")
    check()


# On four ranks, shares of q, k, v and the head end inside blocks, as do those of o's inputs.
def test_a_block_fp8_checkpoint(check, tmp_path, monkeypatch):
    model = make_model("llama", **SIZES, num_key_value_heads=2, vocab_size=384)
    save_by_transformers(model, tmp_path)
    # A rank rounds its own share of an input to FP8, which would hide a mistake.
    quantize_with(monkeypatch, "weights_only: true")
    check()


def test_fp8_at_load_with_its_head(check, tmp_path, monkeypatch):
    sizes = SIZES | {"intermediate_size": 352, "num_key_value_heads": 2}
    make_model("llama", **sizes).save_pretrained(tmp_path)
    quantize_with(monkeypatch, "weights_only: true quantize_output_head: true")
    check()


@pytest.mark.parametrize("act_order", [False, True])
def test_a_gptq_checkpoint(check, tmp_path, act_order):
    model = make_model("llama", **SIZES, num_key_value_heads=2)
    model.save_pretrained(tmp_path)
    tensors = model.state_dict()
    for name in projections(model):
        outputs, inputs = tensors.pop(f"{name}.weight").shape
        groups = inputs // 32
        order = torch.randperm(inputs) if act_order else torch.arange(inputs)
        tensors |= {
            f"{name}.qweight": torch.randint(-(2**31), 2**31, (inputs // 8, outputs)).int(),
            f"{name}.qzeros": torch.full((groups, outputs // 8), 0x76767767).int(),
            f"{name}.scales": ((1 + torch.rand(groups, outputs)) / 8 / inputs**0.5).half(),
            f"{name}.g_idx": (order // 32).int(),
        }
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    stored = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": act_order}
    edit_config(tmp_path, lambda config: config.update(quantization_config=stored))
    check()
