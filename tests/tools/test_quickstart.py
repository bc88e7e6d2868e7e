"""tools/quickstart: for real in a clone, and with stand-ins for what it passes to the server."""

import os
import shlex
import shutil
import subprocess

import pytest

from support.paths import ROOT
from support.server import Server

TOOLS = ROOT / "tools"


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def quickstart(tmp_path, build_dir):
    """Runs a copy. Its server prints its arguments, and the real program does --print-config."""
    root = tmp_path / "a checkout"
    (root / "tools").mkdir(parents=True)
    for name in ["quickstart", "setup.sh"]:
        shutil.copy(TOOLS / name, root / "tools")
    real = shlex.quote(str((build_dir / "bin" / "outrider").resolve()))
    write_program(
        root / "build/bin/outrider",
        f'[ "$2" = --print-config ] && exec {real} "$@"; printf "%s\\n" "$@"',
    )
    stand_ins = tmp_path / "bin"
    write_program(stand_ins / "dpkg-query", "echo installed")
    for name in ["apt-get", "sudo"]:
        write_program(stand_ins / name, "exit 1")

    def run(*arguments, builds=True):
        write_program(stand_ins / "cmake", "true" if builds else "false")
        return subprocess.run(
            [root / "tools/quickstart", *arguments],
            env=os.environ | {"PATH": f"{stand_ins}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture
def served(quickstart):
    """Maps quickstart's arguments to those of `outrider serve`."""

    def run(*arguments):
        result = quickstart(*arguments)
        assert result.returncode == 0, result.stderr
        command, *rest = result.stdout.splitlines()
        assert command == "serve"
        return rest

    return run


def test_the_default_is_one_model(served):
    (model,) = served()
    assert model.startswith("HuggingFaceTB/SmolLM2")


@pytest.mark.parametrize(
    "line",
    [
        "'my model'",
        "runs/lr=1",
        "other --port 9000",
        "--port 9000 other",
        "--port=9000 other",
        "--enforce-eager other",
        "-tp 2 other",
        "--model other",
        "--model=other",
        "--config server.textproto",
    ],
)
def test_a_model_replaces_the_default(served, line):
    assert served(*shlex.split(line)) == shlex.split(line)


@pytest.mark.parametrize(
    "line",
    [
        "--port 9000",
        "--port",
        "--enforce-eager",
        "--max_model_len 512 --device=cpu",
        "--served-model-name one two --port 0",
        "--speculative-max-model-len 300",
        "-tp 2 -q int8",
        "--pipeline-parallel-size 1",
        "--speculative-model draft",
        "--no-speculation",
    ],
)
def test_other_flags_keep_the_default(served, line):
    assert served(*line.split()) == served() + line.split()


def test_a_failed_build_serves_nothing(quickstart):
    result = quickstart(builds=False)
    assert result.returncode != 0
    assert result.stdout == ""


def test_a_clone_builds_and_serves(build_dir, smollm2, tmp_path, monkeypatch):
    if not (build_dir / "build.ninja").exists():
        pytest.skip("only the programs of a build are here")
    # The flags of the tests' own build, so that ccache has every object.
    monkeypatch.setenv("OUTRIDER_WERROR", "ON")
    clone = tmp_path / "outrider"
    subprocess.run(["git", "clone", "--quiet", TOOLS.parent.as_uri(), clone], check=True)
    flags = [smollm2("135M"), "--spec-method", "ngram", "--device", "cpu", "--max-model-len", "256"]
    # On its own, since building may take longer than a server may to start.
    subprocess.run([clone / "tools/quickstart", *flags, "--print-config"], check=True)
    # It takes the place of the program and its command.
    launcher = ["bash", "-c", 'exec "$0" "${@:3}"', clone / "tools/quickstart"]
    with Server(clone / "build", *flags, launcher=launcher) as server:
        question = [{"role": "user", "content": "What is the capital of France?"}]
        answer = server.client.chat.completions.create(
            model=server.model, messages=question, temperature=0, max_tokens=16
        )
        assert "Paris" in answer.choices[0].message.content
