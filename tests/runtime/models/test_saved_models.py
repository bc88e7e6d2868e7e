"""Models in the forms that transformers saves, and with mistakes in them."""

import json
import os

import pytest
import safetensors.torch
import torch
import transformers

from support.families import (
    TINY,
    TOLERANCES,
    YARN_ROPE,
    make_config,
    make_model,
    precisions,
    randomize,
    run_probe,
    worst_error,
)

PLAIN_LLAMA = {"attention_bias": False, "mlp_bias": False, "rope_parameters": None}


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("llama", PLAIN_LLAMA | {"num_key_value_heads": 4}),
        ("llama", PLAIN_LLAMA | {"num_attention_heads": 3, "num_key_value_heads": 1}),
        ("mistral", {"hidden_act": "gelu_new"}),
        ("gemma3", {"head_dim": 256, "num_key_value_heads": 1}),
        ("gemma3", {"attention_bias": True, "tie_word_embeddings": False}),
        ("gemma3", {"layer_types": ["full_attention", "sliding_attention", "full_attention"]}),
        ("smollm3", {"no_rope_layers": [0, 1, 1, 0], "rope_parameters": YARN_ROPE}),
    ],
)
def test_variants(probe, tmp_path, device, family, keys):
    model = make_model(family, **keys)
    model.save_pretrained(tmp_path)
    for precision in precisions(device):
        assert worst_error(probe, tmp_path, precision, model) < TOLERANCES[precision], precision


@pytest.mark.parametrize("as_on_the_hub", [True, False])
@pytest.mark.parametrize(
    ("wrapper", "family", "tower"),
    [
        ("Gemma3", "gemma3", "siglip_vision_model"),
        ("Mistral3", "mistral", "pixtral"),
        ("Llava", "qwen2", "clip_vision_model"),
    ],
)
def test_multimodal_models_give_their_text(probe, tmp_path, wrapper, family, tower, as_on_the_hub):
    vision = {"model_type": tower, "hidden_size": 16, "intermediate_size": 16, "image_size": 28}
    vision |= {"patch_size": 14, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = make_config(family)
    config = getattr(transformers, f"{wrapper}Config")(
        text_config=text,
        vision_config=vision,
        image_token_index=TINY["vocab_size"],
        tie_word_embeddings=text.tie_word_embeddings,
    )
    model = randomize(getattr(transformers, f"{wrapper}ForConditionalGeneration")(config))
    model.save_pretrained(tmp_path, save_original_format=as_on_the_hub)
    assert worst_error(probe, tmp_path, "cpu", model) < TOLERANCES["cpu"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sharded_16_bit_weights(probe, tmp_path, device, dtype):
    make_model("qwen3").to(dtype).save_pretrained(tmp_path, max_shard_size="400KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    for precision in precisions(device):
        assert worst_error(probe, tmp_path, precision, model) < TOLERANCES[precision], precision


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 500000.0}}),
        ("qwen2", {"rope_parameters": YARN_ROPE | {"attention_factor": 1.0}}),
        ("mistral", {"sliding_window": 38}),
        ("gemma3", {"query_pre_attn_scalar": 64}),
        ("gemma3", {"rope_parameters": {"full_attention": {}, "sliding_attention": {}}}),
        ("smollm3", {"no_rope_layers": [1, 1, 1]}),
    ],
)
def test_the_comparison_notices_a_wrong_setting(probe, tmp_path, family, change):
    model = make_model(family)
    model.save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert worst_error(probe, tmp_path, "cpu", model) > max(TOLERANCES.values())


def test_a_damaged_checkpoint_is_refused_by_name(probe, tmp_path):
    make_model("llama", **PLAIN_LLAMA).save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    tensors = safetensors.torch.load(file.read_bytes())
    name = "model.layers.1.mlp.up_proj.weight"

    def refusal():
        result = run_probe(probe, tmp_path)
        assert result.returncode == 1
        assert result.stdout == b""
        assert "model.safetensors" in result.stderr.decode()
        return result.stderr.decode()

    os.truncate(file, file.stat().st_size - 10)
    assert "truncated" in refusal()
    safetensors.torch.save_file(tensors | {name: tensors[name].T.contiguous()}, file)
    assert name in refusal()
    del tensors[name]
    safetensors.torch.save_file(tensors, file)
    assert name in refusal()


@pytest.mark.parametrize("value", [0, 0.5])
def test_a_bias_that_the_config_lacks_must_be_zero(probe, tmp_path, value):
    make_model("llama", **PLAIN_LLAMA).save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    tensors = safetensors.torch.load(file.read_bytes())
    module = "model.layers.1.mlp.up_proj"
    bias = torch.full([len(tensors[f"{module}.weight"])], float(value))
    safetensors.torch.save_file(tensors | {f"{module}.bias": bias}, file)
    result = run_probe(probe, tmp_path)
    assert result.returncode == (1 if value else 0)
    assert (f"{module}.bias" in result.stderr.decode()) == bool(value)
