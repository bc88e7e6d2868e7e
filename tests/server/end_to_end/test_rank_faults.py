"""A job of several ranks is refused with a cause, or ends as a whole."""

import json
import os
import signal
import subprocess

import openai
import pytest

from server.end_to_end.test_faults import begin_stream, health
from support.answers import ask
from support.families import make_model
from support.ranks import MPIRUN, SHARING_A_GPU, Processes, free_port, mpirun
from support.server import TIMEOUT_SECONDS, Server, wait_until

# No timeout of the server's may be what ends a job.
PATIENT = ["--stall-timeout", 10 * TIMEOUT_SECONDS, "--shutdown-timeout", 10 * TIMEOUT_SECONDS]


@pytest.fixture
def processes(monkeypatch):
    """No process may outlive the test."""
    started = Processes(monkeypatch)
    yield started
    try:
        wait_until(lambda: not started.running())
    finally:
        for pid in started.running():
            os.kill(pid, signal.SIGKILL)


@pytest.fixture
def flags(dummy_flags, faulty_flags, tmp_path):
    return [*dummy_flags, *faulty_flags(tmp_path), "-tp", 2, *PATIENT]


@pytest.fixture
def on_cpu(device):
    if device == "cuda":
        pytest.skip("the ranks that a server starts itself need a GPU each")


def refusal(build_dir, arguments, launcher=()):
    command = [*launcher, build_dir / "bin/outrider", "serve", *arguments, "--port", 0]
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert result.returncode == 1, result.stderr
    return result.stderr


@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_that_dies_takes_the_job_with_it(build_dir, flags, processes, victim):
    """The two are started by hand, so that no launcher cleans up after them."""
    job = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    command = [*SHARING_A_GPU, build_dir / "bin/outrider", "serve", *flags, *job, "--node-rank", 1]
    second = subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True)
    with Server(build_dir, *flags, *job, launcher=SHARING_A_GPU, exit_code=None) as server:
        stream = begin_stream(server)
        ranks = [server.process, second]
        ranks[victim].kill()
        with pytest.raises(openai.APIError if victim else Exception) as failure:
            list(stream)
        assert ranks[1 - victim].wait(TIMEOUT_SECONDS) == 1
        if victim:
            assert "rank 1 is gone" in str(failure.value)
        assert f"rank {victim} is gone" in server.log + second.communicate()[1]


@pytest.mark.parametrize("victim", [0, 1])
def test_no_child_outlives_an_idle_job(build_dir, flags, processes, on_cpu, victim):
    with Server(build_dir, *flags, exit_code=1 if victim else -signal.SIGKILL) as server:
        os.kill(processes.by_rank()[victim], signal.SIGKILL)
        server.process.wait(TIMEOUT_SECONDS)
        assert ("rank 1 was ended by signal 9" in server.log) == (victim == 1)


def test_mpirun_ends_with_a_rank(build_dir, flags, processes):
    with Server(build_dir, *flags, launcher=mpirun(2), exit_code=None) as server:
        stream = begin_stream(server)
        os.kill(processes.by_rank()[1], signal.SIGKILL)
        with pytest.raises(openai.APIError, match="rank 1 is gone"):
            list(stream)
        assert server.process.wait(TIMEOUT_SECONDS) != 0


def test_a_failed_device_ends_the_job(build_dir, flags, processes, on_cpu, tmp_path):
    with Server(build_dir, *flags, exit_code=1) as server:
        stream = begin_stream(server)
        (tmp_path / "fail").touch()
        with pytest.raises(openai.APIError, match="the test broke the device"):
            list(stream)
        server.process.wait(TIMEOUT_SECONDS)


@pytest.mark.parametrize("ranks", [[0], [1], [1, 0]])
def test_a_signal_to_any_ranks_lets_requests_finish(build_dir, flags, processes, tmp_path, ranks):
    with Server(build_dir, *flags, launcher=mpirun(2)) as server:
        (tmp_path / "stall").touch()
        stream = begin_stream(server, max_tokens=20)
        for rank in ranks:
            os.kill(processes.by_rank()[rank], signal.SIGTERM)
        wait_until(lambda: health(server) == 503)
        (tmp_path / "stall").unlink()
        assert list(stream)[-1].choices[0].finish_reason == "length"
        assert server.process.wait(TIMEOUT_SECONDS) == 0


def test_a_rank_of_another_job_cannot_join(build_dir, flags, processes, on_cpu):
    job = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    second = [build_dir / "bin/outrider", "serve", *flags, *job, "--node-rank", 1]
    script = 'OUTRIDER_JOB_SECRET=other "$@"; exec "$@"'
    with (
        subprocess.Popen(["sh", "-c", script, "sh", *map(str, second)]),
        Server(build_dir, *flags, *job) as server,
    ):
        assert "Refused a rank from 127.0.0.1: the two are of different jobs" in server.log
        assert ask(server, "a", max_tokens=2).tokens


def test_a_rank_that_never_comes_is_named(build_dir, flags, processes):
    job = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    message = refusal(build_dir, [*flags, *job, "--join-timeout", 0.2])
    assert "rank 1 of 2 did not join" in message


def test_a_size_that_does_not_divide_is_refused(build_dir, flags, processes):
    assert "sizes that work: 1, 2\n" in refusal(build_dir, [*flags, "-tp", 3])


def test_too_few_gpus_are_refused(build_dir, flags, processes, device, monkeypatch):
    if device == "cpu":
        pytest.skip("it needs a GPU")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    for launcher in ([], [*MPIRUN, "-n", 2]):
        assert "sizes that work with that: 1\n" in refusal(build_dir, flags, launcher)


def test_a_rank_with_other_files_stops_the_start(build_dir, flags, processes, on_cpu, tmp_path):
    """Each rank finds the model at the same path, in a folder of its own."""
    config = json.loads((tmp_path / "config.json").read_text())
    for rank in (0, 1):
        (tmp_path / str(rank)).mkdir()
        (tmp_path / f"{rank}/config.json").write_text(json.dumps(config | {"rope_theta": 9 + rank}))
    apart = ["sh", "-c", 'cd "$0/$OMPI_COMM_WORLD_RANK" && exec "$@"', tmp_path]
    message = refusal(build_dir, [".", *flags[1:]], [*mpirun(2), *apart])
    assert "rank 1 failed: .: its config.json is not the one that rank 0 has" in message

    model = make_model("llama")
    for rank in (0, 1):
        model.model.layers[1].mlp.up_proj.weight.data += 0.001
        model.save_pretrained(tmp_path / str(rank))
    message = refusal(build_dir, [".", "--device", "cpu"], [*mpirun(2), *apart])
    assert ".: rank 1 has other weights than rank 0" in message
