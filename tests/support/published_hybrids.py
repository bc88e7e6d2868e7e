"""Saves transformers' tiny Qwen3.5 as the hub has it, with the head that transformers drops."""

import json
import re
from types import SimpleNamespace

import safetensors.torch
import torch
import transformers
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

from support import families
from support import tiny_files as tiny

# FP8 needs whole blocks.
WHOLE_BLOCKS = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2}
WHOLE_BLOCKS |= {"layer_types": ["linear_attention", "full_attention"]}
# What the published checkpoints of each format leave in 16 bits.
FP8_SKIPS = ("lm_head", "in_proj_a", "in_proj_b", "mtp.fc", "shared_expert_gate")
GPTQ_SKIPS = ("lm_head", "attn", "mtp", "shared_expert")


class MultiTokenHead(torch.nn.Module):
    """Of transformers' own layer and norms."""

    def __init__(self, config, body):
        super().__init__()
        width = config.hidden_size
        self.fc = torch.nn.Linear(2 * width, width, bias=False)
        index = config.layer_types.index("full_attention")
        self.layers = torch.nn.ModuleList([type(body.layers[index])(config, index)])
        self.pre_fc_norm_embedding, self.pre_fc_norm_hidden, self.norm = (
            type(body.norm)(width, config.rms_norm_eps) for _ in range(3)
        )

    def forward(self, target, states, tokens):
        embedded = self.pre_fc_norm_embedding(target.embed_tokens(torch.tensor([tokens])))
        mixed = self.fc(torch.cat([embedded, self.pre_fc_norm_hidden(states)], dim=-1))
        positions = torch.arange(len(tokens)).expand(3, 1, -1)
        future = torch.full((1, 1, len(tokens), len(tokens)), -torch.inf).triu(1)
        return self.norm(self.layers[0](mixed, target.rotary_emb(mixed, positions), future))


def make_hybrid(family="qwen3_5", **changes):
    """With the head as its `mtp`."""
    model = families.make_model(family, **changes)
    model.mtp = MultiTokenHead(model.config, model.model)
    return families.randomize(model).requires_grad_(False)


def expert_matrices(name, fused):
    """The modules that one of transformers' fused tensors holds, with views of their weights."""
    parts = ["gate_proj", "up_proj"] if name.endswith("gate_up_proj") else ["down_proj"]
    for expert, matrices in enumerate(fused.data):
        for part, weights in zip(parts, matrices.chunk(len(parts)), strict=True):
            yield f"{name.rpartition('.')[0]}.{expert}.{part}", weights


def take_matrices(model, tensors, skips):
    """Takes them out of `tensors`, and gives views of the model's own, an expert at a time."""
    modules = dict(model.named_modules())
    for name, weights in model.named_parameters():
        module = name.removesuffix(".weight")
        if any(part in name for part in skips):
            continue
        if re.search(r"experts\.(gate_up|down)_proj$", name):
            del tensors[name]
            yield from expert_matrices(name, weights)
        elif isinstance(modules.get(module), torch.nn.Linear):
            del tensors[name]
            yield module, weights.data


def in_bfloat16(model):
    """Each of these gives config keys and tensors, and leaves in the model what they stand for."""
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16().float()
    return {}, {name: tensor.bfloat16() for name, tensor in model.state_dict().items()}


def in_fp8(model):
    _, tensors = in_bfloat16(model)
    owner = SimpleNamespace(quantization_config=transformers.FineGrainedFP8Config())
    for name, weights in take_matrices(model, tensors, FP8_SKIPS):
        codes, scales = Fp8Quantize(owner).convert({f"{name}.weight": weights}).values()
        scales = scales.bfloat16()
        tensors |= {f"{name}.weight": codes, f"{name}.weight_scale_inv": scales}
        unpacked = {"weight$": codes, "weight_scale_inv": scales.float()}
        weights[:] = Fp8Dequantize(owner).convert(unpacked)["weight"]
    floats = [name for name, _ in model.named_modules() if name.endswith(FP8_SKIPS)]
    listed = [name.replace("model.", "model.language_model.") for name in floats]
    stored = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic"}
    stored |= {"weight_block_size": [128, 128], "modules_to_not_convert": listed}
    return {"quantization_config": stored}, tensors


def in_gptq(model, skips=GPTQ_SKIPS, act_order=False):
    _, tensors = in_bfloat16(model)
    for name, weights in take_matrices(model, tensors, skips):
        outputs, inputs = weights.shape
        groups = (torch.randperm(inputs) if act_order else torch.arange(inputs)) // 128
        steps = 64 >> torch.arange(inputs // 128) % 2
        codes = (weights * steps[groups]).round().clamp(-8, 7).long() + 8
        weights[:] = (codes - 8) / steps[groups]
        words = (codes.T.reshape(-1, 8, outputs) << 4 * torch.arange(8)[:, None]).sum(dim=1)
        tensors |= {
            f"{name}.qweight": words.int(),
            f"{name}.qzeros": torch.full((inputs // 128, outputs // 8), 0x77777777).int(),
            f"{name}.scales": (1 / steps[:, None]).repeat(1, outputs).half(),
            f"{name}.g_idx": groups.int(),
        }
    stored = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True}
    stored["desc_act"] = act_order
    stored["dynamic"] = {f"-:.*{part}.*": {} for part in skips}
    return {"quantization_config": stored}, tensors


def publish(model, folder, in_format=in_bfloat16, nested=True):
    keys, tensors = in_format(model)
    if model.config.tie_word_embeddings:
        del tensors["lm_head.weight"]
    config = model.config.to_dict() | {"architectures": [type(model).__name__]} | keys
    if nested:
        config, tensors = tiny.as_published(config, tensors)
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {name: torch.as_tensor(tensor).contiguous() for name, tensor in tensors.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    return folder
