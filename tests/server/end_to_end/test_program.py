"""The program itself: `generate` and start-up failures."""

import re
import socket
import subprocess

import pytest

from support.answers import ask
from support.server import TIMEOUT_SECONDS, Server


@pytest.fixture
def outrider(build_dir):
    def run(*args, stdin=""):
        command = [str(part) for part in (build_dir / "bin" / "outrider", *args)]
        return subprocess.run(
            command, input=stdin, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )

    return run


def assert_refused(result, message):
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert message in line


def test_help_and_version(outrider):
    assert "outrider chat" in outrider("--help").stdout
    assert "--speculative-model" in outrider("serve", "--help").stdout
    assert re.fullmatch(r"outrider \d+\.\d+\.\d+\n", outrider("--version").stdout)


def test_no_library_is_loaded_from_the_current_folder(outrider, tmp_path, monkeypatch):
    (tmp_path / "libstdc++.so.6").write_text("not a library")
    monkeypatch.chdir(tmp_path)
    result = outrider("plugins")
    assert (result.returncode, result.stderr) == (0, "")


def test_generate_gives_the_answer_of_the_chat_route(outrider, model_flags, plain):
    sampling = ["--max-tokens", 8, "--temperature", 1.5, "--top-p", 0.95, "--seed", 3]
    result = outrider("generate", *model_flags, *sampling, stdin="Name a colour.")
    chat = [{"role": "user", "content": "Name a colour."}]
    expected = ask(plain, chat, max_tokens=8, temperature=1.5, top_p=0.95, seed=3)
    assert (result.returncode, result.stdout) == (0, expected.text + "\n")


def test_a_prompt_file_from_windows_reads_as_the_clean_one(outrider, model_flags):
    flags = ["generate", *model_flags, "--raw", "--max-tokens", 4, "--temperature", 0]
    clean = outrider(*flags, stdin="one\ntwo\nthree")
    assert clean.stdout.strip()
    assert outrider(*flags, stdin="\ufeff\r\none\r\ntwo\r\nthree\r\n\r\n").stdout == clean.stdout


def test_generate_closes_with_speed_and_acceptance(outrider, model_flags):
    flags = ["--raw", "--temperature", 0, "--stop", "five", "--speculative-model", "[ngram]"]
    flags += ["--scheduler", "fcfs"]
    prompt = "one two three four five\n" * 2 + "one"
    result = outrider("generate", *model_flags, prompt, *flags)
    assert (result.returncode, result.stdout) == (0, " two three four \n")
    summary = result.stderr.splitlines()[-1]
    assert re.search(r"4 tokens generated at [\d.]+ tokens/s; 3 of \d drafted tokens", summary)


def test_an_unknown_flag_stops_the_start(outrider):
    assert_refused(outrider("serve", "model", "--enable-lora"), "--enable-lora")


def test_an_unknown_config_field_stops_the_start(outrider, tmp_path):
    config = tmp_path / "config.txtpb"
    config.write_text("engine { max_num_sequences: 4 }")
    result = outrider("serve", tmp_path, "--config", config)
    assert_refused(result, "max_num_sequences")
    assert str(config) in result.stderr


def test_a_port_in_use_is_reported_before_the_model_is_read(outrider, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_refused(outrider("serve", tmp_path, "--port", port), f"port {port}")
    assert_refused(outrider("serve", tmp_path, "--port", 0), "config.json")


def test_names_and_template_can_be_replaced(build_dir, dummy_flags, tmp_path):
    template = tmp_path / "last.jinja"
    template.write_text("{{ mark }}{{ messages[-1].content }}")
    flags = ["--chat-template", template, "--served-model-name", "first", "second"]
    with Server(build_dir, *dummy_flags, *flags) as server:
        assert [model.id for model in server.client.models.list()] == ["first", "second"]
        chat = [{"role": "user", "content": "hi"}]
        answer = ask(server, chat, model="second", max_tokens=1, chat_template_kwargs={"mark": ">"})
        assert bytes(answer.prompt_tokens) == b">hi"
