"""`outrider plan`, from config.json files alone, and against what serve gets on a GPU."""

import json
import re
import shutil
import subprocess

import pytest

from runtime.hub.mock_hub import MockHub
from support.paths import ROOT
from support.server import TIMEOUT_SECONDS, Server

SHAPES = ROOT / "tools/benchmark/shapes"
PAIR = [SHAPES / "70b", "--speculative-model", SHAPES / "8b"]
SMALL_PAIR = [SHAPES / "8b", "--speculative-model", SHAPES / "1b"]
ROW = r"(?m)^  (\S+|as stored) +(with|without) +(\S+) GB +(\d+|does not fit) +(\S+) +(\S+)(.*)$"


class Plan:
    def __init__(self, text):
        self.text = " ".join(text.split())
        self.rows = {}
        for target, draft, weights, tokens, _, requests, mark in re.findall(ROW, text):
            fits = tokens.isdigit()
            row = {
                "gb": float(weights),
                "tokens": fits and int(tokens),
                "requests": fits and int(requests),
            }
            self.rows[target, draft] = row
            if mark:
                self.given = (target, draft)
        self.break_even = {
            int(requests): [float(one or 1) for one in re.findall(r"\((\S+)\)|never", rest)]
            for requests, rest in re.findall(r"(?m)^ +(\d+) +((?:0\.|never).*)$", text)
        }


@pytest.fixture
def plan(build_dir):
    def run(*flags, exit_code=0):
        command = list(map(str, [build_dir / "bin/outrider", "plan", *flags]))
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        assert result.returncode == exit_code, result.stderr
        return result.stderr if exit_code else Plan(result.stdout)

    return run


@pytest.fixture
def plan_json(build_dir):
    def run(*flags, exit_code=0):
        command = list(map(str, [build_dir / "bin/outrider", "plan", "--json", *flags]))
        result = subprocess.run(command, capture_output=True, timeout=TIMEOUT_SECONDS)
        assert result.returncode == exit_code, result.stderr
        report = json.loads(result.stdout)
        assert report["would_start"] == (report["obstacles"] == [])
        assert (report["plan"] is None) == (exit_code == 1)
        return report

    return run


def copy_of(shape, folder, **changes):
    config = json.loads((SHAPES / shape / "config.json").read_text())
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


def test_json_has_the_figures_of_the_text(plan, plan_json):
    flags = [*PAIR, "-tp", 2, "-q", "int8"]
    text, found = plan(*flags), plan_json(*flags)["plan"]
    assert (found["gpu"], found["ranks"], found["as_given"]["precision"]) == ("h100", 2, "INT8")
    assert text.rows == {
        (row["precision"], "with" if row["with_proposers"] else "without"): {
            "gb": round(row["weight_bytes"] / 1e9, 1),
            "tokens": row["kv_tokens"],
            "requests": row["requests"],
        }
        for row in found["variants"]
    }
    alone = [at["chance"] for at in found["proposers"][0]["break_even"] if at["requests"] == 1]
    assert alone == pytest.approx(text.break_even[1], abs=0.005)


def test_a_draft_on_one_rank_is_weighed_against_a_spread_one(plan, plan_json):
    flags = [*PAIR, "-tp", 2, "-q", "int8"]
    plans = [plan_json(*flags, "-spec-draft-tp", ranks)["plan"] for ranks in (1, 2)]
    for given, found in enumerate(plans):
        one, spread = placements = found["proposers"][0]["placements"]
        assert [row["kv_tokens"] for row in placements] == [
            each["as_given"]["kv_tokens"] for each in plans
        ]
        assert [row["as_given"] for row in placements] == [given == 0, given == 1]
        assert one["draft_bytes_on_rank_0"] == pytest.approx(16.06e9, rel=0.01)
        assert one["kv_tokens"] < spread["kv_tokens"]
        assert one["break_even"]["chance"] > spread["break_even"]["chance"]
    assert f"rank 0 16.1 GB {one['kv_tokens']} " in plan(*flags).text
    assert plan_json(*SMALL_PAIR)["plan"]["proposers"][0]["placements"] == []


def test_refused_flags_and_a_refused_model_are_named_together(plan, plan_json, tmp_path):
    other = copy_of("8b", tmp_path / "other", architectures=["OtherForCausalLM"])
    flags = [other, "--unknown", "\udcff", "--enable-lora", "--dtype", "\udcff"]
    causes = ["--unknown", "--enable-lora", "--dtype", "OtherForCausalLM"]
    obstacles = plan_json(*flags, exit_code=1)["obstacles"]
    assert all(cause in text for cause, text in zip(causes, obstacles, strict=True))
    assert "(2) " + str(other) in plan(other, "--enable-lora", exit_code=1)
    assert len(plan_json(tmp_path / "missing", exit_code=1)["obstacles"]) == 1
    assert len(plan_json(other, "--config", tmp_path / "missing", exit_code=1)["obstacles"]) == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--chat-template", "{% if %}"], "chat template"),
        (["--chat-template", "missing.jinja"], "missing.jinja"),
        (["--generation-config", "missing"], "missing/generation_config.json"),
        (["--load-format", "auto"], "safetensors"),
        (["--max-connections", 2**21], "max_connections must be"),
        (["--root-path", "a b"], "--root-path must be"),
    ],
)
def test_what_stops_serve_is_an_obstacle(plan, plan_json, build_dir, tmp_path, flags, cause):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1}
    model = [copy_of("1b", tmp_path / "tiny", **sizes), "--load-format", "dummy"]
    model += ["--max-model-len", 64, "--device", "cpu", "--port", 0, "--scheduler", "fcfs"]
    assert "the server would start" in plan(*model).text
    command = list(map(str, [build_dir / "bin/outrider", "serve", *model, *flags]))
    served = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    obstacle = plan_json(*model, *flags)["obstacles"][0]
    assert cause in obstacle and obstacle in served.stderr


def test_stated_kv_may_go_past_the_share(plan_json):
    flags = [SHAPES / "8b", "--load-format", "dummy", "--gpu-memory-utilization", 0.1]
    found = plan_json(*flags, "--kv-cache-memory-bytes", "60G")
    assert found["would_start"] and found["plan"]["as_given"]["kv_tokens"] == 60 * 8192
    assert "kv_cache_bytes" in plan_json(*flags, "--kv-cache-memory-bytes", "70G")["obstacles"][0]


def test_fp8_kv_doubles_the_pool(plan):
    flags = [*SMALL_PAIR, "--gpu", "h100"]
    wide, fp8 = plan(*flags), plan(*flags, "--kv-cache-dtype", "fp8")
    for variant, row in wide.rows.items():
        assert fp8.rows[variant]["tokens"] == pytest.approx(2 * row["tokens"], rel=0.01)
    assert "tokens, in FP8" in fp8.text and "tokens, in FP8" not in wide.text


def test_windows_give_their_memory_back(plan):
    found = plan(SHAPES / "gemma-31b", "--max-model-len", 32768)
    pattern = r"takes (\S+) GiB of it and not (\S+), and up to (\S+) while"
    held, whole, most = map(float, re.search(pattern, found.text).groups())
    # 80 KiB for each token, and 800 for each in the window.
    assert (held, whole) == pytest.approx((2.5 + 800 / 1024, 27.5), rel=0.01)
    assert held < most <= 4.5
    with_assistant = plan(SHAPES / "gemma-31b", "--spec-model", SHAPES / "gemma-31b-assistant")
    assert with_assistant.rows[with_assistant.given]["tokens"] > 8000


def test_gpt_oss_120b_fits_one_h100(plan, tmp_path):
    folder = copy_of("gpt-oss-20b", tmp_path / "120b", num_hidden_layers=36, num_local_experts=128)
    found = plan(folder, "--gpu", "h100")
    assert found.rows[found.given]["gb"] < 70 and found.rows[found.given]["tokens"] > 60000


def test_the_70b_with_an_8b_draft(plan):
    h100 = plan(*PAIR, "--gpu", "h100", "--gpu-count", 2)
    assert h100.given == ("16-bit", "with") and len(h100.rows) == 6
    assert h100.rows["16-bit", "with"] == {"gb": 157.2, "tokens": False, "requests": False}
    assert h100.rows["INT8", "with"]["gb"] == pytest.approx(88, abs=1)
    assert h100.rows["INT8", "with"]["requests"] >= 16
    assert "would not start" in h100.text and "The target alone takes 8" in h100.text
    assert "weights: INT8" in h100.text and len(h100.break_even) > 1
    assert "Size: 1:8.8 of the target" in h100.text and "The usual is 1:8 to 1:12." in h100.text

    h200 = plan(*PAIR, "--gpu", "H200", "-tp", 2)
    assert h200.rows["16-bit", "with"]["requests"] >= 16 and "!" not in h200.text


def test_no_weights_are_fetched(plan, tmp_path, monkeypatch):
    files = {"config.json": (SHAPES / "8b/config.json").read_bytes(), "model.safetensors": b"big"}
    with MockHub({"a" * 40: files}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        found = plan("acme/target", "--spec-model", "acme/draft", "--download-dir", tmp_path)
        hub.shutdown()
    assert found.rows["16-bit", "with"]["gb"] == 32.1
    assert not [request for request in hub.requests if "safetensors" in request.name]


def test_a_servers_own_command_will_do(plan):
    flags = ["-tp", 2, "-spec-draft-tp", 1, "--gpu-memory-utilization", 0.92, "--port", 1]
    found = plan(*PAIR, *flags, "-q", "int8", "--request-tokens", "1K", "--gpu-count", 6)
    assert found.given == ("INT8", "with") and "as 3 replicas" in found.text
    row = found.rows[found.given]
    assert row["requests"] == row["tokens"] // 1024
    assert f"The KV pool holds {row['tokens']} tokens" in found.text
    assert "The draft takes 19%" in found.text and "The target alone" not in found.text


def test_less_of_anything_leaves_more_kv(plan):
    rows = plan(*SMALL_PAIR, "--gpu", "24GB", "-q", "nf4").rows
    for draft in ("with", "without"):
        tokens = [rows[target, draft]["tokens"] for target in ("16-bit", "INT8", "INT4", "NF4")]
        assert tokens == sorted(set(tokens))
    assert rows["INT8", "with"]["tokens"] < rows["INT8", "without"]["tokens"]
    assert (
        "does not fit usefully" in plan(SHAPES / "8b", "--gpu", 24, "--request-tokens", "64K").text
    )


def test_fp8_takes_about_the_memory_of_int8(plan):
    rows = plan(*SMALL_PAIR, "--gpu", "24GB", "-q", "fp8").rows
    assert rows["FP8", "with"]["tokens"] == pytest.approx(rows["INT8", "with"]["tokens"], rel=0.03)


def test_a_quantized_checkpoint_has_one_precision(plan, tmp_path):
    awq = {
        "quant_method": "awq",
        "bits": 4,
        "group_size": 128,
        "version": "gemm",
        "zero_point": True,
    }
    rows = plan(copy_of("8b", tmp_path / "awq", quantization_config=awq)).rows
    assert list(rows) == [("as stored", "without"), ("as stored", "with")]
    assert rows["as stored", "without"]["gb"] == pytest.approx(5.8, abs=0.2)


def test_gemma_never_runs_in_float16(plan, tmp_path):
    config = {"architectures": ["Gemma3ForCausalLM"], "torch_dtype": "float16"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    # The cache's type is accepted only if it is the one in use.
    assert plan(tmp_path, "--gpu", "h100", "--kv-cache-dtype", "bfloat16").rows
    assert "overflows" in plan(tmp_path, "--gpu", "h100", "--dtype", "float16", exit_code=1)


@pytest.mark.parametrize("body", ["model.language_model", "language_model.model"])
def test_a_formats_rules_hold_for_any_spelling_of_the_text_model(plan, tmp_path, body):
    def planned(target):
        group = {"targets": [target], "weights": {"type": "float", "num_bits": 8}}
        settings = {"quant_method": "compressed-tensors", "format": "float-quantized"}
        config = json.loads((SHAPES / "8b/config.json").read_text())
        config["quantization_config"] = settings | {"config_groups": {"all": group}}
        (tmp_path / "config.json").write_text(json.dumps(config))
        return plan(tmp_path, "--gpu", "h100").rows["as stored", "without"]["gb"]

    assert planned(f"re:{body}.layers.*_proj$") == planned("Linear") < planned("re:vision.*") * 0.6


def test_modelopt_may_list_a_layers_experts_as_one(plan, tmp_path):
    def planned(folder, name):
        layers = {name.format(layer): {"quant_algo": "W4A16_NVFP4"} for layer in range(48)}
        settings = {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION"}
        settings["quantized_layers"] = layers
        found = plan(copy_of("30b-a3b", tmp_path / folder, quantization_config=settings))
        return found.rows[found.given]["gb"]

    assert planned("whole", "model.layers.{}.mlp.experts") < 22
    assert planned("part", "model.layers.{}.mlp.exp") == pytest.approx(61.1, abs=0.1)


def test_heads_are_known_by_their_config(plan, tmp_path):
    for head in (SHAPES / "8b-eagle3", copy_of("8b", tmp_path / "head", num_hidden_layers=1)):
        found = plan(SHAPES / "8b", "--speculative-model", head)
        assert "Proposer: eagle" in found.text
        assert 0.3 < found.rows["16-bit", "with"]["gb"] - found.rows["16-bit", "without"]["gb"] < 1


def test_a_block_drafter_pays_for_one_pass(plan, tmp_path):
    config = json.loads((SHAPES / "8b/config.json").read_text()) | {"num_hidden_layers": 5}
    config |= {"architectures": ["DFlashDraftModel"], "block_size": 16}
    config["dflash_config"] = {"mask_token_id": 128002, "target_layer_ids": [1, 8, 15, 22, 29]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = ["--speculative-model", tmp_path, "--num-speculative-tokens", 15, "--gpu", "h100"]
    chances = plan(SHAPES / "8b", *flags).break_even[1]
    assert max(chances) < 0.2


@pytest.mark.parametrize(
    "kind", [[], ["--speculative-tree-nodes", 8], ["--spec-method", "dflash"]], ids=str
)
def test_a_block_drafter_is_kept_in_16_bits_however_it_is_chosen(plan_json, kind):
    def weight_bytes(*flags):
        pair = [SHAPES / "8b", "-q", "fp8", "--spec-model", SHAPES / "8b-dflash"]
        return plan_json(*pair, *kind, *flags)["plan"]["as_given"]["weight_bytes"]

    assert weight_bytes("--speculative-model-quantization", "none") > weight_bytes() + 0.4e9


def test_an_option_that_a_recognized_head_lacks_is_logged(build_dir):
    flags = ["--spec-model", SHAPES / "8b-eagle3", "-sc.draft_sample_method", "probabilistic"]
    command = [build_dir / "bin/outrider", "plan", SHAPES / "8b", *flags]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "its option sampling has no effect" in log


def test_what_limits_the_requests_is_named(plan):
    hybrid = SHAPES / "27b-fp8"
    assert "requests run at once, by the memory for their states" in plan(hybrid).text
    assert "8 requests run at once, by --max-num-seqs" in plan(hybrid, "--max-num-seqs", 8).text


def test_break_even_rises_with_cost_and_load(plan):
    def estimate(draft):
        return plan(SHAPES / "8b", "--spec-model", draft, "--request-tokens", 320).break_even

    model, head, ngram = map(estimate, (SHAPES / "1b", SHAPES / "8b-eagle3", "ngram"))
    assert ngram[1][-1] < head[1][-1] < model[1][-1] < model[64][-1] < model[256][-1]
    assert model[1] == sorted(model[1])
    # Where the gains in docs/performance.md cross 1, for drafts of 1 and of 5.
    assert model[1][::2] == pytest.approx([0.22, 0.51], abs=0.05)
    assert estimate(SHAPES / "8b")[1] == [1, 1, 1]


def test_a_named_head_guesses_with_a_small_copy_of_the_output_matrix(plan):
    def planned(*flags):
        named = [SHAPES / "27b-fp8", "--spec-method", "mtp", *flags]
        found = plan(*named)
        borrowed = plan(*named, "-sc.draft_lm_head_quantization", "none")
        return found.rows[found.given]["gb"] - borrowed.rows[borrowed.given]["gb"]

    # Four bits for each weight, and an eighth of a bit for the scales.
    assert planned() == pytest.approx(248320 * 5120 * 4.125 / 8e9, abs=0.15)
    assert planned("-tp", 2) == 0
    assert planned("--hf-overrides", '{"num_hidden_layers": 16}') == 0


def test_a_mixtures_drafts_pay_for_the_experts_that_they_wake(plan):
    mixture = plan(SHAPES / "30b-a3b", "--spec-model", "ngram", "--request-tokens", 320)
    # As Qwen gives them for Qwen3-30B-A3B.
    assert "8 of each layer's 128 experts: 3.4B of the 30.5B parameters" in mixture.text
    assert mixture.rows["16-bit", "with"]["gb"] == pytest.approx(61.1, abs=0.1)
    dense = plan(SHAPES / "8b", "--spec-model", "ngram", "--request-tokens", 320)
    assert "experts" not in dense.text
    assert dense.break_even[1][-1] < 0.1 < 0.4 < mixture.break_even[1][-1]
    # Many requests wake every expert by themselves.
    assert mixture.break_even[64][-1] < mixture.break_even[1][-1] / 2


def test_tokenizers_are_compared(plan, smollm2, tmp_path):
    assert "Tokenizers: not checked" in plan(*SMALL_PAIR).text
    target = smollm2("135M")
    for name in ("config.json", "tokenizer.json"):
        shutil.copy(target / name, tmp_path)
    assert "Tokenizers: they agree" in plan(target, "--spec-model", tmp_path).text
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_text())
    words = tokenizer["model"]["vocab"]
    words["a"], words["b"] = words["b"], words["a"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "has a different tokenizer" in plan(target, "--spec-model", tmp_path, exit_code=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gpu", "h10"], "--gpu must be one of h100, h200"),
        (["--gpu", "80MB"], "or a size from 1 to 1024 GiB"),
        (["--gpu-count", 3], "sizes that work: 1, 2, 4, 8"),
        (["--gpu-count", 3, "-tp", 2], "not a multiple of the tensor-parallel size"),
        (["--gpu-memory-utilization", 2], "must be above 0 and at most 1"),
        (["--temperature", 0], "outrider plan does not take --temperature"),
    ],
)
def test_a_mistake_is_named(plan, flags, message):
    assert message in plan(SHAPES / "8b", *flags, exit_code=1)


@pytest.mark.whole_gpu
@pytest.mark.parametrize(
    "flags",
    [
        [SHAPES / "8b"],
        [*SMALL_PAIR, "-q", "int8", "--gpu-memory-utilization", 0.3],
        [SHAPES / "8b", "--spec-model", SHAPES / "8b-eagle3", "--gpu-memory-utilization", 0.95],
        [*PAIR, "-q", "int4"],
    ],
)
def test_serve_gets_what_was_planned(plan, build_dir, device, flags, record_property):
    if device == "cpu":
        pytest.skip("it needs a GPU")
    flags = [*flags, "--load-format", "dummy", "--scheduler", "fcfs"]
    with Server(build_dir, *flags) as server:
        served = int(server.wait_for_log(r"The KV pool holds (\d+) tokens")[1])
        card = re.search(r"\b(H[12]00)\b", server.log)
    if not card:
        pytest.skip("it needs an H100 or an H200")
    found = plan(*flags, "--gpu", card[1])
    record_property("planned and served", (card[1], found.rows[found.given]["tokens"], served))
    assert found.rows[found.given]["tokens"] == pytest.approx(served, rel=0.02)
