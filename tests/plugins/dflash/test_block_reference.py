"""Block drafters against the speculators package, and their trees against a full search."""

import json
import subprocess

import pytest
import safetensors.torch
import torch
import transformers
from speculators.models.dflash import DFlashDraftModel, DFlashSpeculatorConfig
from speculators.models.dflash2 import DFlash2DraftModel, DFlash2SpeculatorConfig
from speculators.models.dspark import DSparkDraftModel, DSparkSpeculatorConfig

from support import eagle_heads as heads
from support import tiny_files as tiny

TAPS = [2, 4, 7]
MASK = 11
BLOCK = 6
PROMPT = torch.randint(heads.VOCABULARY, (90,), generator=torch.Generator().manual_seed(0))
# The second is how far speculators strays from itself in float16, at worst.
TOLERANCES = {"FLOAT32": 2e-5, "FLOAT16": 1.2e-2}
# Of a product of chances.
CHANCE_TOLERANCES = {"FLOAT32": 1e-3, "FLOAT16": 0.2}
MIXED = {"use_sliding_window": True, "layer_types": ["sliding_attention", "full_attention"]}


class Drafter:
    """The speculators package's, with random weights."""

    def __init__(self, target, kind="dflash", size=heads.VOCABULARY, layer=None, **keys):
        torch.manual_seed(1)
        self.layer = heads.SHAPE | {"num_hidden_layers": 2} | (layer or {})
        config = transformers.Qwen3Config(**self.layer)
        config._attn_implementation = "eager"
        keys |= {"transformer_layer_config": config, "aux_hidden_state_layer_ids": TAPS}
        keys |= {"draft_vocab_size": size, "block_size": BLOCK, "mask_token_id": MASK}
        if kind == "dspark":
            self.model = DSparkDraftModel(DSparkSpeculatorConfig(**{"markov_rank": 16} | keys))
        elif kind == "dflash2":
            self.model = DFlash2DraftModel(DFlash2SpeculatorConfig(selector_rank=40, **keys))
        else:
            self.model = DFlashDraftModel(DFlashSpeculatorConfig(**keys))
        heads.randomize(self.model)
        self.markov, self.confidence, self.selector = (
            getattr(self.model, name, None)
            for name in ("markov_head", "confidence_head", "candidate_selector")
        )
        if self.selector:
            # So that it often overturns the logits.
            self.selector.successor_codebook *= 8
        self.first = 0 if self.model.config.sample_from_anchor else 1
        self.ids = torch.randperm(heads.VOCABULARY)[:size].sort().values
        self.model.embed_tokens.weight.copy_(target.model.embed_tokens.weight)
        if size < heads.VOCABULARY:
            self.model.d2t.copy_(self.ids - torch.arange(size))
            self.model.t2d[self.ids] = True
        else:
            self.model.lm_head.weight.copy_(target.lm_head.weight)
        self.target = target
        # How many rows of its output matrix are used.
        self.kept = size

    def block(self, text):
        """The final states and the logits of every row."""
        states = heads.target_states(self.target, text)
        taps = torch.cat([states[tap] for tap in TAPS], dim=-1)
        # The last block of a sequence cannot be an anchor.
        taps = torch.nn.functional.pad(taps, (0, 0, 0, 2 * BLOCK))
        tokens = torch.tensor([text + [0] * 2 * BLOCK])
        anchors = torch.zeros_like(tokens)
        anchors[0, len(text) - 1] = 1
        with torch.compiler.set_stance("force_eager"):
            hidden, logits, *_ = self.model._backbone_forward(
                taps, tokens, anchors, taps[..., : heads.HIDDEN], tokens * 0, max_anchors=1
            )
        return hidden, logits

    def logits(self, text, guesses):
        """For each depth, by the target's ids."""
        hidden, logits = self.block(text)
        if self.markov:
            before = torch.tensor([(text[-1:] * (1 + self.first) + guesses)[:BLOCK]])
            logits = logits + self.markov.block_bias(prev_token_ids=before, hidden_states=hidden)
        spread = torch.full((len(guesses), heads.VOCABULARY), -torch.inf)
        spread[:, self.ids[: self.kept]] = logits[0, self.first :, : self.kept]
        return spread

    def chances(self, logits, state, before):
        """Of each token at a row with these logits and this final state, after the token before."""
        chances = logits.double().softmax(dim=0)
        if self.selector:
            ids, scores = self.selector.select(logits, state, torch.tensor(before))
            chosen = chances[ids].sum() * scores.double().softmax(dim=0)
            chances = torch.zeros_like(chances).index_put((ids,), chosen)
        if self.confidence:
            if self.model.config.confidence_head_with_markov:
                state = torch.cat([state, self.markov.prev_embeddings(torch.tensor(before))])
            own, token = chances.max(dim=0)
            best = ((own.logit() + self.confidence(state)) / 2).sigmoid()
            chances = (chances * ((1 - best) / (1 - own)).clamp(max=1)).clamp(max=best * (1 - 1e-9))
            chances[token] = best
        return chances

    def every_path(self, draft, width):
        """The chance of each that takes one of the `width` best tokens at every depth."""
        states = self.block(draft["text"])[0][0, self.first :]
        every, growing = {(): 1.0}, [()]
        for logits, state in zip(draft["logits"], states, strict=False):
            parents, growing = growing, []
            for path in parents:
                best = self.chances(logits, state, (draft["text"][-1], *path)[-1]).topk(width)
                children = [(*path, token) for token in best.indices.tolist()]
                every |= zip(children, (every[path] * best.values).tolist(), strict=True)
                growing += children[:1] if self.markov else children
        return every

    def save(self, folder):
        self.model.save_pretrained(folder)
        return self

    def save_flat(self, folder, keys, without=()):
        """With the layers' keys at the top, and `keys` in place of the package's own."""
        (folder / "config.json").write_text(json.dumps(self.layer | keys))
        tensors = self.model.state_dict().items()
        kept = {k: v.clone() for k, v in tensors if not k.startswith(("verifier_", *without))}
        safetensors.torch.save_file(kept, folder / "model.safetensors")
        return self


OWN_KEYS = {"mask_token_id": MASK, "target_layer_ids": [tap - 1 for tap in TAPS]}
Z_LAB = {"architectures": ["DFlashDraftModel"], "block_size": BLOCK, "dflash_config": OWN_KEYS}
DEEPSPEC = {"architectures": ["Qwen3DSparkModel"], "block_size": BLOCK} | OWN_KEYS
# With no key for how its sliding layers look.
Z_LAB_2 = Z_LAB | {
    "architectures": ["DFlash2DraftModel"],
    "dflash_config": OWN_KEYS | {"selector_rank": 40},
}
BORROWED = ("embed_tokens", "lm_head")
LAYOUTS = {
    "speculators": lambda t, f: Drafter(t, layer={"attention_bias": True}).save(f),
    "speculators-fewer-tokens": lambda t, f: Drafter(t, size=2500, sample_from_anchor=True).save(f),
    # The trainer's window stands still within a block, and a causal one here slides.
    "speculators-causal": lambda t, f: Drafter(t, layer=MIXED | {"sliding_window": 200}).save(f),
    "speculators-window": lambda t, f: Drafter(
        t, layer=MIXED | {"sliding_window": 9}, sliding_window_non_causal=True
    ).save(f),
    "speculators-dspark": lambda t, f: Drafter(t, "dspark", size=2500).save(f),
    "speculators-dspark-fill-in": lambda t, f: Drafter(t, "dspark", sample_from_anchor=False).save(
        f
    ),
    "z-lab": lambda t, f: Drafter(t).save_flat(f, Z_LAB | {"num_target_layers": 8}, BORROWED),
    "z-lab-not-causal": lambda t, f: Drafter(
        t, layer=MIXED | {"sliding_window": 9}, sliding_window_non_causal=True
    ).save_flat(f, Z_LAB | {"is_causal": False}, BORROWED),
    "deepspec": lambda t, f: Drafter(t, sample_from_anchor=True).save_flat(
        f, DEEPSPEC | {"markov_rank": 0}
    ),
    "deepspec-dspark": lambda t, f: Drafter(t, "dspark").save_flat(
        f, DEEPSPEC | {"markov_rank": 16}
    ),
    "deepspec-dspark-gated": lambda t, f: Drafter(
        t, "dspark", markov_head_type="gated", confidence_head_with_markov=False
    ).save_flat(f, DEEPSPEC | {"markov_rank": 16, "markov_head_type": "gated"}),
    "speculators-dspark-rnn": lambda t, f: Drafter(
        t, "dspark", markov_head_type="rnn", enable_confidence_head=False
    ).save(f),
    "speculators-dspark-rnn-fill-in": lambda t, f: Drafter(
        t, "dspark", markov_head_type="rnn", sample_from_anchor=False
    ).save(f),
    "speculators-dspark-confidence-alone": lambda t, f: Drafter(
        t, "dspark", markov_rank=0, confidence_head_with_markov=False
    ).save(f),
    "speculators-dflash2": lambda t, f: Drafter(t, "dflash2").save(f),
    "speculators-dflash2-other-sizes": lambda t, f: Drafter(
        t,
        "dflash2",
        conv_kernel_size=3,
        conv_group_size=32,
        selector_top_k=5,
        sample_from_anchor=True,
    ).save(f),
    "z-lab-dflash2": lambda t, f: Drafter(
        t, "dflash2", layer=MIXED | {"sliding_window": 9}
    ).save_flat(f, Z_LAB_2, BORROWED),
}


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    model = heads.make_target()
    model.folder = tmp_path_factory.mktemp("target")
    model.save_pretrained(model.folder)
    return model


@pytest.fixture
def run(probe, target, tmp_path):
    """Drafts with the drafter in tmp_path."""

    def run(precision="FLOAT32", options="", depth=BLOCK):
        config = f"""
            model {{ path: "{target.folder}" }}
            engine {{ device: {"CPU" if precision == "FLOAT32" else "CUDA"} dtype: {precision}
                num_speculative_tokens: {depth} max_num_seqs: 2 max_num_batched_tokens: 67
                cpu_threads: 1 }}
            proposers {{ [type.googleapis.com/outrider.dflash.DFlashConfig] {{
                model {{ path: "{tmp_path}" }} {options} }} }}"""
        command = [probe("draft_probe"), config, 20, *PROMPT.tolist()]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True)

    return run


def drafts_of(result):
    """Their texts end on both sides of a page's edge."""
    assert result.returncode == 0, result.stderr
    drafts = [json.loads(line) for line in result.stdout.splitlines()][4:8]
    assert [len(draft["text"]) for draft in drafts] == [95, 96, 97, 98]
    for draft in drafts:
        draft["logits"] = torch.tensor([list(map(float, row.split())) for row in draft["rows"]])
    return drafts


def worst_error(result, drafter):
    errors = []
    for draft in drafts_of(result):
        assert len(draft["tokens"]) == BLOCK - drafter.first
        expected = drafter.logits(draft["text"], draft["tokens"])
        assert torch.equal(draft["logits"].isinf(), expected.isinf())
        actual, expected = (x.nan_to_num(neginf=0) for x in (draft["logits"], expected))
        errors += ((actual - expected).norm(dim=1) / expected.norm(dim=1)).tolist()
    return max(errors)


def check_paths(draft, drafter, width, precision):
    """Every prefix of the draft is the best of its size. Returns the path to each node."""
    every = drafter.every_path(draft, width)
    paths = [()]
    for token, parent in zip(draft["tokens"], draft["parents"], strict=True):
        paths.append((*paths[parent], token))
    assert len(set(paths)) == len(paths)
    # With 16 bits, a near tie may bring in a path that the search leaves out.
    if precision == "FLOAT32" or set(paths) <= set(every):
        best = sorted(every.values(), reverse=True)[: len(paths)]
        best = pytest.approx(best, rel=CHANCE_TOLERANCES[precision], abs=0)
        assert [every[path] for path in paths] == best
        assert [1, *draft["confidences"]] == best
    return paths


@pytest.fixture
def precision(device):
    return "FLOAT32" if device == "cpu" else "FLOAT16"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_logits_chains_and_confidences_match(run, target, tmp_path, precision, layout):
    drafter = LAYOUTS[layout](target, tmp_path)
    result = run(precision)
    assert worst_error(result, drafter) < TOLERANCES[precision]
    drafts = drafts_of(result)
    for draft in drafts:
        check_paths(draft, drafter, 1, precision)
    overturned = any(draft["logits"].argmax(dim=1).tolist() != draft["tokens"] for draft in drafts)
    assert overturned == bool(drafter.selector)


def test_an_embedding_scale_applies(run, target, tmp_path):
    keys = Z_LAB | {"dflash_config": OWN_KEYS | {"input_embedding_scale": 4}}
    drafter = Drafter(target).save_flat(tmp_path, keys, BORROWED)
    drafter.model.embed_tokens.weight *= 4
    assert worst_error(run(), drafter) < TOLERANCES["FLOAT32"]


@pytest.mark.parametrize("layout", ["z-lab", "speculators-dspark"])
def test_an_output_head_can_be_smaller_and_quantized(run, target, tmp_path, precision, layout):
    drafter = LAYOUTS[layout](target, tmp_path)
    drafter.kept = 2104
    smaller = f"output_tokens: {drafter.kept} "
    assert worst_error(run(precision, smaller), drafter) < TOLERANCES[precision]
    quantized = "output_quantizer { [type.googleapis.com/outrider.quant.Int4Config] {} }"
    assert 0.02 < worst_error(run(precision, smaller + quantized), drafter) < 0.15


@pytest.mark.parametrize("mistake", [{"causal": True}, {"target_layer_ids": TAPS}])
def test_the_comparison_notices_a_mistake(run, target, tmp_path, mistake):
    keys = Z_LAB | {"dflash_config": OWN_KEYS | mistake}
    drafter = Drafter(target).save_flat(tmp_path, keys, BORROWED)
    assert worst_error(run(), drafter) > 0.05


@pytest.mark.parametrize(("kind", "nodes"), [("dflash", 40), ("dflash2", 64), ("dspark", 18)])
def test_every_prefix_of_a_tree_is_the_best_of_its_size(
    run, target, tmp_path, precision, kind, nodes
):
    drafter = Drafter(target, kind)
    # So that some deep paths are likelier than some short ones.
    drafter.model.lm_head.weight *= 6
    drafter.save_flat(
        tmp_path,
        {"dflash": Z_LAB, "dflash2": Z_LAB_2, "dspark": DEEPSPEC | {"markov_rank": 16}}[kind],
    )
    for draft in drafts_of(run(precision, f"tree {{ nodes: {nodes} width: 5 }}", 4)):
        paths = check_paths(draft, drafter, 5, precision)
        assert len(paths) == nodes and max(map(len, paths)) == 4


@pytest.mark.parametrize(
    ("keys", "tensor", "message"),
    [
        (Z_LAB_2, None, "layers.0.attention_conv.base_kernel"),
        ({}, "layers.0.mlp_conv.base_kernel", "nothing reads the tensor layers.0.mlp_conv"),
        ({"conv_kernel_size": 7}, None, "conv_kernel_size from 1 to its block_size, 6"),
        (Z_LAB_2 | {"conv_group_size": 24}, None, "conv_group_size that divides 128"),
        ({"selector_rank": 12}, None, "selector_rank that is a multiple of 8"),
        (Z_LAB_2 | {"no_rope_layers": [1, 0]}, None, "no_rope_layers"),
        ({"architectures": ["LlamaForCausalLM"]}, None, "neither DFlash nor DSpark"),
        ({}, "prefix_gru.weight", "nothing reads the tensor prefix_gru.weight"),
        ({}, "markov_head.markov_w1.weight", "nothing reads the tensor markov_head"),
        (
            DEEPSPEC | {"dflash_config": {}, "markov_head_type": "lstm"},
            None,
            "markov_head_type 'lstm'",
        ),
        ({"final_logit_softcapping": 30}, None, "final_logit_softcapping"),
        ({"num_target_layers": 36}, None, "another model: one with a num_hidden_layers of 36"),
        ({"vocab_size": 5000}, None, "another model: one with a vocab_size of 5000"),
        ({"block_size": 100}, None, "block_size from 2 to 48"),
        ({"dflash_config": {"target_layer_ids": [1, 3, 6]}}, None, "needs a mask_token_id"),
        ({"dflash_config": {"mask_token_id": 1}}, None, "names no layers"),
        ({"dflash_config": OWN_KEYS | {"target_layer_ids": [1, 8]}}, None, "taps layers 2, 9"),
        ({"dflash_config": OWN_KEYS | {"target_layer_ids": [1]}}, None, "fc.weight has shape"),
    ],
)
def test_what_cannot_run_is_refused_by_name(run, target, tmp_path, keys, tensor, message):
    Drafter(target).save_flat(tmp_path, Z_LAB | keys, BORROWED)
    if tensor:
        file = tmp_path / "model.safetensors"
        tensors = safetensors.torch.load(file.read_bytes())
        safetensors.torch.save_file(tensors | {tensor: torch.ones(8, 8)}, file)
    result = run()
    assert result.returncode == 1 and message in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("layout", "flags", "kind"),
    [
        ("z-lab", [], "DFlash"),
        ("speculators", ["--speculative-tree-nodes", 8], "DFlash"),
        ("deepspec-dspark", ["--spec-method", "dspark"], "DSpark"),
        (
            "z-lab-dflash2",
            ["--spec-method", "dflash2", "-sc.draft_lm_head_quantization", "fp8"],
            "DFlash 2",
        ),
        ("speculators-dflash2", ["--speculative-tree-nodes", 16], "DFlash 2"),
    ],
)
def test_the_command_line_knows_a_drafter(build_dir, target, tmp_path, layout, flags, kind):
    LAYOUTS[layout](target, tmp_path)
    (target.folder / "tokenizer.json").write_bytes(tiny.TOKENIZER.read_bytes())
    flags = ["--speculative-model", tmp_path, *flags]
    result = tiny.generate(build_dir, target.folder, *flags)
    assert result.returncode == 0 and f"{tmp_path} is {kind}, 2 layers" in result.stderr
    assert result.stdout == tiny.generate(build_dir, target.folder).stdout
    command = [build_dir / "bin/outrider", "check", target.folder, *flags, "--device", "cpu"]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
