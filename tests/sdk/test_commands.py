"""`outrider check`, `outrider plugins`, and plugins that flags choose."""

import json
import shutil
import subprocess

import openai
import pytest

from support import tiny_files
from support.server import Server


@pytest.fixture
def outrider(build_dir):
    """Runs a command with the test plugins loaded."""
    names = ["recall", "successor", "state_head", "outsiders"]
    plugins = [f"--plugin={build_dir}/tests/libraries/lib{name}.so" for name in names]

    def run(*arguments, **speculation):
        command = [build_dir / "bin/outrider", *arguments, *plugins]
        if speculation:
            command += ["--speculative-config", json.dumps(speculation, default=str)]
        return subprocess.run([str(part) for part in command], capture_output=True, text=True)

    return run


def verdicts(result, verdict):
    return [line for line in result.stdout.splitlines() if line.startswith(verdict)]


@pytest.mark.parametrize(
    "speculation",
    [
        {"method": "ngram", "prompt_lookup_min": 1, "prompt_lookup_max": 3},
        {"method": "draft_model", "model": "model"},
        {"method": "eagle3", "model": "head", "taps": [0, 1, 2]},
        {"method": "eagle3", "model": "head", "taps": [0, 1, 2], "tree_nodes": 16},
        {"method": "suffix"},
        {"method": "suffix", "suffix_decoding_max_cached_requests": 99, "warm_start_seconds": 0.1},
        {"method": "learner"},
        {"method": "neighbour"},
        {"method": "runner_up"},
        {"method": "recall", "match": 1},
        {"method": "successor"},
        {"method": "state_head", "model": "model"},
        {"method": "medusa", "model": "model", "heads": 3},
        {"method": "block", "model": "model", "mask_token": 7},
    ],
    ids=lambda speculation: speculation["method"],
)
def test_sound_proposers_pass(outrider, tiny, tmp_path, speculation):
    if "model" in speculation:
        speculation = speculation | {"model": tmp_path / speculation["model"]}
    result = outrider("check", *tiny, **speculation)
    assert (result.returncode, len(verdicts(result, "passed"))) == (0, 16), (
        result.stdout + result.stderr
    )
    untrained = speculation["method"] in ("eagle3", "medusa", "state_head")
    if untrained or speculation["method"] == "draft_model":
        assert ("accepts almost nothing" in result.stdout) == untrained


def test_learning_across_salts_is_found(outrider, tiny):
    result = outrider("check", *tiny, method="learner", ignores_salts=True)
    first = verdicts(result, "FAILED")[0]
    assert result.returncode == 1 and "other salts" in first and "cache_salt" in first


def test_a_download_that_is_read_early_is_found(outrider, tiny):
    result = outrider("check", *tiny, method="neighbour", reads_early=True)
    assert result.returncode == 1 and "FAILED   No download read early" in result.stdout


def test_one_that_only_reads_hidden_states_is_not_tested_as_a_head(build_dir, tiny, tmp_path):
    # With weights that are read, since dummy ones are never tested.
    model = tiny_files.write(tmp_path / "real", *tiny_files.model())
    plugin = f"--plugin={build_dir}/tests/libraries/liboutsiders.so"
    with Server(build_dir, model, *tiny[3:], plugin, "--spec-method=neighbour") as server:
        assert "In a short test" not in server.log


def test_a_crash_names_the_plugin_and_the_test(outrider, tiny):
    result = outrider("check", *tiny, method="careless", mistake="CRASHES")
    assert result.returncode == 1
    assert result.stdout.endswith(
        "FAILED   Same drafts after a prompt in chunks: "
        "outsiders.CarelessConfig crashed in Observe, with SIGSEGV\n"
    )


def test_a_request_has_options_for_a_plugin_which_has_counters(build_dir, tiny):
    plugin = f"--plugin={build_dir}/tests/libraries/liboutsiders.so"
    with Server(build_dir, *tiny, plugin, "--spec-method=runner_up", "--scheduler=fcfs") as server:

        def accepted(**fields):
            request = {"prompt": "a", "max_tokens": 9, "logit_bias": {7: 100}, "temperature": 0}
            usage = server.post("/v1/completions", **request, **fields)["usage"]
            return usage["speculation"]["accepted_tokens"]

        assert accepted(vllm_xargs={"runner_up.token": 8, "other": [1, "x"], "none": None}) == 0
        assert server.metric("outrider_plugin_runner_up_named_total") == 7
        assert accepted(vllm_xargs={"runner_up.token": "7"}) == 4
        assert server.metric("outrider_plugin_runner_up_named_total") == 11
        # The plugin throws, which costs only the drafts.
        assert accepted(vllm_xargs={"runner_up.token": "seven"}) == 0
        for refused in ("text", {str(key): 1 for key in range(65)}, {"key": "x" * 70000}):
            with pytest.raises(openai.BadRequestError, match="vllm_xargs"):
                accepted(vllm_xargs=refused)


@pytest.mark.parametrize(
    ("mistake", "what", "advice"),
    [
        ("STALE_SLOT", "Same drafts in a slot that another request has used", "Begin must reset"),
        ("MISSED_PREFIX", "Same drafts after a prefix hit", "must lie in its pages"),
        ("INVALID_TOKEN", "Offers drafts", "none"),
        ("ONE_AT_A_TIME", "Same drafts in a batch", "by slot or by page"),
        ("WHOLE_PROMPT", "Same drafts after a prompt in chunks", "any number of parts"),
        ("NEVER_PAUSED", "Same drafts after a pause", "not called at every step"),
        ("SAME_SLOT", "Same drafts after preemption", "in any slot"),
        ("ALLOCATES", "No device memory allocated in a step", "in the constructor"),
        ("WAITS", "No wait in a step", "outsiders.CarelessConfig calls Device::Wait in Propose"),
        ("OVERDRAWS", "No more device memory than declared", "but its Describe declares 0"),
    ],
)
def test_mistakes_are_named(outrider, tiny, mistake, what, advice):
    result = outrider("check", *tiny, method="careless", mistake=mistake)
    # A slot that is never reset also carries one salt's text to another.
    first = verdicts(result, "FAILED")[mistake == "STALE_SLOT"]
    assert result.returncode == 1 and what in first and advice in first
    assert ("FAILED   Valid trees" in result.stdout) == (mistake == "INVALID_TOKEN")
    assert "passed   Same output as plain decoding" in result.stdout


def test_damage_to_the_target_is_found(outrider, tiny):
    result = outrider("check", *tiny, method="careless", mistake="WRITES_TARGET")
    assert 'FAILED   Same output as plain decoding: it differs in "Offers drafts"' in result.stdout


def test_a_list_passes(outrider, tiny, tmp_path):
    config = tmp_path / "list.txtpb"
    config.write_text(
        "proposers { [type.googleapis.com/outrider.ngram.NgramConfig] {} }"
        "proposers { [type.googleapis.com/outrider.draft_model.DraftModelConfig] {"
        f' model {{ path: "{tiny[0]}" load_format: DUMMY }} }} }}'
    )
    result = outrider("check", *tiny, "--config", config)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_library_whose_options_are_loaded_already_is_named(outrider, build_dir, tmp_path):
    copy = shutil.copy(build_dir / "tests/libraries/librecall.so", tmp_path / "libcopy.so")
    result = outrider("plugins", f"--plugin={copy}")
    assert result.returncode == 1 and "librecall.so: its options clash" in result.stderr


def test_plugins_are_listed_with_their_options(outrider):
    text = outrider("plugins").stdout
    assert "example.RecallConfig, method recall, in " in text
    assert "match: uint32\n        How many tokens must be the same. Default: 2.\n" in text
    assert "sampling: SHARED_NOISE or INDEPENDENT (default: SHARED_NOISE)" in text
    assert "Most nodes to verify" in text
    assert text.index("Proposers") < text.index("Verifiers") < text.index("Quantizers")


def test_a_method_takes_its_options_from_the_flag(outrider):
    def printed(**keys):
        result = outrider("serve", "model", "--print-config", method="recall", **keys)
        return result.stdout + result.stderr

    config = printed(match=3, num_speculative_tokens=2)
    assert "match: 3" in config and "num_speculative_tokens: 2" in config and "librecall" in config
    assert "match in --speculative-config must be of the type uint32" in printed(match="many")
    assert "did you mean" in printed(matsh=1).lower()


def test_check_needs_a_proposer(outrider, tiny):
    assert "no proposer to check" in outrider("check", *tiny).stderr


def test_flags_reach_an_outside_proposer_as_they_do_a_shipped_one(outrider, tmp_path):
    def printed(*flags, **keys):
        result = outrider("serve", "model", "--print-config", *flags, **keys)
        assert result.returncode in (0, 1, 2)
        return result.stdout + result.stderr

    assert "match: 3" in printed("--spec-method", "recall", match=3)
    assert "did you mean 'recall'" in printed("--spec-method", "recal")
    assert "is no option of example.RecallConfig" in printed(method="recall", model="folder")
    config = printed(method="block", model="folder", revision="v2", quantization="int8")
    assert 'revision: "v2"' in config and "quantizer" in config
    config = printed(method="careless", model="folder", num_speculative_tokens=2)
    assert 'model: "folder"' in config and config.count("num_speculative_tokens: 2") == 2
    assert "FcfsConfig" in printed(method="recall", scheduler="fcfs")
    assert "num_speculative_tokens: 9" in printed("--num-speculative-tokens", 9)
    file = tmp_path / "flags.yaml"
    file.write_text("speculative-config: {method: recall, match: 3}")
    assert "unknown key match" in printed("--config", file, "--spec-method", "successor")
    file.write_text("speculative-config: {method: careless, num_speculative_tokens: 2}")
    config = printed("--config", file, "--num-speculative-tokens", 9)
    assert config.count("num_speculative_tokens: 9") == 2
