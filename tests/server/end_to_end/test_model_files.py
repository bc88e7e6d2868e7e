"""What a model's files say, and what flags change in them, reaches the answer."""

import json
import shutil

import numpy as np
import pytest

from runtime.hub.mock_hub import MockHub
from support import tiny_files as tiny
from support.answers import ask
from support.server import Server

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
SPELLINGS = {
    token: text for text, token in json.loads(tiny.TOKENIZER.read_text())["model"]["vocab"].items()
}


@pytest.fixture(scope="module")
def serve(build_dir):
    return lambda *flags: Server(build_dir, *flags, *tiny.SMALL, "--num-gpu-blocks-override", 32)


@pytest.fixture(scope="module")
def original(serve, tmp_path_factory):
    with serve(tiny.write(tmp_path_factory.mktemp("original"), *tiny.model())) as server:
        yield server


def answer(server, prompt="abc", **fields):
    return ask(server, prompt, **{"max_tokens": 24} | fields)


@pytest.mark.parametrize("file", ["tokenizer_config", "special_tokens_map", "generation_config"])
def test_an_end_token_that_one_file_names(serve, original, tmp_path, file):
    tokens = answer(original).tokens
    end = next(token for token in tokens[2:] if SPELLINGS[token] not in "abc")
    folder = tiny.write(tmp_path / "model", *tiny.model())
    if file == "generation_config":
        (tmp_path / f"{file}.json").write_text(json.dumps({"eos_token_id": end}))
        flags = ["--generation-config", tmp_path]
    else:
        (folder / f"{file}.json").write_text(json.dumps({"eos_token": SPELLINGS[end]}))
        flags = []
    with serve(folder, *flags) as server:
        ended = answer(server)
    assert (ended.finish_reason, ended.tokens) == ("stop", tokens[: tokens.index(end) + 1])


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_stored_head_wins_over_a_tied_config(serve, original, tmp_path, ranks):
    config, tensors = tiny.model()
    tiny.write(tmp_path, config | {"tie_word_embeddings": True}, tensors)
    with serve(tmp_path, "-tp", ranks) as server:
        assert answer(server) == answer(original)
        assert server.log.count("lm_head.weight differs") == 1
        if ranks == 1:
            assert weight_bytes(server) == weight_bytes(original)


def weight_bytes(server):
    return server.metric("outrider_device_memory_bytes", owner="target", use="weights")


def test_a_stored_copy_of_a_tied_embedding_takes_no_memory(serve, original, tmp_path):
    config, tensors = tiny.model(tied=True)
    tensors[tiny.EMBEDDING] = (copy := tensors[tiny.EMBEDDING].astype(np.float16)).astype("f4")
    with serve(tiny.write(tmp_path, config, tensors | {"lm_head.weight": copy})) as server:
        assert "lm_head" not in server.log
        assert weight_bytes(original) - weight_bytes(server) >= tensors[tiny.EMBEDDING].nbytes


@pytest.mark.parametrize("place", ["generation_config", "config", "flag"])
def test_generation_settings_are_defaults(serve, original, tmp_path, place):
    first = answer(original).tokens[0]
    settings = {"presence_penalty": -1.5, "frequency_penalty": -0.25, "suppress_tokens": [first]}
    config, tensors = tiny.model()
    files = {place: settings} if place == "generation_config" else {}
    tiny.write(tmp_path, config | (settings if place == "config" else {}), tensors, **files)
    flags = ["--override-generation-config", json.dumps(settings)] if place == "flag" else []
    with serve(tmp_path, *flags) as server:
        fields = {"presence_penalty": -1.5, "frequency_penalty": -0.25, "logit_bias": {first: -100}}
        for key, neutral in zip(fields, [0, 0, {first: 0}], strict=True):
            assert answer(server, **{key: neutral}) == answer(original, **fields | {key: neutral})
        assert answer(server) == answer(original, **fields) != answer(original)


def test_generation_settings_for_the_end_and_the_text(serve, original, tmp_path):
    settings = {"stop_strings": "z", "min_new_tokens": 3, "skip_special_tokens": False}
    settings |= {"eos_token_id": 1, "no_repeat_ngram_size": 2, "num_beams": 1}
    z = original.post("/tokenize", prompt="z")["tokens"][0]
    with serve(tiny.write(tmp_path, *tiny.model(), generation_config=settings)) as server:
        assert answer(server, logit_bias={z: 100}, min_tokens=0).stop_reason == "z"
        assert answer(server, logit_bias={z: 100}, stop="y").text == "z" * 24
        assert len(answer(server, logit_bias={1: 100}, stop="never").tokens) == 4
        assert len(answer(server, logit_bias={1: 100}, max_tokens=2).tokens) == 2
        assert answer(server, logit_bias={2: 100}, max_tokens=1).text == SPELLINGS[2]
        assert "asks for no_repeat_ngram_size, which" in server.log


def test_a_chosen_generation_config_caps_max_tokens(serve, tmp_path):
    tiny.write(tmp_path, *tiny.model(), generation_config={"max_new_tokens": 3})
    with serve(tmp_path, "--generation-config", tmp_path) as server:
        assert len(answer(server).tokens) == 3


@pytest.mark.parametrize("algorithm", ["W4A16_AWQ", "W4A8_AWQ", None])
def test_modelopt_settings_are_read(build_dir, tmp_path, algorithm):
    settings = {"quantization": {"quant_algo": algorithm, "kv_cache_quant_algo": "FP8"}}
    config, tensors = tiny.model()
    tensors["model.layers.0.self_attn.k_proj.k_scale"] = np.ones(1, np.float32)
    tiny.write(tmp_path, config, tensors, hf_quant_config=settings)
    result = tiny.generate(build_dir, tmp_path)
    assert result.returncode == (1 if algorithm else 0), result.stderr
    assert (f'quant_algo is "{algorithm}", but only FP8' in result.stderr) == bool(algorithm)


@pytest.mark.parametrize(
    "flags",
    [
        ["--hf-overrides", json.dumps({"rope_parameters": YARN | {"rope_theta": 500}}), "-tp", 2],
        ["--rope-scaling", json.dumps(YARN), "--rope-theta", 500],
        ["--hf-overrides.rope_scaling", json.dumps(YARN), "--hf-overrides.rope_theta", 500],
    ],
    ids=["hf-overrides", "rope-flags", "dotted"],
)
def test_yarn_by_flag_is_yarn_by_file(serve, tmp_path, flags):
    config, tensors = tiny.model()
    scaled = config | {"rope_scaling": YARN, "rope_theta": 500}
    config["rope_parameters"] = {"rope_type": "default", "rope_theta": 10000}
    prompt = list(range(3, 203))
    with serve(tiny.write(tmp_path / "scaled", scaled, tensors)) as server:
        expected = answer(server, prompt)
    draft = shutil.copytree(tiny.write(tmp_path / "plain", config, tensors), tmp_path / "draft")
    with serve(tmp_path / "plain", *flags, "--spec-model", draft, "--scheduler", "fcfs") as server:
        actual = answer(server, prompt)
    assert actual == expected
    # The draft model is stretched alike, and so agrees throughout.
    assert actual.speculation["accepted_tokens"] == actual.speculation["drafted_tokens"] > 0


def test_overrides_reach_the_end_tokens(serve, original, tmp_path):
    first = answer(original).tokens[0]
    with serve(tiny.write(tmp_path, *tiny.model()), "--hf-overrides.eos_token_id", first) as server:
        assert answer(server).tokens == [first]


def head_for(folder, target):
    config, tensors = tiny.eagle3_head()
    config["speculators_config"] = {
        "verifier": {"name_or_path": str(target)},
        "proposal_methods": [{"speculative_tokens": 2}],
    }
    return tiny.write(folder, config, tensors)


@pytest.mark.parametrize(
    ("flags", "logged"),
    [
        ([], "up to 2 tokens ahead"),
        (["-sc", '{"method": "eagle3", "num_speculative_tokens": 3}'], "up to 3 tokens ahead"),
        (["--speculative-tree-nodes", 6, "-tp", 2], "trees of up to 6 nodes"),
    ],
)
def test_a_head_is_served_with_the_target_that_it_names(serve, original, tmp_path, flags, logged):
    head = head_for(tmp_path, original.model)
    with serve(head, "--scheduler", "fcfs", *flags) as server:
        assert server.model == str(head)
        actual = answer(server)
        assert actual == answer(original) and actual.speculation["drafted_tokens"] > 0
        assert logged in server.log and "no effect" not in server.log


def test_a_head_from_the_hub_may_name_only_a_target_there(build_dir, tmp_path, monkeypatch):
    target = tiny.write(tmp_path / "target", *tiny.model())
    folders = {
        "main": target,
        "remote": head_for(tmp_path / "remote", "org/target"),
        "local": head_for(tmp_path / "local", target),
    }
    # The mock tells revisions apart, and not repositories.
    commits = {
        digit * 40: {file.name: file.read_bytes() for file in folder.iterdir()}
        for digit, folder in zip("123", folders.values(), strict=True)
    }
    with MockHub(commits) as hub:
        hub.refs = dict(zip(folders, commits, strict=True))
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        remote, local = (
            tiny.generate(build_dir, "org/head", "--revision", name, "--download-dir", tmp_path)
            for name in ("remote", "local")
        )
    assert remote.returncode == 0 and "Loading org/target" in remote.stderr, remote.stderr
    assert local.returncode == 1 and "is a path on this machine" in local.stderr


def test_floats_are_planned_as_floats_whatever_the_config_says(serve, original, tmp_path):
    config, tensors = tiny.model()
    config["quantization_config"] = {"quant_method": "fp8", "activation_scheme": "dynamic"}
    with serve(tiny.write(tmp_path, config, tensors)) as server:
        assert weight_bytes(server) >= weight_bytes(original)
        assert answer(server) == answer(original)


def test_a_quantized_head_of_an_odd_width_is_refused_for_that(build_dir, tmp_path):
    target = tiny.write(tmp_path / "target", *tiny.model())
    config, tensors = tiny.eagle3_head()
    heads = {"head_dim": 32, "num_attention_heads": 4, "num_key_value_heads": 4}
    config["transformer_layer_config"] |= heads
    config["quantization_config"] = {"quant_method": "gptq", "bits": 4, "group_size": 128}
    del tensors["layers.0.self_attn.q_proj.weight"]
    tensors["layers.0.self_attn.q_proj.qweight"] = np.zeros((32, 128), np.int32)
    head = tiny.write(tmp_path / "head", config, tensors)
    result = tiny.generate(build_dir, target, "--speculative-model", head)
    assert result.returncode == 1 and "head_dim of 32 cannot be padded" in result.stderr
