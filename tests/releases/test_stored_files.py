"""What users stored with a release opens whole. bench_test reads the `bench` results."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from support.answers import ask
from support.installed import run
from support.paths import ROOT
from support.server import Server

RELEASES = Path(__file__).parent
TRAINER = RELEASES / "0.1.0/trainer"


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_no_fixture_was_edited(release):
    folder = RELEASES / release
    checked = run("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=folder)
    files = [file for file in folder.rglob("*") if file.is_file() and file.name != "SHA256SUMS"]
    assert len(checked.splitlines()) == len(files)


@pytest.mark.parametrize(
    "config",
    sorted(printed.with_suffix("") for printed in RELEASES.glob("*/configs/*.printed")),
    ids=lambda config: config.name,
)
def test_a_config_means_what_it_did(build_dir, config):
    printed = run(build_dir / "bin/outrider", "serve", "--config", config, "--print-config")
    assert printed == Path(f"{config}.printed").read_text()


@pytest.mark.parametrize("drafter", ["0.1.0/trainer/head", "0.2.0/trainer/drafter"])
def test_a_drafter_drafts_as_well_as_it_did(build_dir, device, drafter):
    flags = ["--device", device, "--num-gpu-blocks-override", 64, "--scheduler", "fcfs"]
    speculation = ["--speculative-model", RELEASES / drafter, "--num-speculative-tokens", 1]
    lines = (TRAINER / "head/answers.jsonl").read_text().splitlines()
    with Server(build_dir, TRAINER / "target", *flags, *speculation) as server:
        counts = [
            ask(server, json.loads(line)["prompt_ids"], max_tokens=20).speculation for line in lines
        ]
    accepted, drafted = (
        sum(c[f"{kind}_tokens"] for c in counts) for kind in ("accepted", "drafted")
    )
    assert accepted / drafted > 0.6


def test_the_trainer_uses_every_stored_answer(tmp_path):
    folder = shutil.copytree(TRAINER, tmp_path / "trainer")
    flags = "--prompts prompts.jsonl --output head --max-tokens 20 --phase train --steps 1"
    command = [sys.executable, ROOT / "tools/eagle/train.py", *flags.split(), "--overwrite"]
    said = run("sh", "-c", '"$@" 2>&1', "sh", *command, cwd=folder)
    assert "already answers 60 of 60 prompts" in said
    assert "from 58 answers with 1,093 tokens to predict" in said
    answers = "head/answers.jsonl"
    assert (folder / answers).read_bytes() == (TRAINER / answers).read_bytes()
