"""Tiny models of each family, made by transformers, and their logits from Outrider."""

import copy
import json
import subprocess

import numpy as np
import safetensors.torch
import torch
import transformers

from support.ranks import mpirun

# The vocabulary is a prime, so the last rank has less of it. No two widths are equal.
TINY = {
    "vocab_size": 211,
    "hidden_size": 192,
    "intermediate_size": 320,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 512,
    "tie_word_embeddings": False,
    "pad_token_id": None,
}
TIED = {"tie_word_embeddings": True}
BIASES = {"attention_bias": True, "mlp_bias": True}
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
WINDOW = {"use_sliding_window": True, "sliding_window": 20}
HALF_LOCAL = {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
MULTIPLIERS = {
    "embedding_multiplier": 12,
    "attention_multiplier": 0.07,
    "residual_multiplier": 0.22,
    "logits_scaling": 8,
}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "head_dim": 256,
    "rope_parameters": YARN_ROPE | {"partial_rotary_factor": 0.25},
    "mtp_num_hidden_layers": 1,
}
EXPERTS = {"num_experts_per_tok": 3, "moe_intermediate_size": 64}
GEMMA4 = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention"] * 3 + ["full_attention"],
    "sliding_window": 20,
    "global_head_dim": 128,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 3.0,
}
# The class of each family's config, and keys that turn on what is particular to it.
FAMILIES = {
    "gemma3": ("Gemma3Text", TIED | WINDOW | HALF_LOCAL | {"query_pre_attn_scalar": 90}),
    "gemma4": ("Gemma4Text", TIED | GEMMA4),
    "gpt_oss": ("GptOss", {"num_local_experts": 6, "num_experts_per_tok": 3, "sliding_window": 20}),
    "granite": ("Granite", TIED | BIASES | MULTIPLIERS),
    "granite_moe": ("GraniteMoe", TIED | MULTIPLIERS | EXPERTS | {"num_local_experts": 6}),
    "llama": ("Llama", BIASES | {"rope_parameters": LLAMA3_ROPE}),
    "mistral": ("Mistral", {"sliding_window": 37, "head_dim": 128}),
    "mixtral": ("Mixtral", {"num_local_experts": 4, "sliding_window": 37}),
    "qwen2": ("Qwen2", TIED | WINDOW | {"rope_parameters": YARN_ROPE, "max_window_layers": 1}),
    "qwen3": ("Qwen3", {"head_dim": 128, "num_key_value_heads": 1}),
    "qwen3_5": ("Qwen3_5Text", HYBRID),
    "qwen3_5_moe": (
        "Qwen3_5MoeText",
        HYBRID | EXPERTS | {"num_experts": 6, "shared_expert_intermediate_size": 128},
    ),
    "qwen3_moe": ("Qwen3Moe", WINDOW | EXPERTS | {"num_experts": 10, "mlp_only_layers": [1]}),
    "smollm3": ("SmolLM3", TIED | WINDOW | {"no_rope_layer_interval": 2}),
}
# The worst position's error, relative to the size of its logits.
TOLERANCES = {"cpu": 2e-5, "float16": 8e-3, "bfloat16": 6e-2}
TOKENS = np.random.default_rng(0).integers(TINY["vocab_size"], size=300).tolist()


def make_config(family, **changes):
    name, keys = FAMILIES[family]
    return getattr(transformers, f"{name}Config")(**copy.deepcopy(TINY | keys | changes))


def randomize(model):
    """The stock values, with zero biases, unit norms and flat attention, hide most mistakes."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            # From heads that forget at once to heads that remember the whole text.
            parameter.data = torch.linspace(-6, 1, len(parameter))
        elif parameter.dim() > 1:
            torch.nn.init.normal_(
                parameter, std=parameter.shape[-1 if "experts" in name else 1] ** -0.5
            )
        else:
            parameter.data += 0.3 * torch.randn_like(parameter)
        if name.endswith("q_norm.weight") and model.config.model_type.startswith("gemma4"):
            # Its scores have no other scale.
            parameter.data /= len(parameter) ** 0.5
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.uniform_(0.5, 1.5)
    return model.eval()


def make_model(family, **changes):
    return randomize(transformers.AutoModelForCausalLM.from_config(make_config(family, **changes)))


def edit_tensors(folder, edit):
    file = folder / "model.safetensors"
    tensors = safetensors.torch.load(file.read_bytes())
    edit(tensors)
    safetensors.torch.save_file({k: v.contiguous() for k, v in tensors.items()}, file)


def edit_config(folder, drop=(), **keys):
    file = folder / "config.json"
    config = json.loads(file.read_text()) | keys
    file.write_text(json.dumps({key: config[key] for key in config if key not in drop}))


def precisions(device):
    return ["cpu"] if device == "cpu" else ["bfloat16", "float16"]


def run_probe(probe, folder, precision="cpu"):
    command = [probe("logits_probe"), folder, precision, *map(str, TOKENS)]
    return subprocess.run(command, capture_output=True)


def refusal(probe, folder):
    result = run_probe(probe, folder)
    assert result.returncode == 1
    return result.stderr.decode()


def spread_logits(probe, folder, precision, ranks, tokens):
    """Under mpirun, unless there is one rank."""
    # A file, since mpirun may pass a rank's output through a terminal.
    output = folder / "logits"
    output.unlink(missing_ok=True)
    launcher = mpirun(ranks) if ranks > 1 else []
    command = [*launcher, "sh", "-c", 'exec "$@" >> "$0"', output, probe("logits_probe")]
    result = subprocess.run(
        [*command, folder, precision, *map(str, tokens)], capture_output=True, timeout=300
    )
    assert result.returncode == 0, result.stderr.decode()
    assert result.stderr.count(b"Joined as rank") == ranks - 1
    return np.fromfile(output, np.float32).reshape(len(tokens), -1)


def logits_of(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def relative_error(actual, expected, quantile=1):
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    return np.quantile(errors, quantile)


def judged_quantile(model, precision):
    """In 16 bits, a near tie in a router gives some positions another expert."""
    has_experts = any("expert" in name for name, _ in model.named_modules())
    return 0.6 if precision != "cpu" and has_experts else 1


def spread_error(probe, folder, precision, ranks, model):
    text = TOKENS[:44]
    actual = spread_logits(probe, folder, precision, ranks, text)
    return relative_error(actual, logits_of(model, text), judged_quantile(model, precision))


def probe_logits(probe, folder, precision):
    result = run_probe(probe, folder, precision)
    assert result.returncode == 0, result.stderr.decode()
    return np.frombuffer(result.stdout, np.float32).reshape(len(TOKENS), -1)


def worst_error(probe, folder, precision, model):
    actual = probe_logits(probe, folder, precision)
    return relative_error(actual, logits_of(model, TOKENS), judged_quantile(model, precision))
