"""The trainer's head, loss and score, against plain references and the speculators package."""

import random

import pytest
import safetensors.torch
import torch
import transformers
from acceptance import Acceptance, measure_acceptance
from batching import Batch, Example, choose_vocabulary, plan_epoch
from distillation import STEP_WEIGHT, Distillation
from draft_head import Head
from drafter import LayerShape
from head_folder import write_head
from muon import Muon
from speculators import SpeculatorModel
from target_model import Target, choose_taps
from training_loop import Optimizer

CPU = torch.device("cpu")
STEPS = 4
VOCAB_SIZE = 50
SHAPE = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 8,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rope_theta": 300.0,
    "initializer_range": 0.2,
}


def scramble_norms(model):
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data.uniform_(0.5, 1.5)
    return model


def save_target(folder, model_type="llama"):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SHAPE)
    model = scramble_norms(transformers.AutoModelForCausalLM.from_config(config))
    model.save_pretrained(folder)
    return model


def make_head(folder, vocabulary_size=30, device=CPU, dtype=torch.float32):
    save_target(folder)
    target = Target(str(folder), device, dtype)
    vocabulary = torch.randperm(VOCAB_SIZE)[:vocabulary_size].sort().values
    head = scramble_norms(Head(target, LayerShape.like(target, 40), vocabulary))
    # So that writing it rounds nothing.
    return head.bfloat16().float()


def random_examples():
    sizes = [(1, 9), (5, 16), (7, 19), (2, 4)]
    return [Example(torch.randint(VOCAB_SIZE, [length]), prompt) for prompt, length in sizes]


def decode(head, taps, tokens, slot):
    """The logits of a chain from `slot`, with a key cache and a token at a time, as served."""
    layer, shape = head.layers[0], head.shape
    attention, half = layer.self_attn, shape.head_dim // 2
    keys, values = [], []

    def advance(state):
        position = len(keys)
        turn = torch.polar(
            torch.ones(half), position / shape.rope_theta ** (torch.arange(half) / half)
        )

        def rotated(flat):
            pairs = flat.view(-1, 2, half)
            return torch.view_as_real(torch.complex(pairs[:, 0], pairs[:, 1]) * turn).flatten(1)

        state = layer.hidden_norm(state)
        embedded = layer.input_layernorm(head.target.embedding[tokens[position + 1]])
        inputs = torch.cat([embedded, state])
        keys.append(rotated(attention.k_proj(inputs)))
        values.append(attention.v_proj(inputs).view(-1, shape.head_dim))
        query = rotated(attention.q_proj(inputs)).unflatten(0, (shape.num_key_value_heads, -1))
        scores = torch.einsum("hgd,thd->hgt", query, torch.stack(keys)) / shape.head_dim**0.5
        mixed = torch.einsum("hgt,thd->hgd", scores.softmax(-1), torch.stack(values))
        state = state + attention.o_proj(mixed.flatten())
        return head.norm(state + layer.mlp(layer.post_attention_layernorm(state)))

    for position in range(slot + 1):
        normed = [norm(tap[0, position]) for norm, tap in zip(head.fc_norm, taps, strict=True)]
        chain = [advance(head.fc(torch.cat(normed)))]
    while len(chain) < STEPS and len(keys) + 2 < len(tokens):
        chain.append(advance(chain[-1]))
    return head.lm_head(torch.stack(chain))


@pytest.mark.parametrize("model_type", ["llama", "mistral", "qwen2", "qwen3"])
def test_the_target_gives_the_states_of_transformers(tmp_path, model_type):
    model = save_target(tmp_path, model_type)
    tokens = torch.randint(VOCAB_SIZE, [2, 11])
    expected = model(tokens, output_hidden_states=True)
    target = Target(str(tmp_path), CPU, torch.float32)
    taps, last = target.run(tokens)
    torch.testing.assert_close(taps, [expected.hidden_states[depth] for depth in (2, 4, 5)])
    logits = last @ target.output_rows(torch.arange(VOCAB_SIZE)).T
    torch.testing.assert_close(logits.softmax(-1), expected.logits.softmax(-1))


def test_taps_are_distinct_at_any_depth():
    assert choose_taps(30) == [2, 15, 27]
    for layers in range(1, 10):
        taps = choose_taps(layers)
        assert taps == sorted(set(taps) & set(range(layers + 1)))
        assert len(taps) == min(3, layers + 1)


def test_a_batch_has_the_gradients_of_a_step_by_step_decode(tmp_path):
    head, examples = make_head(tmp_path), random_examples()
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).requires_grad_(False)
    loss = 0
    for example in examples:
        taps, _ = head.target.run(example.tokens[None])
        labels = (model(example.tokens[None]).logits[0, :, head.vocabulary] / 0.7).softmax(-1)
        for slot in range(example.prompt_length - 1, len(example.tokens) - 2):
            for step, logits in enumerate(decode(head, taps, example.tokens, slot)):
                entropy = torch.nn.functional.cross_entropy(logits, labels[slot + 1 + step])
                loss += STEP_WEIGHT**step * entropy / sum(one.rows for one in examples)
    expected = torch.autograd.grad(loss, list(head.parameters()))

    Distillation(head, STEPS, 0.7).backward(Batch.of(examples, CPU))
    torch.testing.assert_close(tuple(weight.grad for weight in head.parameters()), expected)

    rounded = make_head(tmp_path, dtype=torch.bfloat16)
    Distillation(rounded, STEPS, 0.7).backward(Batch.of(examples, CPU))
    for weight, exact in zip(rounded.parameters(), expected, strict=True):
        assert torch.cosine_similarity(weight.grad.flatten(), exact.flatten(), dim=0) > 0.9


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 1e-5), (torch.float32, 0.05)])
def test_muon_takes_the_steps_of_pytorchs(dtype, tolerance):
    torch.manual_seed(0)
    first = [torch.randn(24, 8), torch.randn(8, 24)]
    ours, theirs = ([matrix.clone() for matrix in first] for _ in range(2))
    muon = Muon(ours, 0.1, dtype)
    reference = torch.optim.Muon(theirs, 0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        muon.step(0.01)
        reference.step()
    for one, other, start in zip(ours, theirs, first, strict=True):
        assert (one - other).norm() < tolerance * (other - start).norm()


def test_a_step_reads_nothing_back_from_the_device(tmp_path):
    # A meta tensor has no values, so any read raises.
    head = make_head(tmp_path, device=torch.device("meta"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
        Distillation(head, STEPS, 1).backward(Batch.of(random_examples(), head.target.device))
    assert all(weight.grad.is_meta for weight in head.parameters())
    Optimizer(head).step(0.01)
    assert all(weight.grad is None for weight in head.parameters())


@pytest.mark.parametrize("vocabulary_size", [30, VOCAB_SIZE])
@torch.no_grad()
def test_speculators_loads_the_head_and_drafts_the_same(tmp_path, vocabulary_size):
    head = make_head(tmp_path / "target", vocabulary_size)
    write_head(head, STEPS, tmp_path)
    config = SpeculatorModel.config_class.from_pretrained(tmp_path)
    config.transformer_layer_config._attn_implementation = "eager"
    theirs = SpeculatorModel.from_pretrained(tmp_path, config=config, dtype=torch.float32)
    # speculators takes the target's embedding only if its own holds a NaN, and transformers
    # leaves a tensor that is not stored uninitialized.
    theirs.embed_tokens.weight.fill_(torch.nan)
    theirs.load_verifier_weights()

    borrowed = {"embed_tokens.weight", "verifier_norm.weight", "verifier_lm_head.weight"}
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert stored.keys() == theirs.state_dict().keys() - borrowed
    assert stored["fc.weight"].dtype == torch.bfloat16
    assert theirs.target_layer_ids == [2, 4, 5]
    if vocabulary_size < VOCAB_SIZE:
        assert (theirs.d2t + torch.arange(vocabulary_size)).equal(head.vocabulary)
        assert theirs.t2d.nonzero().flatten().equal(head.vocabulary)

    tokens = torch.randint(VOCAB_SIZE, [1, 14])
    taps, _ = head.target.run(tokens)
    logits = []
    theirs.lm_head.register_forward_hook(lambda _, __, output: logits.append(output))
    with torch.compiler.set_stance("force_eager"):
        features, shifted = torch.cat(taps, dim=-1)[:, :-1], tokens[:, 1:]
        theirs(features, shifted, document_ids=torch.zeros_like(shifted), ttt_steps=STEPS)
    ours = [head.lm_head(state)[:, :-1] for state in head(taps, tokens, STEPS)]
    torch.testing.assert_close(logits, ours)


@torch.no_grad()
def test_the_score_is_that_of_drafting_and_verifying(tmp_path):
    head = make_head(tmp_path, vocabulary_size=2)
    examples = [Example(head.vocabulary[torch.randint(2, [length])], 3) for length in (20, 31)]
    passes = 0
    for example in examples:
        taps, _ = head.target.run(example.tokens[None])
        known = example.prompt_length + 1
        while known < len(example.tokens):
            drafts = head.vocabulary[decode(head, taps, example.tokens, known - 2).argmax(-1)]
            known += 1 + int((drafts == example.tokens[known:][:STEPS]).cumprod(0).sum())
            passes += 1
    tokens_per_step = measure_acceptance(head, examples, STEPS, 64).tokens_per_step()
    assert 1 < tokens_per_step[-1] == sum(example.rows for example in examples) / passes

    acceptance = Acceptance(2)
    acceptance.add([[True, True, False, True, True, True], [True, True, True, True, False, False]])
    assert acceptance.accuracies() == [5 / 6, 2 / 4]


def test_batches_hold_each_example_once_and_the_vocabulary_counts_only_answers():
    examples = [Example(torch.tensor([9] * n + [7, 7, n % 2 + 3]), n) for n in range(1, 80)]
    groups = plan_epoch(examples, 64, random.Random(0))
    assert sorted(one.prompt_length for group in groups for one in group) == list(range(1, 80))
    assert all(len(group) == 1 or Batch.of(group, CPU).tokens.numel() <= 64 for group in groups)
    assert max(map(len, groups)) == 4
    assert choose_vocabulary(examples, 2, 10).tolist() == [4, 7]
    assert choose_vocabulary(examples, 99, 10).tolist() == list(range(10))
