"""`outrider bench`: what it sends to a mock, and what it makes of real servers."""

import json
import signal
import subprocess
import threading
import time
from html.parser import HTMLParser

import pytest

from server.commands.bench.mock_server import mock_server
from support.ranks import free_port
from support.server import TIMEOUT_SECONDS, Server, wait_until

# The mock sends an answer in one piece, which leaves no time between its tokens.
RATE = ["--slo", "throughput"]
SMALL = [*RATE, "--num-requests", 4, "--repeats", 2, "--concurrency", 2, "--temperature", 0]
ONE_RUN = [*RATE, "--num-requests", 4, "--repeats", 1, "--temperature", 0]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


class Bench:
    """Runs the command, and keeps what the last run wrote."""

    def __init__(self, build_dir, folder):
        self._program = build_dir / "bin/outrider"
        self.folder = folder

    def start(self, url, *flags):
        command = [self._program, "bench", "--base-url", url, "--output-dir", self.folder, *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(list(map(str, command)), text=True, **pipes)

    def finish(self, process, exit_code):
        self.output, self.log = process.communicate(timeout=TIMEOUT_SECONDS)
        assert process.returncode == exit_code, self.output + self.log
        if not self.output:
            return None
        latest = max(self.folder.glob("*.json"), key=lambda file: file.stem)
        self.page = Page(latest.with_suffix(".html").read_text())
        return json.loads(latest.read_text())

    def __call__(self, url, *flags, exit_code=0):
        return self.finish(self.start(url, *flags), exit_code)


@pytest.fixture
def bench(build_dir, tmp_path):
    return Bench(build_dir, tmp_path / "results")


@pytest.fixture
def mock():
    with mock_server() as server:
        yield server


@pytest.fixture
def prompts(tmp_path):
    def write(*records):
        file = tmp_path / "prompts.jsonl"
        file.write_text("".join(json.dumps(record) + "\n" for record in records))
        return ["--prompts", file]

    return write


def is_off(request):
    return request["speculation"].get("max_draft_tokens") == 0


def test_sides_take_turns_with_the_same_requests_and_no_shared_cache(bench, mock, prompts):
    flags = ["--temperature", "0,1", "--concurrency", 1, "--num-requests", 4, "--repeats", 2]
    result = bench(mock.url + "/v1/", *flags, *RATE, *prompts("a", "b", "c"))
    assert [cell["temperatures"] for cell in result["cells"]] == [[0], [1], [0, 1]]
    measured, timed = mock.seen[:6], mock.seen[6:]
    assert [one["temperature"] for one in measured] == [0, 0, 0, 1, 1, 1]
    assert all(one["speculation"] == {"fixed": True} for one in measured)

    runs = [timed[start : start + 4] for start in range(0, len(timed), 4)]
    assert [{is_off(one) for one in run} for run in runs] == [{True}, {False}, {False}, {True}] * 3
    assert all(is_off(one) or one["speculation"] == {} for one in timed)
    asked = [[(one["messages"][0]["content"], one["seed"]) for one in run] for run in runs]
    assert asked[::2] == asked[1::2] == [asked[0], asked[2]] * 3 and asked[0] != asked[2]
    assert [one["temperature"] for one in runs[-1]] == [0, 1, 0, 1]
    uses = {(one["messages"][0]["content"], one["cache_salt"]) for one in mock.seen}
    assert len(uses) == len(mock.seen)
    assert f"100% of {len(mock.seen)} requests" in bench.log


def test_a_line_picks_its_route_and_keeps_its_fields(bench, mock, prompts):
    chat = {"messages": [{"role": "user", "content": "b"}], "max_tokens": 7, "n": 3, "model": "x"}
    file = prompts({"prompt": "a", "top_p": 0.5, "temperature": 2}, chat, "bare")

    def sent(*flags):
        mock.seen.clear()
        bench(mock.url, *SMALL, *file, *flags)
        assert {(one["model"], one["temperature"], one.get("n")) for one in mock.seen} == {
            ("mock", 0, None),
            ("mock", 0, 3),
        }
        assert (
            "in place of the lines' own:" in bench.output
            and "model, temperature" in bench.page.text
        )
        return {
            (one["path"], one.get("prompt"), one["max_tokens"], one.get("top_p"))
            for one in mock.seen
        }

    assert sent() == {
        ("/v1/completions", "a", 128, 0.5),
        ("/v1/chat/completions", None, 7, None),
        ("/v1/chat/completions", None, 128, None),
    }
    mock.chats = False
    assert sent("--max-tokens", 9) == {
        ("/v1/completions", "a", 9, 0.5),
        ("/v1/chat/completions", None, 9, None),
        ("/v1/completions", "bare", 9, None),
    }


def test_a_lines_own_settings_hold_unless_a_flag_replaces_them(bench, mock, prompts):
    own = {"temperature": 0.25, "seed": 7, "speculation": {"max_draft_tokens": 2}}
    lines = [
        {"prompt": "a", "output_tokens": 5, "cache_salt": "tenant"} | own,
        {"conversations": [{"from": "human", "value": "q"}], "system": "s", "top_k": 3},
    ]
    flags = [*RATE, "--num-requests", 2, "--repeats", 1, "--concurrency", 1]
    result = bench(mock.url, *flags, *prompts(*lines))
    assert [cell["temperatures"] for cell in result["cells"]] == [[0.25, 1]]
    assert [(one["temperature"], one["requests"]) for one in result["acceptance"]] == [
        (0.25, 1),
        (1, 1),
    ]
    completion, chat = sorted(mock.seen[-2:], key=lambda one: one["temperature"])
    assert completion.items() >= (own | {"max_tokens": 5}).items()
    assert (chat["messages"][0], chat["top_k"]) == ({"role": "system", "content": "s"}, 3)
    assert completion["cache_salt"] != chat["cache_salt"]
    assert not result["method"]["replaced_fields"]


def test_another_server_needs_a_baseline(bench, mock):
    mock.is_outrider = False
    for flags in [[], ["--baseline-url", mock.url]]:
        bench(mock.url, *SMALL, *flags, exit_code=1)
        assert "give --baseline-url" in bench.log and not mock.seen

    with mock_server() as baseline:
        baseline.is_outrider = False
        flags = [*SMALL, "--baseline-url", baseline.url]
        result = bench(mock.url, *flags)
        assert not result["acceptance"] and "drafted nothing" not in bench.output
        assert len(mock.seen) == len(baseline.seen) == 8
        assert not any("speculation" in one for one in mock.seen + baseline.seen)
        bench(mock.url, *flags, "--fixed", exit_code=1)
        assert "--fixed and --draft-tokens cannot work" in bench.log
        baseline.metrics = 'vllm:spec_decode_num_accepted_tokens_per_pos_total{position="0"} 1\n'
        bench(mock.url, *flags, exit_code=1)
        assert "a server that does not speculate" in bench.log


def test_two_runs_cannot_tell(bench, mock):
    mock.before_answer = lambda body: is_off(body) and time.sleep(0.02)
    [cell] = bench(mock.url, *SMALL)["cells"]
    assert cell["verdict"]["kind"] == "CANNOT_TELL"
    assert bench.output.splitlines()[-2].startswith("Cannot tell")
    assert "Cannot tell whether speculation pays" in bench.page.text


def test_a_key_that_a_gateway_quotes_reaches_no_file(bench, mock, monkeypatch):
    monkeypatch.setenv("OUTRIDER_API_KEY", "made-up-key\n")
    mock.before_answer = lambda body: "made-up-key is over its budget"
    result = bench(mock.url, *SMALL, exit_code=1)
    for shown in (bench.output, bench.page.text, json.dumps(result)):
        assert "<hidden> is over" in shown and "made-up-key" not in shown


@pytest.mark.parametrize("load", [["--concurrency", 4], ["--request-rate", 100]])
def test_requests_do_not_wait_for_each_other(bench, mock, load):
    together = threading.Barrier(4, timeout=TIMEOUT_SECONDS)

    def wait_for_the_others(body):
        if "fixed" not in body["speculation"]:
            together.wait()

    mock.before_answer = wait_for_the_others
    [cell] = bench(mock.url, *ONE_RUN, *load)["cells"]
    assert cell["on"]["requests"] == 4 and not cell["on"]["failures"]
    assert cell[load[0][2:].replace("-", "_")] == load[1]


def test_failures_are_shown_and_text_stays_text(bench, mock, prompts):
    hostile = '</td><script>alert("x")</script><img src=x onerror=alert(1)> &amp;'

    def refuse(body):
        return body["prompt"] == hostile and not is_off(body) and "<b>full\x1b[2J"

    mock.before_answer = refuse
    result = bench(mock.url, *SMALL, *prompts({"prompt": "a"}, {"prompt": hostile}))
    [cell] = result["cells"]
    cause = "HTTP 503: <b>full [2J"
    assert cell["on"]["failures"] == [
        {"cause": cause, "requests": 4, "first_prompt": "prompts.jsonl:2"}
    ]
    assert cell["verdict"]["kind"] == "HURTS"
    for shown in (bench.output, bench.page.text):
        assert cause in shown and "4/8" in shown and "Failed requests: 5." in shown
    assert hostile in bench.page.text
    assert "svg" in bench.page.tags and not bench.page.tags & {"script", "img", "b", "link"}
    assert not bench.page.attributes & {"src", "href", "onerror"}


def test_a_server_that_only_fails_gives_no_verdict(bench, mock):
    mock.before_answer = lambda body: "down"
    [cell] = bench(mock.url, *SMALL, exit_code=1)["cells"]
    assert cell["verdict"]["kind"] == "NONE" and "no verdict" in bench.output


def test_a_drop_in_acceptance_is_called_out(bench, mock):
    bench(mock.url, *SMALL)
    mock.accepted = 66
    bench(mock.url, *SMALL, "--compare", bench.folder)
    assert "dropped" not in bench.output
    mock.accepted = 55
    bench(mock.url, *SMALL, "--compare", bench.folder)
    for shown in (bench.output, bench.page.text):
        assert "Acceptance dropped by 11.0 points at temperature 0." in shown
    assert len(list(bench.folder.iterdir())) == 6


def test_an_interrupted_sweep_keeps_what_had_ended(bench, mock):
    released = threading.Event()
    mock.before_answer = lambda body: len(mock.seen) > 12 and released.wait() and "late"
    process = bench.start(mock.url, *ONE_RUN, "--concurrency", 1, 2)
    wait_until(lambda: len(mock.seen) > 12)
    process.send_signal(signal.SIGINT)
    result = bench.finish(process, 1)
    released.set()
    assert result["interrupted"] and [cell["concurrency"] for cell in result["cells"]] == [1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompts", "missing.txt"], "missing.txt: cannot be read"),
        (["--compare", __file__], "is not the JSON result"),
        (["--output-dir", f"{__file__}/below"], "cannot be written"),
        (["--baseline-url", "file:///tmp"], "is not an address"),
        (["--baseline-url", "http://me:p@ss#@here"], "'here' is not an address"),
        (["--temperature", "0,hot"], "--temperature must be a number, not 'hot'"),
        (["--concurrency", 0], "--concurrency must be an integer from 1"),
        (["--slo", "latency"], "must be ttft, tpot or throughput"),
        (["--concurency", 1], "did you mean '--concurrency'?"),
        (["serve"], "unexpected argument 'serve'; see outrider bench --help"),
    ],
)
def test_a_mistake_is_found_before_the_sweep(bench, mock, flags, message):
    bench(mock.url, *flags, exit_code=1)
    assert message in bench.log and not mock.seen


def test_no_server_is_named_without_its_password(bench):
    address = f"127.0.0.1:{free_port()}"
    bench(f"http://me:secret@{address}", exit_code=1)
    assert f"no answer from http://{address}" in bench.log and "secret" not in bench.log


def test_real_weights_against_a_baseline(bench, build_dir, smollm2, prompts, monkeypatch):
    model = [smollm2("135M"), "--device", "cpu", "--max-model-len", 128, "--api-key", "key"]
    draft = [
        "--spec-model",
        model[0],
        "--speculative-model-quantization",
        "int4",
        "--spec-tokens",
        3,
    ]
    flags = ["--max-tokens", 12, "--repeats", 1, "--concurrency", 3, "--num-requests", 3, "--fixed"]
    flags += ["--temperature", 0, 1, *prompts("Name a fruit.", {"prompt": "One day"}, "x " * 200)]
    plain = ["--no-speculation", "--num-gpu-blocks-override", 40]
    with (
        Server(build_dir, *model, *draft, "--num-gpu-blocks-override", 30, api_key="key") as on,
        Server(build_dir, *model, *plain, api_key="key") as off,
    ):
        bench(on.url, exit_code=1)
        assert "HTTP 401" in bench.log and "give --api-key" in bench.log
        monkeypatch.setenv("OUTRIDER_API_KEY", "key")
        bench(on.url, "--model", "other", exit_code=1)
        assert "HTTP 404" in bench.log

        bench(on.url, *flags)
        assert on.metric("vllm:prefix_cache_hits_total") == 0
        result = bench(on.url, *flags, "--baseline-url", off.url)
        assert off.metric("vllm:request_success_total") == 2 + 2 * len(result["cells"])

    assert "Speculation costs 160 tokens of KV, 25% of the baseline's." in bench.output
    assert (
        result["server"]["proposers"] == ["draft_model"] and result["method"]["draft_tokens"] == 3
    )
    for acceptance in result["acceptance"]:
        assert 0 < acceptance["p10"] <= acceptance["p50"] <= acceptance["p90"] <= 1
    for cell in result["cells"]:
        assert cell["different_answers"] == 0
        for side in (cell["on"], cell["off"]):
            assert side["figures"]["tpot"]["p50"] > 0
            [failure] = side["failures"]
            assert failure["first_prompt"] == "prompts.jsonl:3" and "HTTP 400" in failure["cause"]
