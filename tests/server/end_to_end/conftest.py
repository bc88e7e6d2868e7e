"""Servers of the real SmolLM2-135M that tests share, and a dummy model that starts at once."""

import json

import pytest

from support.server import Server

# Drafts that do not depend on the clock, for tests that count them.
FIXED = ["--scheduler", "fcfs"]


@pytest.fixture(scope="session")
def model_flags(smollm2, device):
    # Little memory, so that several servers fit on one GPU.
    limits = ["--max-model-len", 256, "--max-num-seqs", 16, "--num-gpu-blocks-override", 256]
    return [smollm2("135M"), "--device", device, *limits]


@pytest.fixture(scope="session")
def plain(build_dir, model_flags):
    with Server(build_dir, *model_flags, "--no-speculation") as server:
        yield server


@pytest.fixture(scope="session")
def ngram(build_dir, model_flags):
    speculation = ["--speculative-model", "[ngram]", "--num-speculative-tokens", 8]
    with Server(build_dir, *model_flags, *speculation, *FIXED) as server:
        yield server


@pytest.fixture(scope="session")
def self_drafting(build_dir, model_flags):
    speculation = ["--speculative-model", model_flags[0], "--num-speculative-tokens", 3]
    with Server(build_dir, *model_flags, *speculation, *FIXED) as server:
        yield server


@pytest.fixture(scope="session")
def adaptive(build_dir, model_flags):
    with Server(build_dir, *model_flags, "--speculative-model", "[ngram]") as server:
        yield server


@pytest.fixture(scope="session")
def faulty_flags(build_dir):
    """Maps a folder to flags for an always-wrong proposer, whose switches are files there."""

    def flags(folder):
        config = folder / "faulty.txtpb"
        config.write_text(f"""
            plugins: "{build_dir}/tests/libraries/libfaulty.so"
            proposers {{
              [type.googleapis.com/tests.FaultyConfig] {{ switch_folder: "{folder}" }}
            }}""")
        return ["--config", config, "--num-speculative-tokens", 3, *FIXED]

    return flags


@pytest.fixture(scope="session")
def always_wrong(build_dir, model_flags, faulty_flags, tmp_path_factory):
    flags = faulty_flags(tmp_path_factory.mktemp("always_wrong"))
    with Server(build_dir, *model_flags, *flags) as server:
        yield server


@pytest.fixture(scope="session")
def speculating(ngram, self_drafting, always_wrong):
    """A server for each kind of proposer."""
    return [ngram, self_drafting, always_wrong]


@pytest.fixture
def dummy_flags(tmp_path, device):
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": 512,
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": 65536,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    limits = ["--max-num-seqs", 1, "--num-gpu-blocks-override", 4200]
    return [tmp_path, "--load-format", "dummy", "--device", device, *limits]
