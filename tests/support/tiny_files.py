"""Writes tiny random models and heads, with no PyTorch, and runs `generate` on them."""

import json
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
    if family == "Qwen3":
        shapes |= {f"self_attn.{x}_norm.weight": (64,) for x in "qk"}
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
