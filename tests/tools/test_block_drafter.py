"""The trainer's block drafter, against the server, the speculators package and plain references."""

import json
import subprocess

import pytest
import safetensors.torch
import torch
from acceptance import measure_acceptance
from batching import Batch, Example
from block_drafter import BlockDrafter, BlockPlan, choose_mask_token, measure_taps
from distillation import STEP_WEIGHT, Distillation
from drafter import LayerShape
from head_folder import read_head, write_head
from speculators import SpeculatorModel
from target_model import Target
from training_loop import Optimizer

from support import eagle_heads as heads

CPU = torch.device("cpu")
BLOCK = 4
FEWER_TOKENS = 300


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.set_num_threads(1)
    model = heads.make_target()
    model.folder = tmp_path_factory.mktemp("target")
    model.save_pretrained(model.folder)
    return model


def make_drafter(model, size=FEWER_TOKENS, anchors=64, device=CPU, dtype=torch.float32, seed=1):
    """Writing it rounds nothing: its weights are bfloat16's, and its tap sizes powers of two."""
    torch.manual_seed(seed)
    target = Target(str(model.folder), device, dtype)
    vocabulary = torch.randperm(heads.VOCABULARY)[:size].sort().values
    tap_sizes = (2.0 ** torch.randint(-1, 3, [3 * heads.HIDDEN])).to(device)
    plan = BlockPlan(layers=2, block_size=BLOCK, anchors=anchors, mask_token=11)
    drafter = BlockDrafter(target, LayerShape.like(target, 64), vocabulary, plan, tap_sizes)
    for weight in learned(drafter):
        if weight.ndim == 1:
            weight.data.uniform_(0.5, 1.5)
        weight.data = weight.data.bfloat16().float()
    return drafter


def learned(drafter):
    return [weight for weight in drafter.parameters() if weight.requires_grad]


def random_examples():
    torch.manual_seed(2)
    sizes = [(1, 9), (5, 16), (7, 19), (2, 4)]
    return [Example(torch.randint(heads.VOCABULARY, [size]), prompt) for prompt, size in sizes]


def draft(drafter, text):
    """The logits of one block after `text`, with no other block, no padding and no later token."""
    taps, _ = drafter.target.run(text[None])
    return drafter.lm_head(drafter(taps, text[None], torch.tensor([[len(text) - 1]])))[0, 0]


@pytest.mark.parametrize("size", [FEWER_TOKENS, heads.VOCABULARY])
@torch.no_grad()
def test_the_server_drafts_the_trainers_logits(model, probe, device, tmp_path, size):
    drafter = make_drafter(model, size)
    write_head(drafter, BLOCK, tmp_path)
    precision, tolerance = {"cpu": ("FLOAT32", 2e-5), "cuda": ("FLOAT16", 8e-3)}[device]
    config = f"""
        model {{ path: "{model.folder}" }}
        engine {{ device: {device.upper()} dtype: {precision} num_speculative_tokens: {BLOCK}
            max_num_seqs: 2 max_num_batched_tokens: 64 cpu_threads: 1 }}
        proposers {{ [type.googleapis.com/outrider.dflash.DFlashConfig] {{
            model {{ path: "{tmp_path}" }} }} }}"""
    command = [probe("draft_probe"), config, "12", *map(str, range(100, 130))]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    served = [json.loads(line) for line in printed.splitlines()][:4]
    assert len(served) == 4
    for one in served:
        logits = torch.tensor([list(map(float, row.split())) for row in one["rows"]])
        expected = draft(drafter, torch.tensor(one["text"]))
        assert logits.isfinite().sum() == expected.numel()
        assert (logits[:, drafter.vocabulary] - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("size", [FEWER_TOKENS, heads.VOCABULARY])
@torch.no_grad()
def test_speculators_loads_it_and_drafts_the_same(model, tmp_path, size):
    drafter = make_drafter(model, size)
    write_head(drafter, BLOCK, tmp_path)
    config = SpeculatorModel.config_class.from_pretrained(tmp_path)
    config.transformer_layer_config._attn_implementation = "eager"
    theirs = SpeculatorModel.from_pretrained(tmp_path, config=config, dtype=torch.float32)
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert stored.keys() == theirs.state_dict().keys() - set(theirs._keys_to_ignore_on_save)
    # Or vLLM would hide a block's later rows from its earlier ones.
    assert config.sliding_window_non_causal

    tokens = torch.randint(heads.VOCABULARY, [1, 20])
    taps, last = drafter.target.run(tokens)
    is_anchor = (torch.arange(20) == 9)[None]
    with torch.compiler.set_stance("force_eager"):
        _, logits, *_ = theirs._backbone_forward(
            torch.cat(taps, dim=-1), tokens, is_anchor, last, tokens * 0, max_anchors=1
        )
    torch.testing.assert_close(logits[0], draft(drafter, tokens[0, :10]))


def test_a_batch_has_the_gradients_of_its_blocks_one_by_one(model):
    drafter, examples = make_drafter(model), random_examples()
    loss = 0
    for example in examples:
        labels = (model(example.tokens[None]).logits[0, :, drafter.vocabulary] / 0.7).softmax(-1)
        for anchor in range(example.prompt_length, len(example.tokens) - 1):
            block = draft(drafter, example.tokens[: anchor + 1])
            for step, pair in enumerate(zip(block, labels[anchor:-1], strict=False)):
                loss += STEP_WEIGHT**step * torch.nn.functional.cross_entropy(*pair)
    expected = torch.autograd.grad(loss / sum(one.rows for one in examples), learned(drafter))

    Distillation(drafter, BLOCK, 0.7).backward(Batch.of(examples, CPU))
    torch.testing.assert_close(tuple(weight.grad for weight in learned(drafter)), expected)

    rounded = make_drafter(model, dtype=torch.bfloat16)
    Distillation(rounded, BLOCK, 0.7).backward(Batch.of(examples, CPU))
    for weight, exact in zip(learned(rounded), expected, strict=True):
        assert torch.cosine_similarity(weight.grad.flatten(), exact.flatten(), dim=0) > 0.9


@torch.no_grad()
def test_anchors_are_drawn_from_the_whole_of_each_answer(model):
    drafter, batch = make_drafter(model, anchors=3), Batch.of(random_examples(), CPU)
    taps, _ = drafter.target.run(batch.tokens)
    seen = set()
    for _ in range(20):
        first = drafter.guess_some(batch, taps, BLOCK)[0]
        rows = first.rows[first.counted].tolist()
        assert len(rows) == len(set(rows)) == 3 + 3 + 3 + 1
        seen.update(rows)
    assert seen == set(range(len(batch.rows)))


def test_a_step_reads_nothing_back_from_the_device(model, monkeypatch):
    # A meta tensor has no values, so any read raises.
    meta = torch.device("meta")
    drafter = make_drafter(model, device=meta)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
    Distillation(drafter, BLOCK, 1).backward(Batch.of(random_examples(), meta))
    assert all(weight.grad.is_meta for weight in learned(drafter))
    Optimizer(drafter).step(0.01)
    assert all(weight.grad is None for weight in drafter.parameters())


@torch.no_grad()
def test_the_score_is_that_of_drafting_and_verifying(model):
    drafter = make_drafter(model, size=2, anchors=5)
    examples = [Example(drafter.vocabulary[torch.randint(2, [size])], 3) for size in (20, 31)]
    passes = 0
    for example in examples:
        text, rest = example.tokens[:4], example.tokens[4:]
        while len(rest):
            guesses = drafter.vocabulary[draft(drafter, text).argmax(-1)][: len(rest)]
            gained = 1 + int((guesses == rest[:BLOCK]).cumprod(0).sum())
            text, rest = torch.cat([text, rest[:gained]]), rest[gained:]
            passes += 1
    tokens_per_step = measure_acceptance(drafter, examples, BLOCK, 64).tokens_per_step()
    assert 1 < tokens_per_step[-1] == sum(example.rows for example in examples) / passes


@pytest.mark.parametrize("size", [FEWER_TOKENS, heads.VOCABULARY])
@torch.no_grad()
def test_it_is_read_back_whatever_the_new_answers_would_choose(model, tmp_path, size):
    first, second = make_drafter(model, size), make_drafter(model, size, seed=2)
    write_head(first, BLOCK, tmp_path)
    read_head(second, tmp_path)
    assert second.vocabulary.equal(first.vocabulary)
    torch.testing.assert_close(draft(second, torch.arange(9)), draft(first, torch.arange(9)))


def test_the_mask_has_an_embedding_and_taps_get_one_size(model):
    target = Target(str(model.folder), CPU, torch.float32)
    target.embedding[-3:] *= 1e-6
    assert choose_mask_token(target) == heads.VOCABULARY - 4
    batch = Batch.of(random_examples(), CPU)
    taps = batch.at_rows(torch.cat(target.run(batch.tokens)[0], dim=-1))
    sizes = (taps / measure_taps(target, batch)).square().mean(0)
    torch.testing.assert_close(sizes, torch.ones(3 * heads.HIDDEN))
