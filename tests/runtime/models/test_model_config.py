"""What Outrider reads from a config.json is what transformers builds from it."""

import json
import subprocess

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM

from support import families

FAMILIES = ["Llama", "Mistral", "Qwen2", "Qwen3", "SmolLM3"]
SMALL = {
    "vocab_size": 100,
    "pad_token_id": None,
    "hidden_size": 192,
    "intermediate_size": 80,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 131072,
}
SLIDING, FULL = "sliding_attention", "full_attention"
LAYOUTS = {
    "defaults": {"num_hidden_layers": 2},
    "biases": SMALL | {"attention_bias": True, "mlp_bias": True},
    "tied": SMALL | {"tie_word_embeddings": True, "head_dim": 80, "rms_norm_eps": 1e-5},
    "window_unused": SMALL | {"sliding_window": 7, "max_window_layers": 1},
    "window": SMALL | {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    "window_default": SMALL | {"use_sliding_window": True, "max_window_layers": 0},
    "window_null": SMALL | {"use_sliding_window": True, "sliding_window": None},
    "layer_types": SMALL | {"use_sliding_window": True, "layer_types": [SLIDING, FULL, SLIDING]},
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SCALINGS = [
    None,
    {"type": "linear", "factor": 3.0},
    LLAMA3 | {"factor": 8.0, "original_max_position_embeddings": 8192},
    LLAMA3 | {"factor": 32.0, "original_max_position_embeddings": 8192},
    YARN,
    YARN | {"factor": None},
    YARN | {"truncate": False, "beta_fast": 16.0, "beta_slow": 2.0},
    YARN | {"attention_factor": 1.5},
    YARN | {"mscale": 1.0, "mscale_all_dim": 0.5},
    {"type": "yarn", "factor": 2.0},
]


def describe(model):
    layers = model.model.layers
    attention = layers[0].self_attn
    config_window = model.config.sliding_window if model.config.model_type == "mistral" else None
    return {
        "vocabulary": model.lm_head.out_features,
        "hidden": model.lm_head.in_features,
        "intermediate": layers[0].mlp.up_proj.out_features,
        "heads": attention.q_proj.out_features // attention.head_dim,
        "kv_heads": attention.k_proj.out_features // attention.head_dim,
        "head_dim": attention.head_dim,
        "windows": [getattr(x.self_attn, "sliding_window", config_window) or 0 for x in layers],
        "norm_epsilon": pytest.approx(model.model.norm.variance_epsilon, rel=1e-6),
        "tied_embedding": model.lm_head.weight is model.model.embed_tokens.weight,
        "qkv_bias": attention.q_proj.bias is not None,
        "output_bias": attention.o_proj.bias is not None,
        "mlp_bias": layers[0].mlp.up_proj.bias is not None,
        "qk_norm": hasattr(attention, "q_norm"),
    }


@pytest.fixture
def check(probe, tmp_path):
    """Compares a folder's config as it is, and again as the installed transformers saves it."""

    def run(folder):
        config = AutoConfig.from_pretrained(folder)
        config.save_pretrained(tmp_path / "saved")
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config)
        rope = type(model.model.rotary_emb)(config)
        expected = describe(model) | {
            # The llama3 blend magnifies float32 rounding by up to its factor.
            "frequencies": pytest.approx(rope.inv_freq.tolist(), rel=2e-6, abs=0),
            "scale": pytest.approx(rope.attention_scaling, rel=1e-7),
        }
        first, saved = (
            json.loads(subprocess.check_output([probe("config_probe"), each]))
            for each in (folder, tmp_path / "saved")
        )
        for shape in (first, saved):
            assert {key: shape[key] for key in expected} == expected
        return first, config

    return run


def write_config(folder, family, keys):
    names = {"architectures": [f"{family}ForCausalLM"], "model_type": family.lower()}
    (folder / "config.json").write_text(json.dumps(names | keys))
    return folder


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_shapes(check, tmp_path, family, layout):
    keys = LAYOUTS[layout]
    if family == "Mistral" and layout == "layer_types":
        # Here transformers switches to a class that derives no head_dim.
        keys = keys | {"head_dim": 32}
    if family == "SmolLM3" and layout == "layer_types":
        # It has no default window.
        keys = keys | {"sliding_window": 7}
    shape, config = check(write_config(tmp_path, family, keys))
    assert shape["architecture"] == f"{family}ForCausalLM"
    assert shape["context"] == config.max_position_embeddings


@pytest.mark.parametrize("theta, head_dim", [(500000.0, 128), (1000000, 64), (10000, 80)])
@pytest.mark.parametrize("scaling", SCALINGS, ids=str)
def test_rope(check, tmp_path, theta, head_dim, scaling):
    keys = {"rope_theta": theta, "head_dim": head_dim, "rope_scaling": scaling}
    check(write_config(tmp_path, "Llama", SMALL | keys))


@pytest.mark.parametrize("family", families.FAMILIES)
def test_absent_keys_have_transformers_defaults(probe, tmp_path, family):
    # By default, a Gemma 4 is of a size that is refused.
    keys = {"hidden_size_per_layer_input": 0} if family == "gemma4" else {}
    config = getattr(transformers, f"{families.FAMILIES[family][0]}Config")(**keys)
    config.save_pretrained(tmp_path / "saved")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": config.model_type} | keys))
    lines = subprocess.check_output([probe("config_probe"), tmp_path, tmp_path / "saved"])
    bare, saved = (json.loads(line) | {"end_tokens": None} for line in lines.splitlines())
    assert bare == saved


def test_a_published_model(check, smollm2):
    shape, _ = check(smollm2("135M"))
    assert shape["end_tokens"] == [2]
