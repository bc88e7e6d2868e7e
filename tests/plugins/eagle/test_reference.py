"""Draft logits and trees, against implementations that are not Outrider's.

No answer can show these mistakes: a wrong tap or RoPE base only lowers acceptance.
"""

import json
import re
import subprocess
from functools import partial

import pytest
import torch

from support import eagle_heads as heads
from support.answers import ask
from support.server import Server

DEPTH = 4
PROMPT = torch.randint(heads.VOCABULARY, (2100,), generator=torch.Generator().manual_seed(0))
# The worst step's error, relative to the size of its logits.
TOLERANCES = {"FLOAT32": 1e-4, "FLOAT16": 1e-2, "BFLOAT16": 8e-2}
LAYOUTS = {
    "speculators": partial(heads.speculators, norm_before_residual=True),
    "speculators-3.1": partial(heads.speculators, taps=(1, 8), fc_norm=True, norm_output=True),
    "speculators-qwen3": partial(
        heads.speculators, family="Qwen3", layer={"head_dim": 80}, norm_before_fc=True
    ),
    "speculators-wide-heads": partial(heads.speculators, family="Qwen3", layer={"head_dim": 320}),
    "speculators-layers": partial(
        heads.speculators,
        layer={"num_hidden_layers": 3, "head_dim": 32, "attention_bias": True, "mlp_bias": True},
        norm_before_residual=True,
        norm_output=True,
    ),
    "safeailab-3": heads.safeailab3,
    "safeailab-3-wider": heads.safeailab3_wider,
    "specforge-3.1": heads.specforge,
    "modelopt": heads.modelopt,
    "eagle-1-with-output": heads.eagle1_with_output,
    "without-fc": heads.without_fc,
    "angelslim": heads.angelslim,
    "deepspec": heads.deepspec,
    "safeailab-1": partial(heads.safeailab1, bias=False),
    "safeailab-1-layers": partial(heads.safeailab1, bias=True, layers=2),
}


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    model = heads.make_target()
    model.folder = tmp_path_factory.mktemp("target")
    model.save_pretrained(model.folder)
    return model


@pytest.fixture
def run(probe, target, tmp_path):
    """Drafts with the head in tmp_path."""

    def run(precision="FLOAT32", options="", length=90, depth=DEPTH, model=""):
        config = f"""
            model {{ path: "{target.folder}" }}
            engine {{ device: {"CPU" if precision == "FLOAT32" else "CUDA"} dtype: {precision}
                num_speculative_tokens: {depth} max_num_seqs: 2 max_num_batched_tokens: 67
                cpu_threads: 1 }}
            proposers {{ [type.googleapis.com/outrider.eagle.EagleConfig] {{
                model {{ path: "{tmp_path}" {model} }} {options} }} }}"""
        command = [probe("draft_probe"), config, depth + 4, *PROMPT[:length].tolist()]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True)

    return run


def drafts_of(result):
    assert result.returncode == 0, result.stderr
    drafts = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(drafts) >= 3
    return drafts


def worst_error(result, target, head, steps=DEPTH, count=3):
    errors = []
    for draft in drafts_of(result)[:count]:
        actual = torch.tensor([list(map(float, row.split())) for row in draft["logits"]])
        assert actual.argmax(dim=1).tolist() == draft["tokens"]
        states = heads.target_states(target, draft["text"])
        expected = head.logits(states, draft["text"], draft["tokens"][:-1])
        assert torch.equal(actual.isinf(), expected.isinf())
        actual, expected = (x[:steps].nan_to_num(neginf=0) for x in (actual, expected))
        errors += ((actual - expected).norm(dim=1) / expected.norm(dim=1)).tolist()
    return max(errors)


def precisions(device):
    return ["FLOAT32"] if device == "cpu" else ["BFLOAT16", "FLOAT16"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_logits_match_over_several_steps(run, target, tmp_path, device, layout):
    head = LAYOUTS[layout](target, tmp_path)
    for precision in precisions(device):
        assert worst_error(run(precision), target, head) < TOLERANCES[precision], precision


def test_logits_match_past_2048_positions(run, target, tmp_path, device):
    head = heads.speculators(target, tmp_path, layer={"max_position_embeddings": 2048})
    precision = precisions(device)[-1]
    result = run(precision, length=2100, depth=2)
    assert worst_error(result, target, head, count=1) < TOLERANCES[precision]


def test_a_window_limits_what_the_head_sees(run, target, tmp_path, device):
    layer = {"use_sliding_window": True, "sliding_window": 20, "layer_types": ["sliding_attention"]}
    head = heads.speculators(target, tmp_path, family="Qwen3", layer=layer)
    precision = precisions(device)[-1]
    # The reference is a trainer, whose window stands still in later steps.
    assert worst_error(run(precision), target, head, steps=1) < TOLERANCES[precision]


def edit_config(folder, **keys):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


@pytest.mark.parametrize(
    "mistake",
    [
        {"eagle_aux_hidden_state_layer_ids": [2, 4, 6]},
        {"rope_theta": 500000},
        {"norm_before_residual": True},
        {"norm_output": True},
    ],
)
def test_the_comparison_notices_a_mistake(run, target, tmp_path, mistake):
    head = heads.safeailab3(target, tmp_path)
    edit_config(tmp_path, **mistake)
    assert worst_error(run(), target, head) > TOLERANCES["BFLOAT16"]


def test_taps_are_logged_and_can_be_overridden(run, target, tmp_path):
    head = heads.specforge(target, tmp_path)
    assert (
        "EAGLE-3.1, 1 layer, 2500 of 4500 tokens; it taps the inputs of layers 3, 6, 8"
        in run().stderr
    )
    head.taps = [0, 1, 7]
    assert worst_error(run(options="taps: [0, 1, 7]"), target, head) < TOLERANCES["FLOAT32"]


@pytest.mark.parametrize(
    "keys",
    [
        {"eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 6, 3]}},
        {"eagle_config": {"layer_ids": [2, 7, 4]}},
        {"eagle_aux_hidden_state_layer_ids": [7, 4, 2]},
    ],
)
def test_declared_taps_are_read_in_layer_order(run, target, tmp_path, keys):
    heads.safeailab3(target, tmp_path)
    edit_config(tmp_path, **keys)
    assert "the inputs of layers 2, 4, 7\n" in run(length=4).stderr


@pytest.mark.parametrize(
    ("options", "most"),
    [("Int8Config] {}", 0.05), ("Fp8Config] { quantize_output_head: true }", 0.3)],
)
def test_a_head_can_be_quantized_by_itself(run, target, tmp_path, device, options, most):
    head = heads.angelslim(target, tmp_path)
    quantizer = f"quantizer {{ [type.googleapis.com/outrider.quant.{options} }}"
    assert 1e-3 < worst_error(run(precisions(device)[-1], model=quantizer), target, head) < most


@pytest.mark.parametrize("layout", ["speculators-layers", "safeailab-1"])
def test_trees_are_those_of_eagle_2(run, target, tmp_path, device, layout):
    head = LAYOUTS[layout](target, tmp_path)
    nodes, width, depth = 30, 4, 3
    # Across the edge at which the GPU splits its keys.
    result = run(precisions(device)[-1], f"tree {{ nodes: {nodes} width: {width} }}", 254, depth)
    for draft in drafts_of(result)[:3]:
        text = draft["text"]
        states = heads.target_states(target, text)
        paths = [()]
        for token, parent in zip(draft["tokens"], draft["parents"], strict=True):
            paths.append((*paths[parent], token))
        assert len(paths) == nodes and max(map(len, paths)) == depth

        chances = {(): 1.0}
        after = {}
        for path in paths[1:]:
            parent = path[:-1]
            if parent not in after:
                after[parent] = head.logits(states, text, list(parent))[-1].softmax(dim=0)
            chances[path] = chances[parent] * after[parent][path[-1]].item()
        tolerance = 1e-3 if device == "cpu" else 0.1
        assert draft["confidences"] == pytest.approx([chances[p] for p in paths[1:]], rel=tolerance)
        if device == "cpu":
            assert paths[1:] == dynamic_tree(
                partial(head.logits, states, text), nodes, width, depth
            )


def dynamic_tree(logits_after, nodes, width, depth):
    """The paths that EAGLE-2 keeps, likeliest first."""
    candidates, frontier = [], [(1.0, ())]
    for _ in range(depth):
        level = []
        for chance, path in frontier:
            best = logits_after(list(path))[-1].softmax(dim=0).topk(width)
            level += [(chance * p.item(), (*path, t.item())) for p, t in zip(*best, strict=True)]
        candidates += level
        frontier = sorted(level, reverse=True)[:width]
    return [path for _, path in sorted(candidates, reverse=True)[: nodes - 1]]


def test_each_missing_tensor_stops_the_start_by_name(run, target, tmp_path):
    head = heads.Eagle3(target, fc_norm=True)
    config = head.flat_config("LlamaForCausalLMEagle3", fc_norm=True)
    tensors = head.tensors("midlayer.", ["embed_tokens", "t2d"])
    for name in tensors:
        heads.write(tmp_path, config, {other: t for other, t in tensors.items() if other != name})
        result = run()
        assert result.returncode == 1 and f"tensor {name} is missing" in result.stderr, name


@pytest.mark.parametrize(
    ("keys", "changes", "cause"),
    [
        ({"vocab_size": 32000}, {}, "another model: one with a vocab_size of 32000, where .* 4500"),
        ({"hidden_size": 256}, {}, "another model: one with a hidden_size of 256"),
        ({"intermediate_size": 512}, {}, r"midlayer.mlp.gate_proj.weight has shape \[256, 128\]"),
        ({"target_layer_ids": [1, 2]}, {}, "fc.weight reads 384 values, and 2 taps of 128"),
        ({"target_layer_ids": [1, 15, 28]}, {}, "taps layers 2, 16, 29, .* of 0 to 8"),
        ({"speculators_model_type": "dflash"}, {}, '"dflash", and only "eagle3"'),
        ({}, {"mask_hidden": torch.zeros(3)}, "P-EAGLE"),
        ({}, {"d2t": torch.arange(2500)}, r"d2t\[2250\] is 2250"),
        ({}, {"d2t": torch.zeros(2500)}, "d2t must be 2500 integers"),
        ({}, {"t2d": torch.ones(4500, dtype=torch.bool)}, "d2t and t2d disagree"),
    ],
)
def test_a_head_that_does_not_fit_is_refused(run, target, tmp_path, keys, changes, cause):
    head = heads.Eagle3(target)
    tensors = head.tensors("midlayer.", ["embed_tokens"]) | changes
    heads.write(tmp_path, head.flat_config("LlamaForCausalLM", **keys), tensors)
    result = run()
    assert result.returncode == 1 and re.search(cause, result.stderr), result.stderr


@pytest.mark.parametrize("layout", ["speculators", "safeailab-1"])
def test_the_server_knows_a_head_by_its_tensors_and_tests_it(
    build_dir, target, tmp_path_factory, device, layout
):
    folder = tmp_path_factory.mktemp("anything")
    LAYOUTS[layout](target, folder)
    tokenizer = tmp_path_factory.mktemp("tokenizer")
    vocabulary = {chr(code): code for code in range(128)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    (tokenizer / "tokenizer.json").write_text(
        json.dumps({"model": model, "decoder": {"type": "ByteLevel"}})
    )
    flags = [target.folder, "--tokenizer", tokenizer, "--device", device, "--max-num-seqs", 2]
    flags += ["--num-gpu-blocks-override", 64]
    with Server(build_dir, *flags, "--speculative-model", folder, "--scheduler", "fcfs") as server:
        assert re.search(r"warning .*drafts by eagle began right: .* another model", server.log)
        assert ask(server, "Hello", max_tokens=9).speculation["drafted_tokens"] > 0
        # Its copy of the target's embedding is not loaded.
        weights = server.metric("outrider_device_memory_bytes", owner="eagle", use="weights")
        table = 4 * heads.VOCABULARY * heads.HIDDEN
        stored = sum(file.stat().st_size for file in folder.iterdir())
        assert weights < max(table, stored - table / 2)
