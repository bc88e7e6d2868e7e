"""`outrider chat`: what it sends to a mock and shows of its answers, and with a real model."""

import json
import os
import pty
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.server import TIMEOUT_SECONDS, Server


def message(role, content):
    return {"role": role, "content": content}


class Handler(BaseHTTPRequestHandler):
    """Answers with the server's `deltas`, or else the question in capitals.

    It refuses "refuse", cuts off "cut", and after the start of "stall" waits for the client to go.
    """

    def log_message(self, *_):
        pass

    def begin(self, status, body=""):
        self.server.keys.append(self.headers["Authorization"])
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def event(self, **fields):
        self.wfile.write(f"data: {json.dumps(fields)}\n\n".encode())

    def do_GET(self):
        self.begin(200, json.dumps({"data": [{"id": "first\x1b[2J"}, {"id": "second"}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append(body)
        question = body["messages"][-1]["content"]
        if question == "refuse":
            cause = f"no\x1b[2J to {self.headers['Authorization']}"
            self.begin(400, json.dumps({"error": {"message": cause}}))
            return
        self.begin(200)
        for delta in self.server.deltas or [{"content": letter} for letter in question.upper()]:
            self.event(choices=[{"delta": delta}])
        if question == "stall":
            self.rfile.read()
        elif question != "cut":
            self.event(choices=[{"delta": {}, "finish_reason": "stop"}])
            self.event(choices=[], usage={"prompt_tokens": 7, "completion_tokens": 3})


@pytest.fixture
def mock():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.seen, server.keys, server.deltas = [], [], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def start(build_dir, monkeypatch):
    for name in ("OUTRIDER_API_KEY", "VLLM_API_KEY"):
        monkeypatch.delenv(name, raising=False)

    def run(server, *flags, stdin=subprocess.PIPE):
        command = map(str, [build_dir / "bin/outrider", "chat", "--url", server.url, *flags])
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(list(command), stdin=stdin, **pipes)

    return run


@pytest.fixture
def chat(start):
    """Returns standard output and standard error, with their carriage returns."""

    def run(server, *flags, typed="", exit_code=0):
        process = start(server, *flags)
        output, log = process.communicate(os.fsencode(typed), timeout=TIMEOUT_SECONDS)
        assert process.returncode == exit_code, log
        return output.decode(), log.decode()

    return run


def test_each_line_is_sent_with_the_history(chat, mock):
    flags = ["--system-prompt", "Be brief.", "--model-name", "second", "--temperature", 0]
    assert chat(mock, *flags, typed="\ufeffone\r\n \ntwo") == ("ONE\nTWO\n", "")
    last = mock.seen[-1]
    assert (len(mock.seen), last["model"], last["temperature"]) == (2, "second", 0)
    assert last["messages"] == [
        message("system", "Be brief."),
        message("user", "one"),
        message("assistant", "ONE"),
        message("user", "two"),
    ]


def test_a_quick_message_goes_to_the_first_model(chat, mock):
    output, log = chat(mock, "-q", "one", "--stats", typed="unread\n")
    assert output == "ONE\n" and "7 prompt tokens" in log and "3 tokens generated" in log
    assert [body["model"] for body in mock.seen] == ["first\x1b[2J"]


def test_the_key_comes_from_the_flag_or_the_environment(chat, mock, monkeypatch):
    def key(*flags):
        chat(mock, "-q", "one", *flags)
        return mock.keys[-1]

    assert key() is None
    monkeypatch.setenv("VLLM_API_KEY", "v\n")
    assert key() == "Bearer v"
    monkeypatch.setenv("OUTRIDER_API_KEY", "o")
    assert (key(), key("--api-key", "f")) == ("Bearer o", "Bearer f")


def test_an_answer_cannot_command_the_terminal(chat, mock):
    pieces = ["a\x1b", "]0;title\x07\r\n", "\tb\x08\x9b2J\x7f 模型"]
    mock.deltas = [{"reasoning": "hm\x1b[1A", "reasoning_content": "hm\x1b[1A"}]
    mock.deltas += [{"content": piece} for piece in pieces]
    output, log = chat(mock, typed="one\ntwo\n")
    assert output == 2 * "a␛]0;title␇\n\tb␈\ufffd2J\ufffd 模型\n"
    assert log == 2 * "Thinking: hm␛[1A\n\n"
    # The model gets its own words back, less its thinking.
    assert mock.seen[-1]["messages"][1] == message("assistant", "".join(pieces))


@pytest.mark.parametrize(
    ("question", "cause"),
    [("refuse", "HTTP 400: no [2J to Bearer <hidden>"), ("cut", "ended before the answer did")],
)
def test_a_failure_stops_a_script(chat, mock, question, cause):
    _, log = chat(mock, "--api-key", "s3cret", typed=f"{question}\ntwo\n", exit_code=1)
    assert cause in log and len(mock.seen) == 1


def test_other_encodings_are_named(chat, mock):
    _, log = chat(mock, typed=os.fsdecode("café\n".encode("latin-1")), exit_code=1)
    assert "the user message is not UTF-8 text" in log and not mock.seen


def test_mistakes_are_named_together(chat, mock):
    _, log = chat(mock, "--quik", "one", "--max-tokens", 0, exit_code=1)
    assert "did you mean '--quick'?" in log and "--max-tokens must be" in log and not mock.keys


def test_at_a_terminal_neither_ctrl_c_nor_a_failure_loses_the_history(start, mock):
    keyboard, terminal = pty.openpty()
    with start(mock, stdin=terminal) as process:
        os.write(keyboard, b"refuse\nstall\n")
        assert process.stdout.read(5) == b"STALL"
        process.send_signal(signal.SIGINT)
        os.write(keyboard, b"two\n\x04")
        output, log = process.communicate(timeout=TIMEOUT_SECONDS)
    os.close(keyboard)
    os.close(terminal)
    assert (process.returncode, output) == (0, b"\nTWO\n")
    assert b"Chatting with first" in log and b"HTTP 400" in log and b"\x1b" not in log
    assert [said["content"] for said in mock.seen[-1]["messages"]] == ["stall", "STALL", "two"]


def test_a_long_line_is_sent_whole_or_not_at_all(chat, start, mock):
    long_line = "a" * 5000
    keyboard, terminal = pty.openpty()
    with start(mock, stdin=terminal) as process:
        os.write(keyboard, f"{long_line}\ntwo\n\x04".encode())
        output, log = process.communicate(timeout=TIMEOUT_SECONDS)
    os.close(keyboard)
    os.close(terminal)
    assert output == b"TWO\n" and b"a terminal cuts lines" in log
    assert chat(mock, typed=long_line)[0] == long_line.upper() + "\n"


def test_a_real_server_answers_as_it_does_the_openai_client(chat, build_dir, smollm2):
    flags = [smollm2("135M"), "--device", "cpu", "--max-model-len", 128, "--no-speculation"]
    questions = ["My name is Ada.", "What is my name?"]
    with Server(build_dir, *flags, "--api-key", "key", api_key="key") as server:
        assert "give --api-key" in chat(server, "-q", "Hi", exit_code=1)[1]
        flags = ["--api-key", "key", "--max-tokens", 6, "--seed", 3, "--temperature", 1]
        output, log = chat(server, *flags, typed="\n".join(questions))
        history = []
        for question in questions:
            history.append(message("user", question))
            answer = server.client.chat.completions.create(
                model=server.model, messages=history, max_tokens=6, seed=3, temperature=1
            )
            history.append(message("assistant", answer.choices[0].message.content))
    assert output == "".join(said["content"] + "\n" for said in history[1::2])
    assert "Cut off by --max-tokens" in log
