"""`outrider check`, `outrider plugins`, and plugins that flags choose."""

import json
import subprocess

import pytest


@pytest.fixture
def outrider(build_dir):
    """Runs a command with the test plugins loaded."""
    names = ["recall", "successor", "outsiders"]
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
    untrained = speculation["method"] in ("eagle3", "medusa")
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
    ],
)
def test_mistakes_are_named(outrider, tiny, mistake, what, advice):
    result = outrider("check", *tiny, method="careless", mistake=mistake)
    first = verdicts(result, "FAILED")[0]
    assert result.returncode == 1 and what in first and advice in first
    assert ("FAILED   Valid trees" in result.stdout) == (mistake == "INVALID_TOKEN")
    assert "passed   Same output as plain decoding" in result.stdout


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
    assert "no proposer to check" in outrider("check", "model").stderr
