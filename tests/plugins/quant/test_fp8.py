"""Logits of a tiny Llama with FP8 weights, against transformers in float32 on the weights that the
format's own library unpacks."""

import json
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
import transformers
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

from plugins.quant.fp8_weights import FP8_CASES, dequantize, model_sizes, tensors_of
from plugins.quant.grid_weights import PACKED, digest
from plugins.quant.test_checkpoints import (
    check_logits,
    edit_config,
    projections,
    save_checkpoint,
    tiny_llama,
)
from support.families import TOLERANCES, make_model, precisions, run_probe, worst_error

# For a GPU that rounds every product's inputs to FP8, which alone gives up to 0.1.
FP8_TOLERANCE = 0.2
WHOLE_BLOCKS = {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 1}


def check_fp8_logits(probe, folder, device, model):
    for precision in precisions(device):
        tolerance = TOLERANCES["cpu"] if device == "cpu" else FP8_TOLERANCE
        assert worst_error(probe, folder, precision, model) < tolerance, precision


def quantize_with(monkeypatch, fields):
    monkeypatch.setenv("OUTRIDER_TEST_QUANTIZER", "outrider.quant.Fp8Config")
    monkeypatch.setenv("OUTRIDER_TEST_QUANTIZER_FIELDS", fields)


def save_packed(name, folder):
    """Saves a case's tensors in a model, and returns that model with float weights."""
    file = PACKED / f"{name}.safetensors"
    with safetensors.safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    modules = {kind: tensors_of(kind, safetensors.torch.load_file(file)) for kind in ("in", "out")}
    assert digest(map(dequantize, modules.values())) == metadata["digest"], metadata["library"]
    model = tiny_llama(**model_sizes(FP8_CASES[name][2]))
    tensors = model.state_dict()
    for module_name, module in projections(model).items():
        packed = modules["out" if module_name.endswith(("o_proj", "down_proj")) else "in"]
        module.weight.data = dequantize(packed)
        tensors |= {f"{module_name}.{part}": tensor.clone() for part, tensor in packed.items()}
    save_checkpoint(model, tensors, json.loads(metadata["quantization_config"]), folder)
    return model, metadata


def save_by_transformers(model, folder, **settings):
    """Saves the model in FP8, and leaves in it the weights that transformers reads back."""
    config = transformers.FineGrainedFP8Config(**settings)
    owner = SimpleNamespace(quantization_config=config)
    modules = projections(model)
    if "lm_head" not in (config.modules_to_not_convert or []):
        modules["lm_head"] = model.lm_head
    tensors = model.state_dict()
    for name, module in modules.items():
        packed = Fp8Quantize(owner).convert({f"{name}.weight": module.weight.data})
        tensors |= packed
        if config.activation_scheme == "static":
            tensors[f"{name}.activation_scale"] = torch.tensor(0.02)
        codes, scales = packed.values()
        unpacked = Fp8Dequantize(owner).convert(
            {"weight$": codes, "weight_scale_inv": scales.float()}
        )
        module.weight = torch.nn.Parameter(unpacked["weight"])
    save_checkpoint(model, tensors, config.to_dict(), folder)


@pytest.mark.parametrize("name", FP8_CASES)
def test_logits_match(probe, tmp_path, device, name):
    model, _ = save_packed(name, tmp_path)
    weights_only = name in ("fp8-compressed-w8a16", "fp8-modelopt-block")
    (check_logits if weights_only else check_fp8_logits)(probe, tmp_path, device, model)


def test_modelopt_may_have_only_a_file_of_its_own(probe, tmp_path, device):
    model, metadata = save_packed("fp8-modelopt-tensor", tmp_path)
    edit_config(tmp_path, lambda config: config.pop("quantization_config"))
    (tmp_path / "hf_quant_config.json").write_text(metadata["hf_quant_config.json"])
    check_fp8_logits(probe, tmp_path, device, model)


@pytest.mark.parametrize(
    "settings",
    [{}, {"scale_fmt": "ue8m0"}, {"weight_block_size": None, "activation_scheme": "static"}],
    ids=["block", "e8m0", "tensor"],
)
def test_what_transformers_quantized(probe, tmp_path, device, monkeypatch, settings):
    model = make_model("llama", **WHOLE_BLOCKS)
    save_by_transformers(model, tmp_path, modules_to_not_convert=["lm_head"], **settings)
    check_fp8_logits(probe, tmp_path, device, model)
    quantize_with(monkeypatch, "weights_only: true")
    check_logits(probe, tmp_path, device, model)


@pytest.mark.parametrize("tied", [False, True])
def test_a_stored_fp8_head_is_used(probe, tmp_path, device, tied):
    model = make_model("llama", **WHOLE_BLOCKS, tie_word_embeddings=tied)
    save_by_transformers(model, tmp_path, weight_block_size=None)
    check_fp8_logits(probe, tmp_path, device, model)


def test_e5m2_is_refused(probe, tmp_path):
    save_packed("fp8-compressed-tensor", tmp_path)
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes().replace(b"F8_E4M3", b"F8_E5M2"))
    result = run_probe(probe, tmp_path)
    assert result.returncode == 1
    assert b"q_proj.weight must be of type float8_e4m3fn: E5M2" in result.stderr


@pytest.mark.parametrize(("head", "tied"), [(False, False), (True, False), (True, True)])
def test_fp8_at_load_rounds_as_torch_does(probe, tmp_path, device, monkeypatch, head, tied):
    model = make_model("llama", num_hidden_layers=1, tie_word_embeddings=tied)
    model.save_pretrained(tmp_path)
    for module in [*projections(model).values(), *([model.lm_head] if head and not tied else [])]:
        scales = module.weight.data.abs().amax(1, keepdim=True) / 448
        module.weight.data = (module.weight.data / scales).to(torch.float8_e4m3fn).float() * scales
    quantize_with(monkeypatch, f"quantize_output_head: {head} weights_only: true")
    check_logits(probe, tmp_path, device, model)
    quantize_with(monkeypatch, f"quantize_output_head: {head}")
    check_fp8_logits(probe, tmp_path, device, model)
