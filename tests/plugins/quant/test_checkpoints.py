"""Logits of a tiny Llama in each quantized format, against transformers in float32 on the weights
that the format's own library unpacks."""

import json

import pytest
import safetensors.torch
import torch
import transformers

from plugins.quant.grid_weights import (
    CASES,
    HIDDEN,
    INTERMEDIATE,
    PACKED,
    SHAPES,
    digest,
    make_grid,
)
from support.families import (
    TINY,
    TOLERANCES,
    precisions,
    run_probe,
    worst_error,
)

SIZES = {
    "hidden_size": HIDDEN,
    "intermediate_size": INTERMEDIATE,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "num_hidden_layers": 1,
}


def tiny_llama(**settings):
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**TINY | settings)).eval()


def projections(model):
    return {name: module for name, module in model.named_modules() if name.endswith("_proj")}


def edit_config(folder, edit):
    file = folder / "config.json"
    config = json.loads(file.read_text())
    edit(config)
    file.write_text(json.dumps(config))


def save_checkpoint(model, tensors, quantization_config, folder):
    model.config.architectures = ["LlamaForCausalLM"]
    model.config.save_pretrained(folder)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    edit_config(folder, lambda config: config.update(quantization_config=quantization_config))


def save_quantized(name, folder):
    """Saves a case's packed tensors in a model, and returns that model with float weights."""
    file = PACKED / f"{name}.safetensors"
    with safetensors.safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    weights = {shape: make_grid(CASES[name], shape).weights for shape in SHAPES}
    assert digest(weights.values()) == metadata["digest"], f"not what {metadata['library']} read"

    model = tiny_llama(**SIZES, initializer_range=0.3, attention_bias=True)
    tensors = model.state_dict()
    for module_name, module in projections(model).items():
        shape = next(shape for shape, size in SHAPES.items() if size == module.weight.shape)
        module.weight.data = weights[shape]
        if module.bias is not None:
            torch.nn.init.normal_(module.bias, std=0.3)
        del tensors[f"{module_name}.weight"]
        for key, tensor in safetensors.torch.load_file(file).items():
            if key.startswith(shape):
                tensors[module_name + key.removeprefix(shape)] = tensor.clone()
    save_checkpoint(model, tensors, json.loads(metadata["quantization_config"]), folder)
    return model


def check_logits(probe, folder, device, model):
    for precision in precisions(device):
        assert worst_error(probe, folder, precision, model) < TOLERANCES[precision], precision


@pytest.mark.parametrize("name", CASES)
def test_logits_match(probe, tmp_path, device, name):
    check_logits(probe, tmp_path, device, save_quantized(name, tmp_path))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("awq", {"lm_head": True}),
        ("autogptq-4-act-order", {"lm_head": True, "modules_in_block_to_quantize": [["_proj"]]}),
        ("w4a16-asymmetric", {"ignore": []}),
    ],
)
def test_the_output_head_may_be_quantized(probe, tmp_path, device, name, settings):
    model = save_quantized(name, tmp_path)
    # Four copies of a square module, one under the other.
    weights = model.model.layers[0].self_attn.q_proj.weight.data.repeat(4, 1)
    model.resize_token_embeddings(len(weights), mean_resizing=False)
    model.lm_head.weight.data = weights
    tensors = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
    del tensors["lm_head.weight"]
    tensors["model.embed_tokens.weight"] = model.model.embed_tokens.weight.data
    for key, tensor in safetensors.torch.load_file(PACKED / f"{name}.safetensors").items():
        shape, part = key.split(".")
        if shape == "square" and part != "weight_shape":
            copies = (4, 1) if part.startswith("weight") else (1, 4)
            tensors[f"lm_head.{part}"] = tensor.repeat(copies) if tensor.dim() == 2 else tensor
    stored = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    save_checkpoint(model, tensors, stored | settings, tmp_path)
    check_logits(probe, tmp_path, device, model)


@pytest.mark.parametrize(
    ("name", "file", "old_config"),
    [
        ("awq", "quant_config.json", {"w_bit": 4, "q_group_size": 32, "version": "GEMM"}),
        (
            "autogptq-4-act-order",
            "quantize_config.json",
            {"bits": 4, "group_size": 32, "desc_act": True},
        ),
    ],
)
def test_the_format_may_be_in_a_file_of_its_own(probe, tmp_path, device, name, file, old_config):
    model = save_quantized(name, tmp_path)
    edit_config(tmp_path, lambda config: config.pop("quantization_config"))
    (tmp_path / file).write_text(json.dumps(old_config))
    check_logits(probe, tmp_path, device, model)


def test_the_comparison_notices_the_wrong_zero_convention(probe, tmp_path):
    model = save_quantized("gptqmodel-4-v1", tmp_path)
    change = {"checkpoint_format": "gptq_v2", "format": "gptq_v2"}
    edit_config(tmp_path, lambda config: config["quantization_config"].update(change))
    assert worst_error(probe, tmp_path, "cpu", model) > max(TOLERANCES.values())


def test_zero_points_that_the_config_denies_are_refused(probe, tmp_path):
    save_quantized("w4a16-asymmetric", tmp_path)

    def deny(config):
        config["quantization_config"]["config_groups"]["group_0"]["weights"]["symmetric"] = True

    edit_config(tmp_path, deny)
    result = run_probe(probe, tmp_path)
    assert result.returncode == 1
    assert b"q_proj.weight_zero_point is not all zero" in result.stderr


def test_a_declared_shape_must_be_the_configs(probe, tmp_path):
    save_quantized("w4a16", tmp_path)
    file = tmp_path / "model.safetensors"
    tensors = safetensors.torch.load(file.read_bytes())
    tensors["model.layers.0.mlp.up_proj.weight_shape"][1] -= 1
    safetensors.torch.save_file(tensors, file)
    result = run_probe(probe, tmp_path)
    assert result.returncode == 1 and b"up_proj.weight_shape says" in result.stderr


def test_nf4_at_load_gives_the_weights_of_bitsandbytes(probe, tmp_path, device, monkeypatch):
    functional = pytest.importorskip("bitsandbytes.functional")
    # Its rows hold whole blocks. In others, the library's blocks run on into the next row.
    model = tiny_llama(hidden_size=128, intermediate_size=192, initializer_range=0.04)
    model.save_pretrained(tmp_path)
    monkeypatch.setenv("OUTRIDER_TEST_QUANTIZER", "outrider.quant.Nf4Config")
    assert worst_error(probe, tmp_path, "cpu", model) > max(TOLERANCES.values())
    for module in projections(model).values():
        packed = functional.quantize_4bit(module.weight.data, blocksize=64, quant_type="nf4")
        module.weight.data = functional.dequantize_4bit(*packed)
    for precision in precisions(device):
        # The CPU keeps 16 bits of a scale.
        tolerance = max(TOLERANCES[precision], 5e-4)
        assert worst_error(probe, tmp_path, precision, model) < tolerance, precision
