"""vLLM's launch commands, of 2024 and of today, with only the program's name changed."""

import json
import shlex
import subprocess
from functools import partial
from itertools import takewhile

import openai
import pytest

from runtime.hub.mock_hub import MockHub
from support.answers import ask
from support.ranks import free_port
from support.server import TIMEOUT_SECONDS, Server

# The whole vocabulary, so that an n-gram of one token matches whatever a dummy model says.
PROMPT = list(range(512))

COMMANDS = {
    "2024-draft": """
        --host 127.0.0.1 --model {model} --seed 42 -tp 1 --speculative_model {model}
        --use-v2-block-manager --num_speculative_tokens 5 --gpu_memory_utilization 0.8
        -spec-draft-tp 1 --disable-logprobs-during-spec-decoding False --disable-log-requests""",
    "2024-ngram": """
        {model} --speculative-model '[ngram]' --num-speculative-tokens 5
        --ngram-prompt-lookup-max 4 --speculative-disable-by-batch-size 8 --swap-space 16
        --trust-remote-code --enable-chunked-prefill=False --quantization None --dtype auto""",
    "2024-typical": """
        {model} --speculative-model {model} --num-speculative-tokens 3
        --spec-decoding-acceptance-method typical_acceptance_sampler
        --typical-acceptance-sampler-posterior-threshold 0.09
        --typical-acceptance-sampler-posterior-alpha 0.3""",
    "today-json": """
        {model} --tensor-parallel-size 1 --max-model-len 4K --no-enable-prefix-caching -O3
        --kv-cache-dtype auto --async-scheduling --generation-config vllm --speculative-config
        '{"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_min": 1,
          "prompt_lookup_max": 4}'""",
    "today-dotted": """
        {model} --speculative-config.method draft_model --speculative-config.model {model}
        -sc.num_speculative_tokens_per_batch_size '[[1, 4, 3], [5, 64, 0]]' --spec-tokens 3
        -cc.cudagraph_mode FULL --max-num-batched-tokens 1k --no-enable-log-requests""",
}


@pytest.fixture
def serve(build_dir, dummy_flags):
    """Starts a command, in which {model} is a dummy model, with the flags that keep it small."""
    model, *small = dummy_flags

    def start(command, **options):
        arguments = [word.replace("{model}", str(model)) for word in shlex.split(command)]
        return Server(build_dir, *arguments, *small, **options)

    return start


def complete(server, prompt=PROMPT):
    return ask(server, prompt, max_tokens=12, ignore_eos=True, speculation={"fixed": True})


@pytest.mark.parametrize("name", COMMANDS)
def test_a_launch_command_drafts_and_keeps_the_answer(serve, name):
    with serve("{model}") as plain, serve(COMMANDS[name]) as server:
        answer = complete(server)
        assert answer.tokens == complete(plain).tokens
        assert answer.speculation["drafted_tokens"] > 0


def test_a_flag_without_effect_gets_one_log_line(serve):
    flags = ["--trust-remote-code", "--enable-chunked-prefill", "--swap-space=4", "-pp=1"]
    with serve("{model} " + " ".join(flags)) as server:
        for flag in flags:
            assert server.log.count(f" {flag.split('=')[0]} has no effect: ") == 1


def test_ngram_drafts_stop_at_the_speculative_max_model_len(serve):
    flags = "--spec-model ngram --ngram-prompt-lookup-max 2 --speculative-max-model-len 600"
    with serve("{model} " + flags) as server:
        assert complete(server).speculation["drafted_tokens"] > 0
        assert complete(server, PROMPT * 2).speculation["drafted_tokens"] == 0


def test_a_range_of_batch_sizes_limits_the_drafts(serve):
    flags = "--spec-model {model} --spec-tokens 5 -sc.num_speculative_tokens_per_batch_size"
    with serve("{model} " + flags + " [[1,8,1]]") as server:
        counts = complete(server).speculation
        assert 0 < counts["drafted_tokens"] <= counts["steps"]


def test_a_yaml_file_sets_up_the_server(serve, tmp_path):
    config = tmp_path / "vllm.yaml"
    config.write_text("""
        served-model-name: [first, second]
        api-key: [one, two]
        max-model-len: 100
        return-tokens-as-token-ids: true
        chat-template: "{{ mark }}{{ messages[-1].content }}"
        default-chat-template-kwargs: {mark: ">"}
        override-generation-config:
          max_new_tokens: 3
        """)
    with serve(f"{{model}} --config {config} --max-model-len 1k", api_key="two") as server:
        models = server.client.models.list().data
        assert [(model.id, model.max_model_len) for model in models] == [
            ("first", 1000),
            ("second", 1000),
        ]
        answer = ask(server, [{"role": "user", "content": "hi"}], ignore_eos=True, logprobs=True)
        assert (bytes(answer.prompt_tokens), len(answer.tokens)) == (b">hi", 3)
        assert f"token_id:{answer.tokens[0]}" in str(answer.logprobs)
        assert server.get("/v1/models")[0] == 401


@pytest.mark.parametrize("variable", ["OUTRIDER_API_KEY", "VLLM_API_KEY"])
def test_the_environment_gives_an_api_key(serve, monkeypatch, variable):
    monkeypatch.setenv(variable, "from-the-environment\n")
    with serve("{model}", api_key="from-the-environment") as server:
        with pytest.raises(openai.AuthenticationError):
            server.client.with_options(api_key="another").models.list()
        assert "from-the-environment" not in server.log


@pytest.fixture
def refusal(build_dir, dummy_flags):
    """What a start with these flags fails with."""

    def run(*flags):
        command = [build_dir / "bin/outrider", "serve", *dummy_flags, "--port", 0, *flags]
        with subprocess.Popen(
            list(map(str, command)), stderr=subprocess.PIPE, text=True
        ) as process:
            lines = list(takewhile(lambda line: "Listening on" not in line, process.stderr))
            process.terminate()
        assert lines[-1].startswith("outrider: ")
        return lines[-1]

    return run


@pytest.mark.parametrize("variable", ["OUTRIDER_API_KEY", "VLLM_API_KEY"])
def test_an_empty_key_stops_the_start(refusal, monkeypatch, variable):
    monkeypatch.setenv(variable, "")
    assert f"{variable} is empty" in refusal()


def test_an_empty_job_secret_stops_the_start(refusal, monkeypatch, tmp_path):
    monkeypatch.setenv("OUTRIDER_JOB_SECRET", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    job = ["-tp", 2, "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    assert "OUTRIDER_JOB_SECRET is empty" in refusal(*job, "--join-timeout", 0.1)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_ranks_start_when_a_flag_gives_the_key_that_a_variable_lacks(serve, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "")
    with serve("{model} -tp 2 --api-key k", api_key="k") as server:
        assert server.get("/v1/models")[0] == 401


def test_structured_outputs_config_names_the_reasoning_parser(serve):
    flags = """--structured-outputs-config '{"reasoning_parser": "deepseek_r1"}' """
    with serve("{model} " + flags) as server:
        chat = [{"role": "user", "content": "hi"}]
        reply = server.post(
            "/v1/chat/completions", messages=chat, max_tokens=2, logit_bias={97: 100}
        )
        assert reply["choices"][0]["message"]["reasoning"] == "aa"


def test_the_kv_dtype_may_be_the_one_in_use(serve, refusal):
    with serve(
        "{model} --kv-cache-dtype bfloat16 --structured-outputs-config.backend xgrammar"
    ) as server:
        assert len(complete(server, [1]).tokens) == 12
    assert "the model's dtype, bfloat16, not float16" in refusal("--kv-cache-dtype", "float16")


def test_flags_bound_and_shape_requests(serve):
    flags = "--max-logprobs 2 --enable-force-include-usage --exclude-tools-when-tool-choice-none"
    with serve("{model} --max-num-queued-reqs 2 " + flags) as server:
        create = partial(
            server.client.completions.create, model=server.model, prompt="a", max_tokens=2
        )
        assert all(event.usage for event in create(stream=True, logprobs=2))
        for fields in [{"logprobs": 3}, {"prompt_logprobs": 3}]:
            with pytest.raises(openai.BadRequestError, match="from 0 to 2"):
                create(extra_body=fields)
        assert len(create(n=2).choices) == 2
        with pytest.raises(openai.APIStatusError):
            create(n=3)

        chat = [{"role": "user", "content": "hi"}]
        tools = [{"type": "function", "function": {"name": "f"}}]
        tokenize = partial(server.post, "/tokenize", messages=chat)
        assert tokenize() == tokenize(tools=tools, tool_choice="none") != tokenize(tools=tools)


def test_the_generation_config_can_be_chosen(serve, tmp_path):
    (tmp_path / "other").mkdir()
    for folder, tokens in [(tmp_path, 2), (tmp_path / "other", 4)]:
        (folder / "generation_config.json").write_text(json.dumps({"max_new_tokens": tokens}))
    for choice, tokens in [("auto", 2), ("{model}/other", 4), ("vllm", 6)]:
        flags = "--max-model-len 16 --chat-template {{messages[0].content}} --generation-config"
        with serve(f"{{model}} {flags} {choice}") as server:
            chat = [{"role": "user", "content": "0123456789"}]
            answer = ask(server, chat, ignore_eos=True)
            assert len(answer.tokens) == tokens


def test_the_tokenizer_can_come_from_another_model(serve, smollm2, plain, tmp_path):
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "vocab_size": 49152}))
    chat = [{"role": "user", "content": "Hello there"}]
    with serve(f"{{model}} --tokenizer {smollm2('135M')}") as server:
        prompts = [ask(each, chat, max_tokens=1).prompt_tokens for each in (server, plain)]
        assert prompts[0] == prompts[1]


def test_the_hub_flags_reach_the_download(serve, tmp_path, monkeypatch):
    commit = "a" * 40
    hub = MockHub({"b" * 40: {}, commit: {"config.json": (tmp_path / "config.json").read_bytes()}})
    hub.refs["tag"] = commit
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    try:
        flags = "--tokenizer org/tiny --revision tag --hf-token t0ken --download-dir {model}/kept"
        with serve("org/tiny " + flags):
            assert (tmp_path / "kept/models--org--tiny/snapshots" / commit / "config.json").exists()
            assert hub.requests[0].headers["Authorization"] == "Bearer t0ken"
            assert "main" not in {request.revision for request in hub.requests}
    finally:
        hub.shutdown()
        hub.server_close()


def test_a_printed_config_starts_the_same_server(build_dir, dummy_flags, tmp_path):
    flags = ["--spec-model", "[ngram]", "--ngram-prompt-lookup-max", 3, "--served-model-name", "名"]
    command = [build_dir / "bin" / "outrider", "serve", *dummy_flags, *flags, "-tp", 1]
    config = tmp_path / "printed.txtpb"
    config.write_bytes(
        subprocess.check_output([*map(str, command), "--print-config"], timeout=TIMEOUT_SECONDS)
    )
    with Server(build_dir, "--config", config) as server:
        assert server.model == "名"
        assert complete(server).speculation["drafted_tokens"] > 0
