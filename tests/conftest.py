"""Fixtures for every pytest module: where the build is, the devices and the real models."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from support.paths import ROOT

SKIPPED = 77
MODEL_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
]


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("OUTRIDER_BUILD_DIR", ROOT / "build"))


@pytest.fixture(scope="session")
def probe(build_dir):
    """Maps a probe's name to its program."""
    return lambda name: build_dir / "tests" / "bin" / name


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request, probe):
    """Runs a test once on each device."""
    if request.param == "cuda":
        # The same check as the C++ tests make, which also covers a build without CUDA.
        command = [probe("device_test"), "--run_test=devices/DescribesItself"]
        settings = os.environ | {"OUTRIDER_TEST_DEVICE": "cuda"}
        if subprocess.run(command, env=settings, capture_output=True).returncode == SKIPPED:
            pytest.skip("no GPU")
    return request.param


@pytest.fixture(scope="session")
def real_model():
    """Maps a name on the hub to that model's folder.

    On a machine with no network, OUTRIDER_TEST_MODELS names a folder that holds them by the last
    part of their names.
    """

    def fetch(repository):
        name = repository.split("/")[-1]
        if folder := os.environ.get("OUTRIDER_TEST_MODELS"):
            if not (Path(folder) / name).is_dir():
                pytest.skip(f"{name} is not in {folder}")
            return Path(folder) / name
        from huggingface_hub import hf_hub_download

        # File by file, since not every mirror of the hub lists a model's files.
        files = [Path(hf_hub_download(repository, file)) for file in MODEL_FILES]
        return files[0].parent

    return fetch


@pytest.fixture(scope="session")
def smollm2(real_model):
    """The same for a size of SmolLM2, such as "135M"."""
    return lambda size: real_model(f"HuggingFaceTB/SmolLM2-{size}-Instruct")


@pytest.fixture
def tiny(tmp_path, device):
    """Flags for a model with dummy weights, whose few tokens make its text repeat."""
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 256}
    config |= {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 4}
    config |= {"num_attention_heads": 2, "max_position_embeddings": 512}
    for name, more in ("model", {}), ("head", {"num_hidden_layers": 1, "draft_vocab_size": 256}):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(config | more))
    limits = ["--max-num-seqs", 4, "--num-gpu-blocks-override", 256]
    return [tmp_path / "model", "--load-format", "dummy", "--device", device, *limits]
