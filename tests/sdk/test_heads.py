"""A head that is written outside the tree, and how a checkpoint finds its proposer."""

import json
import re

import numpy as np
import pytest

from support import tiny_files as tiny

H = tiny.HIDDEN
SHAPES = {"mix": (H, 2 * H), "mlp_norm": (H,), "norm": (H,), "mlp.down_proj": (H, 2 * H)}
SHAPES |= {"mlp.gate_proj": (2 * H, H), "mlp.up_proj": (2 * H, H)}
STATE_HEAD = tiny.random_tensors({f"state_head.{x}.weight": shape for x, shape in SHAPES.items()})


@pytest.fixture
def start(build_dir, tmp_path):
    """Generates with a draft checkpoint in a folder of any name, and names no method."""
    target = tiny.write(tmp_path / "target", *tiny.model())
    plugin = f"--plugin={build_dir}/tests/libraries/libstate_head.so"

    def run(name, config, tensors, *flags):
        folder = tiny.write(tmp_path / name, config, tensors)
        return tiny.generate(build_dir, target, plugin, "--speculative-model", folder, *flags)

    return run


@pytest.mark.parametrize(
    ("name", "files", "proposer"),
    [
        ("eagle3-head", ({}, STATE_HEAD), "StateHeadConfig"),
        ("dflash-head", tiny.eagle3_head(), "EagleConfig"),
        ("eagle3-dspark", tiny.model(layers=1), "DraftModelConfig"),
    ],
)
def test_a_checkpoint_is_known_by_what_it_holds_and_not_by_its_name(start, name, files, proposer):
    result = start(name, *files)
    assert result.returncode == 0, result.stderr
    assert re.search(f"Speculating .* with .*{proposer}", result.stderr), result.stderr


def test_a_checkpoint_that_none_knows_is_refused_with_its_architecture(start):
    tensors = tiny.random_tensors({"fc.weight": (H, H), "hidden_norm.weight": (H,)})
    result = start("head", {"architectures": ["XPressDraftModel"]}, tensors)
    assert result.returncode == 1
    assert re.search("no proposer recognizes .*XPressDraftModel", result.stderr), result.stderr


def test_one_that_two_know_needs_a_method(start):
    config, tensors = tiny.eagle3_head()
    result = start("head", config, tensors | STATE_HEAD)
    assert result.returncode == 1 and "choose one with --spec-method" in result.stderr


def test_an_outside_head_is_quantized_and_held_to_its_tensors(start):
    plain = start("head", {}, STATE_HEAD)
    quantized = start("head", {}, STATE_HEAD, "--speculative-model-quantization", "int4")
    assert quantized.returncode == 0 and quantized.stdout == plain.stdout != ""
    stray = start("head", {}, STATE_HEAD | {"state_head.gate": np.ones(H, np.float32)})
    assert stray.returncode == 1 and "nothing reads the tensor state_head.gate" in stray.stderr


def test_its_tensors_may_lie_in_the_targets_files(build_dir, tmp_path):
    config, tensors = tiny.model()
    folder = tiny.write(tmp_path / "both", config, tensors | STATE_HEAD)
    plugin = f"--plugin={build_dir}/tests/libraries/libstate_head.so"
    speculation = json.dumps({"method": "state_head", "model": str(folder)})
    assert tiny.generate(build_dir, folder).returncode == 1
    result = tiny.generate(build_dir, folder, plugin, "-sc", speculation)
    assert result.returncode == 0, result.stderr
