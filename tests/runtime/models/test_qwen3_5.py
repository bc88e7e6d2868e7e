"""The hybrids' checkpoints as they are published. test_families.py has what all families do."""

import json
import re
import subprocess
from functools import partial

import pytest
import transformers

from plugins.quant.test_fp8 import check_fp8_logits, quantize_with
from support import families
from support import published_hybrids as published
from support import tiny_files as tiny
from support.families import TOLERANCES, precisions, worst_error

FORMATS = {
    "bfloat16": published.in_bfloat16,
    "fp8": published.in_fp8,
    "gptq": published.in_gptq,
    "gptq with attention": partial(published.in_gptq, skips=published.FP8_SKIPS),
}


@pytest.mark.parametrize("name", FORMATS)
def test_published_formats_on_one_rank_and_two(probe, tmp_path, device, monkeypatch, name):
    model = published.make_hybrid(**published.WHOLE_BLOCKS, tie_word_embeddings=name == "bfloat16")
    published.publish(model, tmp_path, FORMATS[name])
    if name == "fp8":
        check_fp8_logits(probe, tmp_path, device, model)
        quantize_with(monkeypatch, "weights_only: true")
    precision = precisions(device)[-1]
    for ranks in 1, 2:
        error = families.spread_error(probe, tmp_path, precision, ranks, model)
        assert error < TOLERANCES[precision], ranks


def test_a_multimodal_model_that_transformers_saves(probe, tmp_path, device):
    text = families.make_config("qwen3_5", attention_bias=True)
    vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16}
    vision |= {"out_hidden_size": text.hidden_size, "num_position_embeddings": 4}
    config = transformers.Qwen3_5Config(text_config=text.to_dict(), vision_config=vision)
    model = families.randomize(transformers.Qwen3_5ForConditionalGeneration(config))
    model.save_pretrained(tmp_path)
    precision = precisions(device)[-1]
    assert worst_error(probe, tmp_path, precision, model) < TOLERANCES[precision]


def test_every_layout_gives_one_answer(build_dir, tmp_path):
    flat, tensors = tiny.hybrid(tied=True, head=True)
    nested, moved = tiny.as_published(flat, tensors)
    tied_within = {"architectures": nested["architectures"], "text_config": flat}
    misnamed = flat | {"architectures": nested["architectures"]}
    visual = {name: tensor for name, tensor in moved.items() if "visual" in name}
    layouts = [(flat, tensors), (nested, moved), (tied_within, tensors | visual), (misnamed, moved)]
    answers = set()
    for layout in layouts:
        result = tiny.generate(build_dir, tiny.write(tmp_path, *layout))
        assert result.returncode == 0 and "mtp.fc.weight" in result.stderr, result.stderr
        answers.add(result.stdout)
    assert len(answers) == 1


def test_its_end_tokens_are_those_of_both_files(probe, tmp_path):
    config, tensors = tiny.hybrid()
    layout = tiny.as_published(config | {"eos_token_id": 256}, tensors)
    tiny.write(tmp_path, *layout, generation_config={"eos_token_id": [258]})
    described = json.loads(subprocess.check_output([probe("config_probe"), tmp_path]))
    assert described["end_tokens"] == [256, 258]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model_type": "qwen3_next"}, "qwen3_next"),
        ({"model_type": "qwen3_5_moe_text", "norm_topk_prob": False}, "norm_topk_prob"),
        ({"architectures": ["Qwen3_5ForSequenceClassification"]}, "ForSequenceClassification"),
        ({"num_experts": 8}, "num_experts"),
        ({"layer_scale": True}, "layer_scale"),
        ({"output_gate_type": "sigmoid"}, "output_gate_type"),
        ({"hidden_act": "gelu_new"}, "hidden_act"),
        ({"linear_num_value_heads": 3}, "linear_num_value_heads"),
        ({"layer_types": ["linear_attention", "sliding_attention"]}, "layer_types[1]"),
        ({"layer_types": ["full_attention"]}, "has 1 entries"),
        ({"full_attention_interval": 3}, "no layer with full_attention"),
        ({"partial_rotary_factor": 0.05}, "partial_rotary_factor"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(probe, tmp_path, keys, cause):
    config, _ = tiny.hybrid()
    del config["architectures"]
    (tmp_path / "config.json").write_text(json.dumps(config | keys))
    result = subprocess.run([probe("config_probe"), tmp_path], capture_output=True, text=True)
    assert result.returncode == 1 and cause in result.stderr, result.stderr


def check_it_drafts(build_dir, tmp_path, config, tensors):
    """For a published target of four layers, two of them recurrent. Returns the log."""
    target = tiny.write(tmp_path / "target", *tiny.as_published(*tiny.hybrid(layers=4)))
    head = tiny.write(tmp_path / "head", config, tensors)
    result = tiny.generate(build_dir, target, "--spec-model", head, "-sc.scheduler", "fcfs")
    assert result.returncode == 0, result.stderr
    assert result.stdout == tiny.generate(build_dir, target).stdout
    return result.stderr


def test_an_eagle3_head_taps_any_layer_and_borrows_the_embedding(build_dir, tmp_path):
    config, tensors = tiny.eagle3_head()
    config["eagle_aux_hidden_state_layer_ids"] = [1, 3, 4]
    tensors["embed_tokens.weight"] = tiny.hybrid(layers=4)[1][tiny.EMBEDDING]
    log = check_it_drafts(build_dir, tmp_path, config, tensors)
    assert "the inputs of layers 1, 3, 4\n" in log
    tensors["embed_tokens.weight"] += 1
    with_its_own = check_it_drafts(build_dir, tmp_path, config, tensors)
    tokens = re.compile(r"memory of eagle would hold the KV of (\d+)")
    assert int(tokens.search(log)[1]) < int(tokens.search(with_its_own)[1])


def test_a_block_drafter_counts_recurrent_layers(build_dir, tmp_path):
    config = tiny.SHAPE | {"architectures": ["DFlashDraftModel"], "num_hidden_layers": 1}
    config |= {"block_size": 4, "num_target_layers": 4}
    config["dflash_config"] = {"mask_token_id": 7, "target_layer_ids": [0, 3]}
    shapes = tiny.layer_shapes("layers.0.", "Qwen3") | {"fc.weight": (tiny.HIDDEN, 2 * tiny.HIDDEN)}
    shapes |= {f"{norm}.weight": (tiny.HIDDEN,) for norm in ("norm", "hidden_norm")}
    assert "layers 1, 4" in check_it_drafts(
        build_dir, tmp_path, config, tiny.random_tensors(shapes)
    )
