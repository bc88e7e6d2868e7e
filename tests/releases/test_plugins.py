"""Releases' plugin sources build outside the tree, against the installed SDK, and take effect."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.answers import ask
from support.installed import build_plugin, run
from support.server import Server, wait_until

RELEASE = Path(__file__).with_name("0.1.0")
TARGET = RELEASE / "trainer/target"
PROMPT = "abcdefgh" * 5


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    if not (build_dir / "cmake_install.cmake").exists():
        pytest.skip("only the programs of a build are here")
    folder = tmp_path_factory.mktemp("release") / "prefix"
    run("cmake", "--install", build_dir, "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def libraries(prefix):
    source = shutil.copytree(RELEASE / "plugins", prefix.parent / "plugins")
    build_plugin(source, prefix)
    return [f"--plugin={library}" for library in source.glob("build/lib*.so")]


@pytest.fixture(scope="module")
def serve(prefix, libraries, device, tmp_path_factory):
    """Serves with the proposer `recall`, and a field of the config set to a plugin of `kinds`."""
    flags = [TARGET, "--device", device, "--num-gpu-blocks-override", 64, *libraries]

    @contextmanager
    def serve_with(field="scheduler { %s }", options="outrider.fcfs.FcfsConfig", values=""):
        config = tmp_path_factory.mktemp("config") / "config.txtpb"
        config.write_text(field % f"[type.googleapis.com/{options}] {{ {values} }}")
        with Server(prefix, *flags, "--config", config, "--spec-method", "recall") as server:
            yield server

    return serve_with


def answer_of(server):
    return ask(server, PROMPT, max_tokens=40, ignore_eos=True, speculation={"fixed": True})


@pytest.fixture(scope="module")
def expected(serve):
    with serve() as server:
        return answer_of(server)


def test_the_host_proposer(expected):
    assert expected.speculation["accepted_tokens"] > 0


@pytest.mark.parametrize("method", ["successor", "medusa", "block", "learner"])
def test_the_other_proposers(prefix, libraries, tiny, method):
    options = {"method": method}
    if method in ("medusa", "block"):
        options |= {"model": str(tiny[0])} | ({"heads": 2} if method == "medusa" else {})
    run(prefix / "bin/outrider", "check", *tiny, *libraries, "-sc", json.dumps(options))


def test_the_proposers_that_the_second_release_made_possible(prefix, tiny):
    source = shutil.copytree(RELEASE.with_name("0.2.0") / "plugins", prefix.parent / "second")
    build_plugin(source, prefix)
    plugins = [f"--plugin={library}" for library in source.glob("build/lib*.so")]
    head = {"method": "state_head", "model": str(tiny[0])}
    for options in (head, {"method": "neighbour"}, {"method": "runner_up"}):
        run(prefix / "bin/outrider", "check", *tiny, *plugins, "-sc", json.dumps(options))


def test_the_verifier(serve, expected):
    with serve("verifier { %s }", "kinds.DoubterConfig") as server:
        answer = answer_of(server)
    assert answer == expected
    assert answer.speculation["drafted_tokens"] > answer.speculation["accepted_tokens"] == 0


def test_the_scheduler(serve, expected):
    with serve("scheduler { %s }", "kinds.SingleFileConfig", "depth: 1") as server:
        answer = answer_of(server)
    assert answer == expected
    assert answer.speculation["drafted_tokens"] == answer.speculation["steps"] > 0
    assert expected.speculation["drafted_tokens"] > expected.speculation["steps"]


def test_the_allocator(serve, expected):
    with serve("kv_allocator { %s }", "kinds.StackConfig", "withheld_pages: 16") as server:
        assert answer_of(server) == answer_of(server) == expected
        wait_until(lambda: server.metric("vllm:kv_cache_usage_perc") == 16 / 64)


@pytest.mark.parametrize("dropped_bits", [0, 10])
def test_the_quantizer(serve, expected, dropped_bits):
    options = "kinds.TruncatorConfig", f"dropped_bits: {dropped_bits}"
    with serve("model { quantizer { %s } }", *options) as server:
        assert (answer_of(server) == expected) == (dropped_bits == 0)
