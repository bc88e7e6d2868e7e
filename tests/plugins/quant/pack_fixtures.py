"""Writes files in packed/ with each format's own library. From tests/:

    python -m plugins.quant.pack_fixtures CASE...

The libraries cannot be installed beside the tests' own pins, or beside each other. Put the one for
a case on PYTHONPATH, with `pip install --no-deps --target FOLDER`:

    awq              autoawq==0.2.9 accelerate psutil
    autogptq-*       auto-gptq==0.7.1 accelerate psutil
    gptqmodel-*      gptqmodel==7.7.0 accelerate psutil logbar pypcre device-smi threadpoolctl
    w4a16-act-order  compressed-tensors==0.13.0, since later versions drop this order
    other w*         compressed-tensors==0.21.0 psutil
"""

import importlib.metadata
import importlib.util
import json
import sys
import tempfile
from pathlib import Path

import safetensors.torch
import torch
import transformers

from plugins.quant.grid_weights import CASES, PACKED, SHAPES, digest, make_grid


def skip_initializers(*packages):
    """They import every model that the library supports, from another transformers."""
    for name in packages:
        sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))


def as_linear(grid):
    linear = torch.nn.Linear(*reversed(grid.weights.shape), bias=False, dtype=torch.float16)
    linear.weight.data = grid.weights.half()
    return linear


# Each packer gives a module's tensors, its weights as the library reads them, and the config.


def pack_autoawq(case, grid):
    skip_initializers("awq", "awq.models", "awq.modules.linear")
    from awq.models._config import AwqConfig
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    sizes = case.bits, case.group_size
    module = WQLinear_GEMM.from_linear(
        as_linear(grid), *sizes, scales=grid.scales.T, zeros=grid.zeros.T
    )
    weights = dequantize_gemm(module.qweight, module.qzeros, module.scales, *sizes).T
    config = AwqConfig(w_bit=case.bits, q_group_size=case.group_size, version=case.layout)
    return module.state_dict(), weights, config.to_transformers_dict()


def gptq_settings(case):
    return {
        "bits": case.bits,
        "group_size": case.group_size,
        "sym": case.least_zero is None,
        "desc_act": case.act_order,
    }


def pack_auto_gptq(case, grid):
    skip_initializers("auto_gptq")
    from auto_gptq.nn_modules.qlinear.qlinear_cuda import QuantLinear

    outputs, inputs = grid.weights.shape
    module = QuantLinear(case.bits, case.group_size, inputs, outputs, bias=False)
    module.pack(as_linear(grid), grid.scales.clone(), grid.zeros.clone(), grid.groups)
    weights = module(torch.eye(inputs, dtype=torch.float16)).T
    # As when transformers drives the library.
    return module.state_dict(), weights, transformers.GPTQConfig(**gptq_settings(case)).to_dict()


def pack_gptqmodel(case, grid):
    skip_initializers("gptqmodel", "gptqmodel.models")
    vars(sys.modules["gptqmodel"]).update(DEBUG_ON=False, DEVICE_THREAD_POOL=None)
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization import FORMAT, QuantizeConfig
    from gptqmodel.utils import model as conversions

    outputs, inputs = grid.weights.shape
    config = QuantizeConfig(**gptq_settings(case), format=FORMAT(case.layout))
    module = TorchLinear(**gptq_settings(case), in_features=inputs, out_features=outputs)
    module.pack_original(as_linear(grid), grid.scales, grid.zeros, grid.groups)
    if case.layout == "gptq":
        conversions.convert_gptq_v2_to_v1_format_module(module, config)
    tensors = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    if case.layout == "gptq":
        conversions.convert_gptq_v1_to_v2_format_module(module, case.bits, torch.int32)
    return tensors, module.dequantize_weight().T, config.to_dict()


def pack_compressed_tensors(case, grid):
    from compressed_tensors import BaseCompressor, ModelCompressor, quantization

    strategy = {None: "tensor", -1: "channel"}.get(case.group_size, "group")
    arguments = quantization.QuantizationArgs(
        num_bits=case.bits,
        strategy=strategy,
        group_size=case.group_size if strategy == "group" else None,
        symmetric=case.least_zero is None,
        actorder="group" if case.act_order else None,
    )
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=arguments)
    config = quantization.QuantizationConfig(
        config_groups={"group_0": scheme},
        format=case.layout,
        ignore=["lm_head"],
        quantization_status="compressed",
    )
    scales, zeros = grid.scales.half(), (grid.zeros - 2 ** (case.bits - 1)).to(torch.int8)
    if strategy == "tensor":
        scales, zeros = scales[0], zeros[0]
    weights = grid.weights.half()
    if case.act_order:
        compressor = BaseCompressor.load_from_registry(case.layout)
        tensors = {"weight_scale": scales, "weight_g_idx": grid.groups}
        tensors |= compressor.compress_weight(weights, scales, arguments, zeros, grid.groups)
        weights = compressor.decompress_weight(tensors, arguments)
    else:
        compressor = BaseCompressor.get_value_from_registry(case.layout)
        state = {"weight": weights, "weight_scale": scales, "weight_zero_point": zeros}
        tensors = compressor.compress(state, scheme)
        weights = compressor.decompress(tensors, scheme)["weight"]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "config.json"
        file.write_text("{}")
        ModelCompressor(quantization_config=config).update_config(folder)
        return tensors, weights, json.loads(file.read_text())["quantization_config"]


PACKERS = {
    "autoawq": pack_autoawq,
    "auto-gptq": pack_auto_gptq,
    "gptqmodel": pack_gptqmodel,
    "compressed-tensors": pack_compressed_tensors,
}


def write(name):
    case = CASES[name]
    packed, unpacked = {}, []
    for shape in SHAPES:
        grid = make_grid(case, shape)
        tensors, weights, config = PACKERS[case.library](case, grid)
        assert torch.equal(weights.float(), grid.weights), f"{name}: the library changes weights"
        packed |= {f"{shape}.{part}": tensor.contiguous() for part, tensor in tensors.items()}
        unpacked.append(weights)
    # They describe the machine that packs.
    for key in ("offload_to_disk_path", "calibration_data_device"):
        (config.get("meta") or {}).pop(key, None)
    metadata = {
        "library": f"{case.library} {importlib.metadata.version(case.library)}",
        "quantization_config": json.dumps(config),
        "digest": digest(unpacked),
    }
    safetensors.torch.save_file(packed, PACKED / f"{name}.safetensors", metadata)


if __name__ == "__main__":
    with torch.no_grad():
        for argument in sys.argv[1:]:
            write(argument)
