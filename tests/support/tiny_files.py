"""Writes tiny random models and heads, with no PyTorch, and runs `generate` on them."""

import json
import re
import shutil
import subprocess

import numpy as np
import safetensors.numpy

from support.paths import ROOT
from support.server import TIMEOUT_SECONDS

# It has a token for each byte, and three special ones.
TOKENIZER = ROOT / "tests/releases/0.1.0/trainer/target/tokenizer.json"
VOCABULARY = 259
HIDDEN = 128
EMBEDDING = "model.embed_tokens.weight"
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": HIDDEN,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 64,
}
DELTA_NET = {
    "in_proj_qkv.weight": (1024, HIDDEN),
    "in_proj_z.weight": (512, HIDDEN),
    "in_proj_a.weight": (4, HIDDEN),
    "in_proj_b.weight": (4, HIDDEN),
    "conv1d.weight": (1024, 1, 4),
    "A_log": (4,),
    "dt_bias": (4,),
    "norm.weight": (128,),
    "out_proj.weight": (HIDDEN, 512),
}
TOP_LEVEL_KEYS = ["architectures", "tie_word_embeddings", "quantization_config"]
SMALL = ["--device", "cpu", "--cpu-threads", 1, "--max-num-seqs", 1]


def random_tensors(shapes, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: rng.normal(len(shape) == 1, shape[-1] ** -0.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def layer_shapes(prefix, family="Llama", inputs=HIDDEN):
    shapes = {f"self_attn.{x}_proj.weight": (HIDDEN, inputs) for x in "qkv"}
    for module in "self_attn.o_proj", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj":
        shapes[f"{module}.weight"] = (HIDDEN, HIDDEN)
    shapes |= {f"{x}_layernorm.weight": (HIDDEN,) for x in ("input", "post_attention")}
    if family == "Qwen2":
        shapes |= {f"self_attn.{x}_proj.bias": (HIDDEN,) for x in "qkv"}
    if family in ("Qwen3", "Qwen3_5"):
        shapes |= {f"self_attn.{x}_norm.weight": (64,) for x in "qk"}
    if family == "Qwen3_5":
        shapes["self_attn.q_proj.weight"] = (2 * HIDDEN, inputs)
    return {prefix + name: shape for name, shape in shapes.items()}


def model(family="Llama", layers=2, tied=False):
    """Its config and its tensors."""
    shapes = {EMBEDDING: (VOCABULARY, HIDDEN), "model.norm.weight": (HIDDEN,)}
    for layer in range(layers):
        shapes |= layer_shapes(f"model.layers.{layer}.", family)
    if not tied:
        shapes["lm_head.weight"] = (VOCABULARY, HIDDEN)
    config = {"architectures": [f"{family}ForCausalLM"], "num_hidden_layers": layers}
    return SHAPE | config | {"tie_word_embeddings": tied}, random_tensors(shapes)


def hybrid(layers=2, tied=False, head=False):
    """The same for a Qwen3.5 as transformers saves it, whose even layers are recurrent.

    As in many fine-tunes, its config promises a multi-token head whether or not it has one.
    """
    config, tensors = model("Qwen3_5", layers, tied)
    config |= {"model_type": "qwen3_5_text", "full_attention_interval": 2}
    config |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "mtp_num_hidden_layers": 1}
    shapes = {}
    for layer in range(0, layers, 2):
        prefix = f"model.layers.{layer}."
        tensors = {k: v for k, v in tensors.items() if not k.startswith(f"{prefix}self_attn.")}
        shapes |= {f"{prefix}linear_attn.{name}": shape for name, shape in DELTA_NET.items()}
    if head:
        shapes |= layer_shapes("mtp.layers.0.", "Qwen3_5") | {"mtp.fc.weight": (HIDDEN, 2 * HIDDEN)}
        for norm in "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm":
            shapes[f"mtp.{norm}.weight"] = (HIDDEN,)
    tensors |= random_tensors(shapes, seed=1)
    # Slow decay, so that a wrong state shows for long.
    return config, {k: v - 4 if k.endswith("A_log") else v for k, v in tensors.items()}


def as_published(config, tensors):
    """A Qwen3.5's config and tensors in the hub's layout, beside a vision tower."""
    text = dict(config)
    outer = {key: text.pop(key) for key in TOP_LEVEL_KEYS if key in text}
    kind = "Moe" if "num_experts" in text else ""
    outer["architectures"] = [f"Qwen3_5{kind}ForConditionalGeneration"]
    outer["model_type"] = "qwen3_5_moe" if kind else "qwen3_5"
    moved = {re.sub(r"^model\.", "model.language_model.", k): v for k, v in tensors.items()}
    vision = {"model.visual.blocks.0.norm1.weight": np.ones(8, np.float32)}
    return outer | {"text_config": text, "vision_config": {"hidden_size": 8}}, moved | vision


def eagle3_head():
    """The same for a head in the speculators layout, for a model of two layers."""
    shapes = layer_shapes("layers.0.", inputs=2 * HIDDEN)
    shapes |= {"layers.0.hidden_norm.weight": (HIDDEN,), "norm.weight": (HIDDEN,)}
    shapes |= {"fc.weight": (HIDDEN, 3 * HIDDEN), "lm_head.weight": (100, HIDDEN)}
    config = {"speculators_model_type": "eagle3", "eagle_aux_hidden_state_layer_ids": [0, 1, 2]}
    config["transformer_layer_config"] = SHAPE | {"num_hidden_layers": 1}
    return config, random_tensors(shapes) | {"d2t": np.zeros(100, np.int64)}


def write(folder, config, tensors, **json_files):
    """Each further keyword is the name of a JSON file."""
    folder.mkdir(exist_ok=True)
    for name, contents in (json_files | {"config": config}).items():
        (folder / f"{name}.json").write_text(json.dumps(contents))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    shutil.copyfile(TOKENIZER, folder / "tokenizer.json")
    return folder


def generate(build_dir, *arguments, tokens=8):
    """The finished process of a greedy answer."""
    flags = ["--prompt", "abc", "--raw", "--temperature", 0, "--max-tokens", tokens]
    command = [build_dir / "bin/outrider", "generate", *arguments, *flags, *SMALL]
    return subprocess.run(
        [*map(str, command), "--num-gpu-blocks-override", "32"],
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
