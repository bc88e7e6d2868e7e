"""The draft logits of Gemma 4's assistant against transformers' own, and wrong assistants."""

import json
import subprocess

import pytest
import torch
import transformers

from plugins.eagle.test_reference import TOLERANCES, drafts_of, precisions, worst_error
from support import families
from support.families import GEMMA4, TINY, TOKENS, edit_tensors

DEPTH = 4
SMALLER = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2}


def make_assistant(tied=True, **changes):
    text = TINY | GEMMA4 | SMALLER | {"vocab_size_per_layer_input": 0} | changes
    config = transformers.Gemma4AssistantConfig(
        text_config=text, backbone_hidden_size=TINY["hidden_size"], tie_word_embeddings=tied
    )
    return families.randomize(transformers.Gemma4AssistantForCausalLM(config)).requires_grad_(False)


class Reference:
    def __init__(self, target, assistant, moves_on=False):
        self.target, self.assistant, self.moves_on = target, assistant, moves_on

    def logits(self, _states, text, guesses):
        """After the text, and after each guess."""
        past = self.target.model(torch.tensor([text[:-1]]), return_shared_kv_states=True)
        kv = dict(past.shared_kv_states)
        window = GEMMA4["sliding_window"]
        kv["sliding_attention"] = [part[:, :, -window:] for part in kv["sliding_attention"]]
        state, rows = past.last_hidden_state[:, -1:], []
        for depth, token in enumerate([text[-1], *guesses]):
            embedded = self.target.get_input_embeddings()(torch.tensor([[token]]))
            result = self.assistant(
                inputs_embeds=torch.cat([embedded, state], dim=-1),
                position_ids=torch.tensor([[len(text) - 1 + depth * self.moves_on]]),
                shared_kv_states=kv,
            )
            state = result.last_hidden_state
            rows.append(result.logits[0, 0])
        return torch.stack(rows)


@pytest.fixture
def target(tmp_path):
    model = families.make_model("gemma4").requires_grad_(False)
    model.save_pretrained(tmp_path / "target")
    return model


@pytest.fixture
def assistant(tmp_path):
    model = make_assistant()
    model.save_pretrained(tmp_path / "assistant")
    return model


@pytest.fixture
def run(probe, tmp_path, device, target):
    def run(precision=None, options="", engine="", model=""):
        config = f"""
            model {{ path: "{tmp_path}/target" {model} }}
            engine {{ device: {device.upper()} dtype: {precision or precisions(device)[0]} {engine}
                num_speculative_tokens: {DEPTH} max_num_seqs: 2 max_num_batched_tokens: 37
                kv_pages: 12 cpu_threads: 1 }}
            proposers {{ [type.googleapis.com/outrider.mtp.MtpConfig] {{
                model {{ path: "{tmp_path}/assistant" }} {options} }} }}"""
        command = [probe("draft_probe"), config, DEPTH + 4, *TOKENS[:255]]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True)

    return run


@pytest.mark.parametrize("tied", [True, False])
def test_logits_match_far_past_the_window(run, tmp_path, device, target, tied):
    assistant = make_assistant(tied)
    assistant.save_pretrained(tmp_path / "assistant")
    error = worst_error(run(), target, Reference(target, assistant))
    assert error < TOLERANCES[precisions(device)[0]]


def test_the_comparison_notices_positions_that_move_on(run, target, assistant):
    wrong = Reference(target, assistant, moves_on=True)
    assert worst_error(run(), target, wrong) > TOLERANCES["BFLOAT16"]


def test_it_reads_fp8_kv_with_the_targets_scales(run, tmp_path, target, assistant):
    scales = {
        f"model.layers.{layer}.self_attn.{kind}_scale": torch.tensor(scale * (1 + layer))
        for layer in range(GEMMA4["num_hidden_layers"])
        for kind, scale in (("k", 0.02), ("v", 0.05))
    }
    edit_tensors(tmp_path / "target", lambda tensors: tensors.update(scales))
    result = run(engine="kv_cache_dtype: FP8")
    assert 5e-3 < worst_error(result, target, Reference(target, assistant), steps=1) < 0.25


def test_a_trees_confidences_are_its_chances(run, device, target, assistant):
    draft = drafts_of(run(options="tree { nodes: 20 width: 3 }"))[1]
    paths, chances = [[]], [1.0]
    for token, parent in zip(draft["tokens"], draft["parents"], strict=True):
        logits = Reference(target, assistant).logits(None, draft["text"], paths[parent])
        paths.append([*paths[parent], token])
        chances.append(chances[parent] * logits[-1].softmax(dim=0)[token].item())
    assert len(paths) == 20 and max(map(len, paths)) > 2
    assert draft["confidences"] == pytest.approx(chances[1:], rel=1e-3 if device == "cpu" else 0.4)


@pytest.mark.parametrize(
    ("outer", "text", "cause"),
    [
        ({"backbone_hidden_size": 256}, {}, "backbone_hidden_size is 256, but"),
        ({}, {"vocab_size": 300}, "vocab_size is 300, but"),
        ({}, {"sliding_window": 64}, "sliding_window is 64, but"),
        ({"use_ordered_embeddings": True}, {}, "use_ordered_embeddings is not supported"),
        ({}, {"num_attention_heads": 3}, "3 heads cannot share the target's 2 KV heads"),
        ({}, {"num_attention_heads": 4}, "q_proj.weight has shape"),
        ({}, {"layer_types": ["full_attention"]}, "an entry for each of num_hidden_layers"),
    ],
)
def test_one_for_another_target_is_refused_by_name(run, tmp_path, assistant, outer, text, cause):
    file = tmp_path / "assistant/config.json"
    config = json.loads(file.read_text()) | outer
    config["text_config"] |= text
    file.write_text(json.dumps(config))
    result = run()
    assert result.returncode == 1 and cause in result.stderr, result.stderr


def test_flags_recognize_it_and_refuse_two_ranks(build_dir, tmp_path, target, assistant):
    def plan(*flags):
        command = [build_dir / "bin/outrider", "plan", tmp_path / "target", "--gpu", "h100"]
        command += ["--speculative-model", tmp_path / "assistant", *flags]
        return subprocess.run(command, capture_output=True, text=True)

    for flags in [], ["--spec-method", "gemma4_mtp"], ["--speculative-tree-nodes", "8"]:
        result = plan(*flags)
        assert "Proposer: mtp" in result.stdout, result.stderr
    assert "a drafter on one cannot read its KV" in plan("-tp", "2").stderr
