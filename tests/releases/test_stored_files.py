"""What users stored with 0.1.0 opens whole. bench_test reads its `bench` results."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from support.answers import ask
from support.installed import run
from support.paths import ROOT
from support.server import Server

RELEASE = Path(__file__).with_name("0.1.0")
TRAINER = RELEASE / "trainer"


def test_no_fixture_was_edited():
    checked = run("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=RELEASE)
    files = [file for file in RELEASE.rglob("*") if file.is_file() and file.name != "SHA256SUMS"]
    assert len(checked.splitlines()) == len(files)


@pytest.mark.parametrize("name", ["every-field.txtpb", "both-spellings.json", "vllm.yaml"])
def test_a_config_means_what_it_did(build_dir, name):
    config = RELEASE / "configs" / name
    printed = run(build_dir / "bin/outrider", "serve", "--config", config, "--print-config")
    assert printed == Path(f"{config}.printed").read_text()


def test_a_head_drafts_as_well_as_it_did(build_dir, device):
    flags = ["--device", device, "--num-gpu-blocks-override", 64, "--scheduler", "fcfs"]
    speculation = ["--speculative-model", TRAINER / "head", "--num-speculative-tokens", 1]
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
