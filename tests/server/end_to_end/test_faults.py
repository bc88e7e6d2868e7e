"""Signals, stalls and device failures, in the real program."""

import signal

import openai
import pytest

from support.answers import ask
from support.server import TIMEOUT_SECONDS, Server, wait_until


@pytest.fixture
def flags(dummy_flags, faulty_flags, tmp_path):
    return [*dummy_flags, *faulty_flags(tmp_path)]


def begin_stream(server, max_tokens=60000):
    stream = server.client.completions.create(
        model=server.model,
        prompt="a",
        max_tokens=max_tokens,
        stream=True,
        extra_body={"ignore_eos": True},
    )
    next(stream)
    return stream


def health(server):
    return server.get("/health")[0]


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_running_requests_finish(build_dir, flags, tmp_path, stop_signal):
    with Server(build_dir, *flags) as server:
        (tmp_path / "stall").touch()
        stream = begin_stream(server, max_tokens=20)
        server.process.send_signal(stop_signal)
        wait_until(lambda: health(server) == 503)
        with pytest.raises(openai.InternalServerError, match="shutting down"):
            ask(server, "a")
        (tmp_path / "stall").unlink()
        assert list(stream)[-1].choices[0].finish_reason == "length"
        assert server.process.wait(TIMEOUT_SECONDS) == 0


def test_a_request_that_outlasts_the_drain_gets_an_error(build_dir, flags):
    with Server(build_dir, *flags, "--shutdown-timeout", 0) as server:
        stream = begin_stream(server)
        assert server.stop() == 0
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)


def test_a_second_signal_stops_at_once(build_dir, flags, tmp_path):
    with Server(build_dir, *flags, exit_code=-signal.SIGTERM) as server:
        (tmp_path / "stall").touch()
        with begin_stream(server):
            server.process.send_signal(signal.SIGTERM)
            server.wait_for_log("a second signal stops at once")
            assert server.stop() == -signal.SIGTERM


def test_a_stall_fails_clients_and_health_until_it_ends(build_dir, flags, tmp_path):
    with Server(build_dir, *flags, "--stall-timeout", 2) as server:
        before = ask(server, "a")
        (tmp_path / "stall").touch()
        running = begin_stream(server)
        with pytest.raises(openai.InternalServerError, match="stalled"):
            ask(server, "a")
        with pytest.raises(openai.APIError, match="stalled"):
            list(running)
        assert health(server) == 503
        assert server.metric("outrider_engine_healthy") == 0

        (tmp_path / "stall").unlink()
        wait_until(lambda: health(server) == 200)
        assert server.metric("outrider_engine_healthy") == 1
        assert ask(server, "a") == before


def test_a_stalled_server_can_still_be_stopped(build_dir, flags, tmp_path):
    with Server(build_dir, *flags, "--stall-timeout", 2, exit_code=1) as server:
        (tmp_path / "stall").touch()
        with begin_stream(server):
            wait_until(lambda: health(server) == 503)
        assert server.stop() == 1


def test_a_failed_device_fails_clients_and_health_for_good(build_dir, flags, tmp_path):
    with Server(build_dir, *flags, exit_code=1) as server:
        stream = begin_stream(server)
        (tmp_path / "fail").touch()
        with pytest.raises(openai.APIError, match="the test broke the device"):
            list(stream)
        (tmp_path / "fail").unlink()
        assert health(server) == 503
        assert server.metric("outrider_engine_healthy") == 0
        with pytest.raises(openai.InternalServerError, match="the engine has failed"):
            ask(server, "a")
