"""The log: its level, and readers that pause, leave or fail."""

import fcntl
import http.client
import json
import os
import re
import resource
import signal
import subprocess
from contextlib import ExitStack, closing, suppress

import pytest

from support.ranks import Processes, free_port
from support.server import TIMEOUT_SECONDS, Server, wait_until

# The log escapes each of these as three bytes, so that few requests fill a pipe.
PADDING = "\n" * 1000
# More lines than a pipe holds, and more than may wait.
PAST_THE_PIPE = 40
PAST_THE_QUEUE = 1500


class Served:
    """A server that is known by its port, since its log may say nothing. By default the log is a
    pipe, which nobody reads until `read_log` is called."""

    def __init__(self, command, stderr=subprocess.PIPE, **options):
        self.port = free_port()
        command = [str(part) for part in (*command, "--port", self.port)]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=stderr, **options)

    def send(self, path, **body):
        """Returns the response once its header has come."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        with closing(connection):
            headers = {"Content-Type": "application/json", "Connection": "close"}
            connection.request("POST" if body else "GET", path, json.dumps(body or None), headers)
            return connection.getresponse()

    def health(self):
        assert self.process.poll() is None
        with suppress(ConnectionRefusedError), self.send("/health") as response:
            return response.status

    def complete(self, count=1):
        for number in range(count):
            body = {"prompt": "a", "max_tokens": 1, "request_id": f"{number}{PADDING}"}
            with self.send("/v1/completions", **body) as response:
                assert response.status == 200, response.read()
                response.read()

    def begin_stream(self):
        body = {"prompt": "a", "max_tokens": 20, "ignore_eos": True, "stream": True}
        stream = self.send("/v1/completions", **body)
        assert stream.readline().startswith(b"data: ")
        return stream

    def stop(self):
        self.process.terminate()
        return self.process.wait(TIMEOUT_SECONDS)

    def read_log(self):
        return self.process.communicate(timeout=TIMEOUT_SECONDS)[1].decode()


@pytest.fixture
def program(build_dir):
    return build_dir / "bin" / "outrider"


@pytest.fixture
def serve(program, tiny):
    with ExitStack() as stack:

        def start(*flags, **options):
            served = Served([program, "serve", *tiny, "--cpu-threads", 1, *flags], **options)
            stack.enter_context(served.process)
            stack.callback(served.process.kill)
            wait_until(lambda: served.health() == 200)
            return served

        yield start


def request_numbers(log):
    return [int(number) for number in re.findall(r"cmpl-(\d+)(?:%0A)+ finished", log)]


def test_ctrl_c_drains_requests_though_it_ends_the_reader(serve, faulty_flags, tmp_path):
    served = serve(*faulty_flags(tmp_path))
    (tmp_path / "stall").touch()
    with served.begin_stream() as stream:
        served.process.stderr.close()
        served.process.send_signal(signal.SIGINT)
        wait_until(lambda: served.health() == 503)
        (tmp_path / "stall").unlink()
        assert b'"finish_reason":"length"' in stream.read()
    assert served.process.wait(TIMEOUT_SECONDS) == 0


def test_a_paused_reader_stalls_nothing_and_learns_what_it_missed(serve):
    served = serve()
    served.complete(PAST_THE_QUEUE)
    assert served.health() == 200
    served.process.terminate()
    log = served.read_log()
    assert served.process.returncode == 0
    kept = request_numbers(log)
    assert kept == list(range(len(kept))) and len(kept) < PAST_THE_QUEUE
    # "Stopped" is either there or counted.
    dropped = sum(map(int, re.findall(r"warning Lines dropped here, .*: (\d+)\n", log)))
    assert len(kept) + dropped + log.count("info Stopped") == PAST_THE_QUEUE + 1


def test_a_pipe_that_is_full_from_the_start_delays_neither_start_nor_exit(serve):
    reader, writer = os.pipe()
    with open(reader), open(writer):
        os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
        served = serve("--trust-remote-code", stderr=writer)
        served.complete()
        assert served.stop() == 0


def test_a_closed_stream_gives_its_number_to_nothing_else(serve):
    served = serve(stderr=None, preexec_fn=lambda: os.closerange(0, 3))
    served.complete()
    assert os.readlink(f"/proc/{served.process.pid}/fd/2") == "/dev/null"
    assert served.stop() == 0


def test_a_file_that_cannot_grow_costs_only_lines(serve, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10000, 10000))

    with open(tmp_path / "log", "w") as log:
        served = serve(stderr=log, preexec_fn=limit_files)
    served.complete(10)
    assert served.stop() == 0
    assert (tmp_path / "log").stat().st_size == 10000


@pytest.mark.parametrize(("ending", "code"), [(signal.SIGTERM, 0), (signal.SIGABRT, -6)])
def test_lines_that_wait_are_written_before_an_exit_or_a_crash(serve, ending, code):
    served = serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)))
    served.complete(PAST_THE_PIPE)
    served.process.send_signal(ending)
    assert request_numbers(served.read_log()) == list(range(PAST_THE_PIPE))
    assert served.process.returncode == code


def test_a_stalled_engine_leaves_a_whole_log(serve, faulty_flags, tmp_path):
    served = serve(*faulty_flags(tmp_path), "--stall-timeout", 1, "--shutdown-timeout", 0)
    served.complete(PAST_THE_PIPE)
    (tmp_path / "stall").touch()
    with served.begin_stream() as stream:
        assert b"stalled" in stream.read()
    served.process.terminate()
    log = served.read_log()
    assert request_numbers(log) == list(range(PAST_THE_PIPE))
    assert log.endswith("Stopped, with the engine still stalled\n")
    assert served.process.returncode == 1


def test_a_failed_rank_leaves_a_whole_log(serve, device, monkeypatch):
    if device != "cpu":
        pytest.skip("two ranks need two GPUs")
    processes = Processes(monkeypatch)
    served = serve("-tp", 2)
    served.complete(PAST_THE_PIPE)
    os.kill(processes.by_rank()[1], signal.SIGKILL)
    log = served.read_log()
    assert request_numbers(log) == list(range(PAST_THE_PIPE))
    assert "Stopping every rank: rank 1 was ended by signal 9" in log
    assert served.process.returncode == 1


def test_the_error_that_stops_a_start_comes_last_at_any_level(program, tmp_path):
    for level, lines in ("info", 2), ("critical", 1):
        served = Served([program, "serve", tmp_path, "--trust-remote-code", "--log-level", level])
        log = served.read_log().splitlines()
        assert (served.process.returncode, len(log)) == (1, lines)
        assert re.match(r"outrider: .*config.json", log[-1])


@pytest.mark.parametrize("command", [["generate", "a", "--raw"], ["serve", "--print-config"]])
def test_a_command_ends_quietly_when_its_output_is_closed(program, tiny, command):
    reader, writer = os.pipe()
    os.close(reader)
    words = [program, command[0], tiny[0], *command[1:], *tiny[1:], "--log-level", "error"]
    with open(writer):
        result = subprocess.run(
            list(map(str, words)), stdout=writer, stderr=subprocess.PIPE, timeout=TIMEOUT_SECONDS
        )
    assert (result.returncode, result.stderr) == (-signal.SIGPIPE, b"")


def test_every_rank_heeds_the_level(serve, device, monkeypatch):
    # A rank that was not told the level would log that this variable has no effect.
    monkeypatch.setenv("VLLM_LOGGING_LEVEL", "loud")
    served = serve("--log-level", "ERROR", "-tp", 2 if device == "cpu" else 1)
    served.complete()
    served.process.terminate()
    assert served.read_log() == ""


def test_the_lowest_level_has_none_of_a_users_text(build_dir, tiny):
    flags = ["--log-level", "debug", "--hf-overrides.eos_token_id", 0]
    with Server(build_dir, *tiny, *flags) as server:
        schema = {"properties": {"private": {"const": "private"}}, "required": ["private"]}
        for more in {"stop": "private"}, {"guided_regex": "private+"}, {"guided_json": schema}:
            server.post("/v1/completions", prompt="private", max_tokens=30, **more)
        server.stop()
        assert server.log.count(" finished: ") == 3
        assert "private" not in server.log.replace(str(tiny[0]), "")
