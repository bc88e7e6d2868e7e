"""Every stored tensor is read, or is named as unused."""

import random

import numpy as np
import pytest

from support import tiny_files as tiny

HARMLESS = ["self_attn.rotary_emb.inv_freq", "self_attn.rotary_emb.cos_cached", "self_attn.k_scale"]
# Parts of other architectures, adapters and formats.
STRAYS = [
    "self_attn.sinks",
    "self_attn.q_proj.lora_A.weight",
    "self_attn.v_proj.bias",
    "mlp.up_proj.weight_scale",
    "mlp.gate.weight",
    "input_layernorm.bias",
    "pre_feedforward_layernorm.weight",
]
ROLES = ["target", "ranks", "draft", "int8", "gptq", "head", "int8 head"]


def as_gptq(config, tensors):
    packed = {name: tensor for name, tensor in tensors.items() if "_proj.weight" not in name}
    for name in sorted(tensors.keys() - packed.keys()):
        outputs, inputs = tensors[name].shape
        module = name.removesuffix("weight")
        packed[f"{module}qweight"] = np.full((inputs // 8, outputs), 0x12345678, np.int32)
        packed[f"{module}qzeros"] = np.full((inputs // 32, outputs // 8), 0x33333333, np.int32)
        packed[f"{module}scales"] = np.full((inputs // 32, outputs), 0.01, np.float16)
    format_ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
    return config | {"quantization_config": format_}, packed


@pytest.fixture
def start(build_dir, tmp_path):
    """Generates with a checkpoint in one of the ROLES."""
    target = tiny.write(tmp_path / "target", *tiny.model())

    def run(role, config, tensors):
        folder = tiny.write(tmp_path / "subject", config, tensors)
        drafting = [target, "--speculative-model", folder]
        flags = {
            "ranks": [folder, "-tp", 2],
            "int8": [folder, "-q", "int8"],
            "draft": drafting,
            "head": [*drafting, "--spec-method", "eagle3"],
            "int8 head": [*drafting, "--speculative-model-quantization", "int8"],
        }
        return tiny.generate(build_dir, *flags.get(role, [folder]), tokens=1)

    return run


def assert_refused(result, name):
    refusals = [line for line in result.stderr.splitlines() if "leaves unused" not in line]
    assert result.returncode == 1 and any(name in line for line in refusals), (name, result.stderr)


@pytest.mark.parametrize("role", ROLES)
def test_every_stored_tensor_is_read_or_named(start, role):
    rng = random.Random(role)
    for _ in range(2):
        if "head" in role:
            layer, (config, tensors) = "layers.0.", tiny.eagle3_head()
        else:
            family = rng.choice(["Llama", "Mistral", "Qwen2", "Qwen3"])
            layers = rng.randint(1, 3)
            layer = f"model.layers.{rng.randrange(layers)}."
            config, tensors = tiny.model(family, layers, tied=rng.random() < 0.5)
        if role == "gptq":
            config, tensors = as_gptq(config, tensors)
        ones = np.ones(tiny.HIDDEN, np.float32)

        harmless = layer + rng.choice(HARMLESS)
        result = start(role, config, tensors | {harmless: ones})
        assert result.returncode == 0, result.stderr
        assert f"leaves unused: {harmless}\n" in result.stderr

        # All the others are read, since it cannot do without them.
        for name in rng.sample(sorted(tensors.keys() - {"d2t"}), 2):
            rest = {other: tensor for other, tensor in tensors.items() if other != name}
            assert_refused(start(role, config, rest), name)

        strays = [layer + name for name in STRAYS if layer + name not in tensors]
        for name in [*rng.sample(strays, 3), rng.choice(["lm_head.bias", "score.weight"])]:
            assert_refused(start(role, config, tensors | {name: ones}), name)


@pytest.mark.parametrize("role", ["target", "ranks", "draft"])
def test_a_config_with_too_few_layers_is_refused(start, role):
    config, tensors = tiny.model(layers=3)
    assert_refused(start(role, config | {"num_hidden_layers": 2}, tensors), "model.layers.2.")


def test_a_config_of_the_wrong_family_is_refused(start):
    config, tensors = tiny.model("Qwen3")
    config["architectures"] = ["LlamaForCausalLM"]
    assert_refused(start("target", config, tensors), "self_attn.q_norm.weight")


def test_a_head_may_keep_what_only_training_needs(start):
    config, tensors = tiny.eagle3_head()
    result = start("head", config, tensors | {"verifier_norm.weight": tensors["norm.weight"]})
    assert result.returncode == 0 and "leaves unused: verifier_norm.weight\n" in result.stderr
