"""An FP8 KV cache, with the scales and the settings that checkpoints store."""

import numpy as np
import pytest

from support import tiny_files as tiny
from support.answers import ask
from support.ranks import mpirun
from support.server import Server

FP8 = ["--kv-cache-dtype", "fp8"]
# For each layer: the factors of its keys and its values, and the tensors that say so. Queries get
# the inverse of the keys' factor, which for 2**20 and 2**-20 takes them out of float16's range.
LAYERS = [
    (2**-10, 2**-9, ["k_scale", "v_scale"]),
    (2**20, 2**11, ["k_proj.k_scale", "v_proj.v_scale"]),
    (2**12, 2**8, ["qkv_proj.k_scale", "qkv_proj.v_scale"]),
    (2**-20, 2**-10, ["attn.k_scale", "attn.v_scale"]),
    (2**-8, 2**-8, ["k_proj.output_scale", "v_proj.output_scale"]),
    (2**-10, 2**-10, ["kv_scale"]),
    (2**-9, 2**-9, ["k_scale"]),
    (1, 1, []),
]
STATIC_FP8 = {"type": "float", "num_bits": 8, "strategy": "tensor", "dynamic": False}


def rescaled_model():
    """Computes what tiny.model does, but its keys and values fit FP8 only with their scales."""
    config, tensors = tiny.model(layers=len(LAYERS))
    for layer, (key, value, names) in enumerate(LAYERS):
        module = f"model.layers.{layer}.self_attn."
        for part, factor in zip("qkvo", (1 / key, key, value, 1 / value), strict=True):
            tensors[f"{module}{part}_proj.weight"] *= factor
        shape, dtype = ((), np.float32) if layer % 2 else ((1,), np.float16)
        for name, scale in zip(names, (key, value), strict=False):
            tensors[module + name] = np.full(shape, scale, dtype)
        for unused in "q_scale", "prob_scale", "k_zero_point", "q_proj.output_scale":
            tensors[module + unused] = np.zeros(1, np.float32)
    return config, tensors


@pytest.fixture(scope="module")
def logprobs(build_dir, device):
    """Maps a server's flags to the logprobs of a prompt, and checks the type that it reports."""

    def run(*flags, dtype="fp8", **options):
        limits = ["--device", device, "--max-num-seqs", 1, "--max-num-batched-tokens", 64]
        limits += ["--cpu-threads", 1, "--num-gpu-blocks-override", 8]
        with Server(build_dir, *flags, *limits, **options) as server:
            wide = "float32" if device == "cpu" else "bfloat16"
            assert server.metric("vllm:cache_config_info", cache_dtype=dtype or wide) == 1
            answer = ask(server, list(range(5, 45)), max_tokens=1, echo=True, logprobs=0)
            return answer.logprobs["token_logprobs"][1:40]

    return run


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("original"), *tiny.model(layers=len(LAYERS)))


@pytest.fixture(scope="module")
def in_fp8(logprobs, original):
    return logprobs(original, *FP8)


@pytest.fixture(scope="module")
def unquantized(logprobs, original):
    return logprobs(original, dtype=None)


def test_fp8_changes_logprobs_a_little(in_fp8, unquantized):
    assert 0 < np.abs(np.subtract(in_fp8, unquantized)).mean() < 0.1


def test_stored_scales_are_applied_under_every_name(logprobs, in_fp8, unquantized, tmp_path):
    config, tensors = rescaled_model()
    tiny.write(tmp_path, config, tensors)
    assert logprobs(tmp_path, *FP8) == in_fp8
    assert logprobs(tmp_path, dtype=None) == unquantized
    # Without its scales, layer 3 would fail on a GPU, whose queries would overflow.
    kept = {k: v for k, v in tensors.items() if k.endswith(".weight") or ".layers.3." in k}
    tiny.write(tmp_path, config, kept)
    assert np.abs(np.subtract(logprobs(tmp_path, *FP8), unquantized)).mean() > 0.2


def test_skipped_layers_are_not_quantized(logprobs, original, unquantized, tmp_path):
    skip = [*FP8, "--kv-cache-dtype-skip-layers"]
    assert logprobs(original, *skip, *range(len(LAYERS))) == unquantized
    config, tensors = tiny.model("Mistral", layers=len(LAYERS))
    tiny.write(tmp_path, config | {"sliding_window": 50}, tensors)
    assert logprobs(tmp_path, *skip, "sliding_window") == unquantized


def test_every_rank_has_the_type_and_the_scales(logprobs, original, tmp_path):
    # mpirun has an exit code of its own after a signal.
    ranks = {"launcher": mpirun(2), "exit_code": None}
    tiny.write(tmp_path, *rescaled_model())
    expected = logprobs(original, *FP8, **ranks)
    assert logprobs(tmp_path, *FP8, **ranks) == expected
    # With the first head silenced, only the second rank's KV counts.
    config, tensors = tiny.model(layers=len(LAYERS))
    for layer in range(len(LAYERS)):
        tensors[f"model.layers.{layer}.self_attn.o_proj.weight"][:, :64] = 0
    tiny.write(tmp_path, config, tensors)
    assert logprobs(tmp_path, *FP8, **ranks) != logprobs(tmp_path, dtype=None, **ranks)


def compressed_tensors(**changes):
    settings = {"quant_method": "compressed-tensors", "format": "dense", "config_groups": {}}
    return {"quantization_config": settings | {"kv_cache_scheme": STATIC_FP8 | changes}}


def modelopt(algorithm):
    return {"quant_method": "modelopt", "quant_algo": None, "kv_cache_quant_algo": algorithm}


@pytest.mark.parametrize(
    ("keys", "files", "flags", "is_fp8"),
    [
        (compressed_tensors(), {}, [], True),
        ({"quantization_config": modelopt("FP8")}, {}, [], True),
        ({}, {"hf_quant_config": {"quantization": modelopt("FP8")}}, [], True),
        (compressed_tensors(), {}, ["--kv-cache-dtype", "bfloat16"], False),
        (compressed_tensors(strategy="attn_head"), {}, [], False),
        ({}, {"hf_quant_config": {"quantization": modelopt("NVFP4")}}, [], False),
    ],
)
def test_auto_goes_by_the_checkpoint(
    logprobs, in_fp8, unquantized, tmp_path, keys, files, flags, is_fp8
):
    config, tensors = rescaled_model()
    tiny.write(tmp_path, config | keys, tensors, **files)
    actual = logprobs(tmp_path, *flags, dtype="fp8" if is_fp8 else None)
    assert actual == (in_fp8 if is_fp8 else unquantized)


def test_a_head_follows_the_target_with_its_own_scales(build_dir, tmp_path):
    config, tensors = tiny.model()
    target = tiny.write(tmp_path / "target", config | compressed_tensors(), tensors)
    config, tensors = tiny.eagle3_head()
    tensors["layers.0.self_attn.v_scale"] = np.full(1, 0.5, np.float32)
    head = tiny.write(tmp_path / "head", config, tensors)
    result = tiny.generate(build_dir, target, "--speculative-model", head)
    assert result.returncode == 0, result.stderr
    assert f"{target} keeps the KV of 2 of its 2 layers in FP8, with scales of 1" in result.stderr
    assert f"{head} keeps the KV of 1 of its 1 layers in FP8, with stored scales" in result.stderr


def test_a_draft_model_follows_a_target_with_16_bit_kv(build_dir, tmp_path):
    config, tensors = tiny.model()
    static = {"quant_method": "fp8", "activation_scheme": "static", "kv_cache_scheme": "static"}
    target = tiny.write(tmp_path / "target", config | {"quantization_config": static}, tensors)
    draft = tiny.write(tmp_path / "draft", config | compressed_tensors(), tensors)
    result = tiny.generate(build_dir, target, "--speculative-model", draft)
    assert result.returncode == 0, result.stderr
    assert "in FP8" not in result.stderr and "lacks" not in result.stderr
    result = tiny.generate(build_dir, target, "--kv-cache-dtype-skip-layers", "first")
    assert result.returncode == 1 and "not 'first'" in result.stderr


@pytest.mark.parametrize(
    ("scale", "fault"),
    [
        (np.zeros(1, np.float32), "holds 0"),
        (np.full(1, -1, np.float32), "holds -1"),
        (np.full(1, np.inf, np.float32), "holds inf"),
        (np.full(1, np.nan, np.float32), "holds nan"),
        (np.ones((2, 1, 1), np.float32), "has the shape [2, 1, 1]"),
        (np.ones(1, np.int32), "is not of type float32"),
    ],
)
def test_an_unfit_scale_stops_only_an_fp8_cache(build_dir, tmp_path, scale, fault):
    name = "model.layers.1.self_attn.v_scale"
    config, tensors = tiny.model()
    tiny.write(tmp_path, config, tensors | {name: scale})
    result = tiny.generate(build_dir, tmp_path, *FP8)
    assert result.returncode == 1 and f"tensor {name} {fault}" in result.stderr
    assert tiny.generate(build_dir, tmp_path).returncode == 0
