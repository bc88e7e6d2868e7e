"""What every family must do, on both devices. A new one adds a line to FAMILIES."""

import json
import os
import subprocess

import pytest
import safetensors.torch
import torch

from support import families
from support.families import FAMILIES, TOLERANCES, precisions, run_probe, worst_error
from support.paths import ROOT

each_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture
def model(family, tmp_path):
    model = families.make_model(family)
    model.save_pretrained(tmp_path)
    return model


def test_no_family_is_left_out():
    assert {file.stem for file in (ROOT / "runtime/models/families").iterdir()} == set(FAMILIES)


@each_family
def test_logits_match_transformers(probe, tmp_path, device, model):
    for precision in precisions(device):
        assert worst_error(probe, tmp_path, precision, model) < TOLERANCES[precision], precision


@each_family
def test_and_on_two_ranks(probe, tmp_path, device, model):
    precision = precisions(device)[-1]
    assert families.spread_error(probe, tmp_path, precision, 2, model) < TOLERANCES[precision]


@each_family
def test_and_in_int4(probe, tmp_path, device, family, model, monkeypatch):
    def change_from_int4():
        with monkeypatch.context() as settings:
            settings.setenv("OUTRIDER_TEST_QUANTIZER", "outrider.quant.Int4Config")
            quantized = families.probe_logits(probe, tmp_path, precision)
        floats = families.probe_logits(probe, tmp_path, precision)
        return families.relative_error(
            quantized, floats, families.judged_quantile(model, precision)
        )

    precision = precisions(device)[-1]
    assert change_from_int4() > TOLERANCES["float16"]
    # Weights that four bits hold exactly, with both ends of the range in every group.
    for name, weights in model.named_parameters():
        if ".layers." in name and weights.dim() > 1:
            weights.data = (weights.data * 64).round().clamp(-8, 7) / 128
            is_transposed = family == "gpt_oss" and weights.dim() == 3
            by_input = weights.data.mT if is_transposed else weights.data
            by_input[..., 0::32], by_input[..., 1::32] = -8 / 128, 7 / 128
    model.save_pretrained(tmp_path)
    assert change_from_int4() < TOLERANCES[precision]


@each_family
def test_the_same_answer_in_planned_memory(probe, tmp_path, device, model):
    """With drafts, chunks, the prefix cache, preemption, two ranks and INT4."""
    settings = {"OUTRIDER_TEST_DEVICE": device, "OUTRIDER_TEST_FAMILY": str(tmp_path)}
    command = [probe("ranks_test"), "--run_test=family", "--report_level=short"]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "4 test cases out of" in result.stderr


@each_family
@pytest.mark.parametrize(
    ("body", "head"),
    [
        ("model.language_model.", "lm_head."),
        ("language_model.model.", "language_model.lm_head."),
        ("model.text_model.", "lm_head."),
    ],
)
def test_inside_a_multimodal_checkpoint(probe, tmp_path, model, body, head):
    expected = run_probe(probe, tmp_path).stdout
    config, weights = tmp_path / "config.json", tmp_path / "model.safetensors"
    text = json.loads(config.read_text())
    del text["architectures"]
    outer = {"architectures": ["AnyForConditionalGeneration"], "hidden_size": 8}
    config.write_text(json.dumps(outer | {"text_config": text}))
    tensors = {"vision_tower.layers.0.weight": torch.ones(3)}
    for name, tensor in safetensors.torch.load(weights.read_bytes()).items():
        first, rest = name.split(".", 1)
        tensors[(body if first == "model" else head) + rest] = tensor
    safetensors.torch.save_file(tensors, weights)
    result = run_probe(probe, tmp_path)
    assert result.stdout == expected != b"", result.stderr
    assert b"leaves unused: vision_tower.layers.0.weight\n" in result.stderr

    safetensors.torch.save_file(tensors | {f"{body}layers.0.stray": torch.ones(3)}, weights)
    assert b"nothing reads the tensor" in run_probe(probe, tmp_path).stderr
