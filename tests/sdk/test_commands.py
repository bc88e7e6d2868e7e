"""`outrider check`, `outrider plugins`, and plugins that flags choose."""

import json
import shutil
import subprocess

import pytest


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
    assert (result.returncode, len(verdicts(result, "passed"))) == (0, 12), (
        result.stdout + result.stderr
    )
    untrained = speculation["method"] in ("eagle3", "medusa", "state_head")
    if untrained or speculation["method"] == "draft_model":
        assert ("accepts almost nothing" in result.stdout) == untrained


def test_one_that_learns_is_not_held_to_the_same_drafts(outrider, tiny):
    result = outrider("check", *tiny, method="learner")
    assert (result.returncode, len(verdicts(result, "skipped"))) == (0, 7), result.stdout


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
    ],
)
def test_mistakes_are_named(outrider, tiny, mistake, what, advice):
    result = outrider("check", *tiny, method="careless", mistake=mistake)
    first = verdicts(result, "FAILED")[0]
    assert result.returncode == 1 and what in first and advice in first
    assert ("FAILED   Valid trees" in result.stdout) == (mistake == "INVALID_TOKEN")
    assert "passed   Same output as plain decoding" in result.stdout


def test_damage_to_the_target_is_found(outrider, tiny):
    result = outrider("check", *tiny, method="careless", mistake="WRITES_TARGET")
    assert "FAILED   Same output as plain decoding: it differs in the first run" in result.stdout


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
