"""Writes the FP8 files in packed/ with each format's own library. From tests/:

    python -m plugins.quant.pack_fp8_fixtures CASE...

Put the libraries on PYTHONPATH, with `pip install --no-deps --target FOLDER`:

    compressed-tensors==0.21.0 nvidia-modelopt==0.49.0
    accelerate nvidia-ml-py omegaconf psutil pulp scipy
"""

import importlib.metadata
import json
import sys
import tempfile
from pathlib import Path

import safetensors.torch
import torch

from plugins.quant.fp8_weights import FP8_CASES, dequantize, model_sizes, tensors_of
from plugins.quant.grid_weights import PACKED, digest
from plugins.quant.test_checkpoints import projections, tiny_llama

KEPT = {"in": "model.layers.0.self_attn.q_proj", "out": "model.layers.0.self_attn.o_proj"}

# Each packer saves the model in a folder, and gives the weights that the library computes with.


def pack_compressed_tensors(name, preset, model, folder):
    from compressed_tensors import ModelCompressor, quantization
    from compressed_tensors.quantization.utils import calculate_qparams

    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    if name.endswith("w8a16"):
        scheme.input_activations = None
    config = quantization.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    weights = {}
    for module_name, module in projections(model).items():
        # Observing ranges is left to the library's callers.
        block = scheme.weights.block_structure or [
            1 if scheme.weights.strategy == "channel" else module.out_features,
            module.in_features,
        ]
        largest = torch.nn.functional.max_pool2d(module.weight.abs()[None], block, ceil_mode=True)
        largest = largest.reshape(module.weight_scale.shape)
        module.weight_scale.copy_(calculate_qparams(-largest, largest, scheme.weights)[0])
        if hasattr(module, "input_scale"):
            module.input_scale.fill_(0.02)
        weights[module_name] = quantization.fake_quantize(
            module.weight, module.weight_scale, None, scheme.weights
        )
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return weights


def pack_modelopt(_name, preset, model, folder):
    from modelopt.torch import export, quantization

    model.config.architectures = ["LlamaForCausalLM"]
    quantization.quantize(
        model, getattr(quantization, preset), lambda model: model(torch.arange(64)[None])
    )
    weights = {name: one.weight_quantizer(one.weight) for name, one in projections(model).items()}
    export.export_hf_checkpoint(model, export_dir=folder)
    return weights


PACKERS = {"compressed-tensors": pack_compressed_tensors, "nvidia-modelopt": pack_modelopt}


def write(name, folder):
    library, preset, width = FP8_CASES[name]
    weights = PACKERS[library](name, preset, tiny_llama(**model_sizes(width)), folder)
    saved = safetensors.torch.load_file(folder / "model.safetensors")
    modules = {kind: tensors_of(module, saved) for kind, module in KEPT.items()}
    for kind, module in modules.items():
        torch.testing.assert_close(dequantize(module), weights[KEPT[kind]], rtol=1e-6, atol=0)
    config = json.loads((folder / "config.json").read_text())
    metadata = {
        "library": f"{library} {importlib.metadata.version(library)}",
        "quantization_config": json.dumps(config["quantization_config"]),
        "digest": digest(map(dequantize, modules.values())),
    }
    if (file := folder / "hf_quant_config.json").exists():
        metadata[file.name] = json.dumps(json.loads(file.read_text()))
    packed = {f"{kind}.{part}": t for kind, module in modules.items() for part, t in module.items()}
    safetensors.torch.save_file(packed, PACKED / f"{name}.safetensors", metadata)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        with torch.no_grad(), tempfile.TemporaryDirectory() as scratch:
            write(argument, Path(scratch))
