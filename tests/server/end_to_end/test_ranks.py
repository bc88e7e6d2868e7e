"""A model spread over several processes gives the same answers, under every launcher."""

import json
import os
import signal
import subprocess
import sys

import pytest

from support.answers import ask, each
from support.ranks import SHARING_A_GPU, Processes, free_port, mpirun
from support.server import TIMEOUT_SECONDS, Server, wait_until

MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 300,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
HEAD = MODEL | {"draft_vocab_size": 200, "eagle_aux_hidden_state_layer_ids": [0, 1, 2]}
PROPOSERS = {
    "ngram": "--spec-model ngram --ngram-prompt-lookup-max 2",
    "draft on all ranks": "--spec-model {model}",
    "draft on one rank": "--spec-model {model} -spec-draft-tp 1",
    "eagle chain": "--spec-method eagle3 --spec-model {head}",
    "eagle tree": "--spec-method eagle3 --spec-model {head} --speculative-tree-nodes 32",
}
# The first has the whole vocabulary, so that an n-gram matches whatever a dummy model says.
REQUESTS = [
    (list(range(300)), {}),
    ([5, 6, 7], {"temperature": 1, "seed": 1}),
    (list(range(299, 0, -1)), {"temperature": 2, "seed": 2, "top_p": 0.9}),
]


@pytest.fixture
def flags(tmp_path, device):
    """Maps more flags, in which {model} and {head} are dummy models, to all that a server needs."""
    folders = {"model": tmp_path / "model", "head": tmp_path / "head"}
    for folder, config in zip(folders.values(), (MODEL, HEAD), strict=True):
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config))
    common = f"""{{model}} --load-format dummy --device {device} --max-num-seqs 4
        --max-num-batched-tokens 128 --num-gpu-blocks-override 64 --scheduler fcfs """
    return lambda more="": [word.format(**folders) for word in (common + more).split()]


def answers(server):
    def answer(index):
        prompt, fields = REQUESTS[index]
        return ask(server, prompt, max_tokens=16, ignore_eos=True, logprobs=2, **fields)

    return list(each(answer, range(len(REQUESTS))).values())


def under_mpirun(build_dir, ranks, arguments):
    # mpirun has an exit code of its own after a signal.
    with Server(build_dir, *arguments, launcher=mpirun(ranks), exit_code=None) as server:
        assert f"on {ranks} ranks" in server.log
        return answers(server)


@pytest.mark.parametrize("quantization", ["none", "int8", "int4"])
@pytest.mark.parametrize("ranks", [2, 4])
def test_every_proposer_keeps_the_answer(build_dir, flags, device, ranks, quantization):
    if device == "cuda" and ranks > 2:
        pytest.skip("ranks that share a GPU are slow; ranks_test has four")
    quantized = f"-q {quantization}"
    expected = under_mpirun(build_dir, ranks, flags(quantized))
    for name, proposer in PROPOSERS.items():
        actual = under_mpirun(build_dir, ranks, flags(f"{quantized} {proposer} --spec-tokens 3"))
        assert actual == expected, name
        assert sum(answer.speculation["drafted_tokens"] for answer in actual) > 0, name
        if "draft" in name:
            assert sum(answer.speculation["accepted_tokens"] for answer in actual) > 0, name


def test_every_way_to_start_gives_the_same_answers(build_dir, flags, device, monkeypatch):
    if device == "cuda":
        pytest.skip("the ranks that a server starts itself need a GPU each")
    processes = Processes(monkeypatch)
    expected = under_mpirun(build_dir, 4, flags())
    wait_until(lambda: not processes.running())

    def check(server):
        assert len(processes.running()) == 4
        assert answers(server) == expected

    adaptive = "-tp 4 --spec-model {model} --scheduler adaptive"
    with Server(build_dir, *flags(adaptive)) as server:
        check(server)
    assert not processes.running()

    monkeypatch.setenv("OUTRIDER_JOB_SECRET", "the same on both machines")
    machines = f"-tp 4 --nnodes 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    command = [build_dir / "bin/outrider", "serve", *flags(machines + " --node-rank 1 --headless")]
    with subprocess.Popen(command) as second:
        try:
            with Server(build_dir, *flags(machines)) as server:
                check(server)
            assert second.wait(TIMEOUT_SECONDS) == 0
        finally:
            second.kill()
    assert not processes.running()


def test_torchrun_starts_ranks(build_dir, flags, monkeypatch):
    expected = under_mpirun(build_dir, 2, flags())
    processes = Processes(monkeypatch)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", free_port(), "--no-python"]
    with Server(build_dir, *flags(), launcher=torchrun + SHARING_A_GPU) as server:
        assert answers(server) == expected
        # Not torchrun, which can outlive both a signal and its ranks.
        os.kill(processes.by_rank()[0], signal.SIGTERM)
        assert server.process.wait(TIMEOUT_SECONDS) == 0


def test_real_weights_on_three_ranks(build_dir, model_flags, plain):
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    arguments = [*model_flags, "--spec-model", model_flags[0], "--scheduler", "fcfs"]
    arguments += ["--spec-tokens", 2, "--max-num-batched-tokens", 64]
    with Server(build_dir, *arguments, launcher=mpirun(3), exit_code=None) as server:
        answer = ask(server, chat, max_tokens=7)
        assert answer == ask(server, chat, max_tokens=7, speculation={"max_draft_tokens": 0})
    assert "Paris" in answer.text
    assert answer == ask(plain, chat, max_tokens=7)
    assert answer.speculation["accepted_tokens"] > 0
