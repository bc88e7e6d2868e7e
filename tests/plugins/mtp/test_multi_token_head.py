"""Draft logits against a head made of transformers' own layer, and checkpoints that lack one."""

import json
import subprocess
from functools import partial

import pytest
import torch

from plugins.eagle.test_reference import TOLERANCES, drafts_of, precisions, worst_error
from plugins.quant.test_fp8 import FP8_TOLERANCE
from support import published_hybrids as published
from support import tiny_files as tiny
from support.eagle_heads import target_states
from support.families import TOKENS

DEPTH = 4
MTP = ["--spec-method", "mtp", "-sc.scheduler", "fcfs"]
# On a GPU it would guess with a copy of a quantized target's output matrix.
BORROWS = "keep_precision: true"


class Reference:
    def __init__(self, model, normed=True):
        self.model, self.normed = model, normed

    def logits(self, states, text, guesses):
        """After the text, and after each guess. `states` are as eagle_heads.target_states."""
        body = self.model.model
        features = (body.norm(states[-2]) if self.normed else states[-2])[:, :-1]
        for count in range(len(guesses) + 1):
            own = self.model.mtp(body, features, text[1:] + guesses[:count])
            features = torch.cat([features, own[:, -1:]], dim=1)
        return self.model.lm_head(features[0, len(text) - 1 :])


@pytest.fixture
def run(probe, tmp_path, device):
    """Drafts for the model in tmp_path."""

    def run(precision=None, options="", model=""):
        config = f"""
            model {{ path: "{tmp_path}" {model} }}
            engine {{ device: {device.upper()} dtype: {precision or precisions(device)[-1]}
                num_speculative_tokens: {DEPTH} max_num_seqs: 2 max_num_batched_tokens: 37
                kv_pages: 32 cpu_threads: 1 }}
            proposers {{ [type.googleapis.com/outrider.mtp.MtpConfig] {{ {options} }} }}"""
        command = [probe("draft_probe"), config, DEPTH + 4, *TOKENS[:50]]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True)

    return run


@pytest.mark.parametrize("nested", [True, False])
def test_logits_match_over_several_steps(run, tmp_path, device, nested):
    # The CPU pads a head of 48, as the GPU could not for a target.
    sizes = {"tie_word_embeddings": True, "head_dim": 48 if device == "cpu" else 64}
    model = published.make_hybrid(**({} if nested else sizes))
    published.publish(model, tmp_path, nested=nested)
    for precision in precisions(device):
        result = run(precision)
        assert worst_error(result, model, Reference(model)) < TOLERANCES[precision], precision
    assert "mtp." not in result.stderr, "the head's tensors are not unused"


def test_the_comparison_notices_the_state_before_the_norm(run, tmp_path):
    model = published.make_hybrid()
    published.publish(model, tmp_path)
    assert worst_error(run(), model, Reference(model, normed=False)) > TOLERANCES["BFLOAT16"]


@pytest.mark.parametrize(
    "in_format",
    [published.in_fp8, published.in_gptq, partial(published.in_gptq, skips=published.FP8_SKIPS)],
    ids=["fp8", "gptq", "gptq with the head"],
)
def test_it_is_read_as_stored(run, tmp_path, device, in_format):
    model = published.make_hybrid(**published.WHOLE_BLOCKS)
    published.publish(model, tmp_path, in_format)
    rounds_inputs = device == "cuda" and in_format == published.in_fp8
    tolerance = 2 * FP8_TOLERANCE if rounds_inputs else TOLERANCES[precisions(device)[-1]]
    assert worst_error(run(options=BORROWS), model, Reference(model)) < tolerance


@pytest.mark.parametrize("in_format", [published.in_bfloat16, published.in_gptq])
def test_a_mixtures_head_has_experts_too(run, tmp_path, device, in_format):
    sizes = published.WHOLE_BLOCKS | {"moe_intermediate_size": 128}
    model = published.make_hybrid("qwen3_5_moe", **sizes)
    published.publish(model, tmp_path, in_format)
    result = run(options=BORROWS)
    assert worst_error(result, model, Reference(model)) < TOLERANCES[precisions(device)[-1]]


def test_it_is_quantized_with_the_target(run, tmp_path):
    model = published.make_hybrid()
    published.publish(model, tmp_path)
    int8 = "quantizer { [type.googleapis.com/outrider.quant.Int8Config] {} }"
    result = run(model=int8)
    floats = run(model=int8, options=f'model {{ path: "{tmp_path}" }}')
    assert drafts_of(result)[0]["logits"] != drafts_of(floats)[0]["logits"]
    assert worst_error(result, model, Reference(model)) < 0.15


@pytest.mark.parametrize("in_format", [published.in_bfloat16, published.in_gptq])
def test_it_may_guess_with_a_quantized_copy_of_the_output_matrix(run, tmp_path, in_format):
    model = published.make_hybrid(**published.WHOLE_BLOCKS)
    published.publish(model, tmp_path, in_format)
    result = run(options="output_quantizer { [type.googleapis.com/outrider.quant.Fp8Config] {} }")
    borrowed = run(options=BORROWS)
    assert drafts_of(result)[0]["logits"] != drafts_of(borrowed)[0]["logits"]
    assert worst_error(result, model, Reference(model)) < 2 * FP8_TOLERANCE


def test_the_targets_matrix_rescores_the_best_of_a_coarse_copy(run, tmp_path):
    published.publish(published.make_hybrid(**published.WHOLE_BLOCKS), tmp_path)

    def first_logits(**settings):
        rows = [draft["logits"][0].split() for draft in drafts_of(run(**settings))]
        return torch.tensor([list(map(float, row)) for row in rows])

    copies = "output_quantizer { [type.googleapis.com/outrider.quant.Int4Config] {} }"
    exact, rescored = first_logits(options=BORROWS), first_logits(options=copies)
    errors = (rescored - exact).abs() / exact.std()
    assert errors.gather(1, exact.topk(3).indices).max() < 1e-3
    assert errors.gather(1, exact.topk(16, largest=False).indices).mean() > 0.02

    # A target that quantizes its own matrix has nothing finer to offer.
    int8 = "[type.googleapis.com/outrider.quant.Int8Config] { quantize_output_head: true }"
    coarse = first_logits(options=copies, model=f"quantizer {{ {int8} }}")
    assert (coarse[0] - exact[0]).norm() < 0.2 * exact[0].norm()


def test_a_trees_confidences_are_the_heads_chances(run, tmp_path, device):
    model = published.make_hybrid()
    published.publish(model, tmp_path)
    draft = drafts_of(run(options="tree { nodes: 20 width: 3 }"))[1]
    states = target_states(model, draft["text"])
    paths, chances = [[]], [1.0]
    for token, parent in zip(draft["tokens"], draft["parents"], strict=True):
        after = Reference(model).logits(states, draft["text"], paths[parent])[-1].softmax(dim=0)
        paths.append([*paths[parent], token])
        chances.append(chances[parent] * after[token].item())
    assert len(paths) == 20 and max(map(len, paths)) > 2
    assert draft["confidences"] == pytest.approx(chances[1:], rel=1e-3 if device == "cpu" else 0.1)


@pytest.fixture
def folders(tmp_path):
    """A model with its head, and the same without."""
    return (
        tiny.write(tmp_path / name, *tiny.as_published(*tiny.hybrid(head=name == "base")))
        for name in ("base", "tuned")
    )


@pytest.mark.parametrize(
    "flags",
    [
        ["-tp", 2],
        ["-tp", 2, "-q", "int8", "-sc.tree_nodes", 8],
        ["--kv-cache-dtype", "fp8", "--kv-cache-dtype-skip-layers", 1],
        ["--load-format", "dummy"],
    ],
    ids=str,
)
def test_it_changes_no_answer(build_dir, folders, flags):
    base, _ = folders
    drafted, plain = (tiny.generate(build_dir, base, *flags, *more) for more in (MTP, []))
    assert drafted.returncode == 0 and "multi-token head" in drafted.stderr, drafted.stderr
    assert drafted.stdout == plain.stdout != ""


def test_a_promised_head_may_be_missing_unless_it_is_asked_for(build_dir, folders):
    base, tuned = folders
    plain = tiny.generate(build_dir, tuned)
    assert plain.returncode == 0, plain.stderr
    result = tiny.generate(build_dir, tuned, *MTP)
    assert result.returncode == 1 and "no tensor is named mtp.*" in result.stderr
    result = tiny.generate(build_dir, tuned, *MTP, "--spec-model", base)
    assert (result.returncode, result.stdout) == (0, plain.stdout), result.stderr


def test_damaged_checkpoints_are_refused_by_name(build_dir, tmp_path):
    config, tensors = tiny.hybrid(head=True)
    ones = tensors["mtp.norm.weight"]
    damaged = {
        "mtp.fc.weight": {name: x for name, x in tensors.items() if name != "mtp.fc.weight"},
        "above 1": tensors | {"mtp.layers.1.input_layernorm.weight": ones},
        "model.layers.2.": tensors | {"model.layers.2.input_layernorm.weight": ones},
    }
    for cause, stored in damaged.items():
        result = tiny.generate(build_dir, tiny.write(tmp_path, config, stored), *MTP)
        assert result.returncode == 1 and cause in result.stderr.splitlines()[-1], result.stderr


def test_outrider_check_passes(build_dir, tmp_path):
    config, tensors = tiny.hybrid(head=True)
    tiny.write(tmp_path, *tiny.as_published(config | {"max_position_embeddings": 512}, tensors))
    speculation = json.dumps({"method": "qwen3_5_mtp", "num_speculative_tokens": 3})
    command = [build_dir / "bin/outrider", "check", tmp_path, "--speculative-config", speculation]
    command += ["--device", "cpu", "--cpu-threads", "1"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and "passed" in result.stdout, result.stdout + result.stderr
