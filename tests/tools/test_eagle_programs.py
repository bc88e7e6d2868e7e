"""train.py and invent_prompts.py, against a real server with a tiny random model."""

import json
import os
import random
import re
import signal
import subprocess
import sys

import invent_prompts
import pytest
import tokenizers
import torch
import train
import training_loop
import transformers
from api_client import Client
from console import Failure
from document_prompts import invent_document_prompts

from support.paths import ROOT
from support.server import Server

KEY = "secret"
SPECIAL = ["<end>", "<user>", "<bot>"]
TOKENS = SPECIAL + sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
TEMPLATE = "{% for m in messages %}<user>{{ m.content }}<end>{% endfor %}<bot>"


@pytest.fixture(scope="module")
def server(build_dir, tmp_path_factory):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("target")
    config = transformers.LlamaConfig(
        vocab_size=len(TOKENS),
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=3,
        num_attention_heads=1,
        max_position_embeddings=128,
        eos_token_id=0,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer = tokenizers.ByteLevelBPETokenizer({token: i for i, token in enumerate(TOKENS)}, [])
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    with Server(build_dir, folder, "--cpu-threads", 1, "--api-key", KEY, api_key=KEY) as running:
        yield running


@pytest.fixture
def run(server, tmp_path, monkeypatch, capsys):
    """Runs a program's main in a folder that has prompts.jsonl, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OUTRIDER_API_KEY", KEY)
    chance = random.Random(0)
    texts = ["".join(chance.choices("abcdefgh", k=6)) for _ in range(100)]
    records = [{"prompt": text} for text in texts[:50]] + texts[50:] + [texts[-1], "long" * 99]
    (tmp_path / "prompts.jsonl").write_text("\n".join(map(json.dumps, records)))

    def run_main(program, flags):
        if program is train:
            flags = f"--prompts prompts.jsonl --output head --max-tokens 20 {flags}"
        common = ["--base-url", f"{server.url}/v1", "--concurrency", "8"]
        monkeypatch.setattr(sys, "argv", ["program", *common, *flags.split()])
        capsys.readouterr()
        program.main()
        return "".join(capsys.readouterr())

    return run_main


def tokens_a_step(output):
    return float(re.search(r"(?m)^ +4 +\S+ +(\S+)$", output)[1])


def test_a_head_learns_the_servers_answers(run, server, tmp_path):
    output = run(train, "--steps 1 --learning-rate 1e-9")
    assert "Repeated prompts, which are asked once: 1" in output
    assert re.search(r"Failed requests: 1\n  1, such as line 102: \S+ gave 400", output)
    assert tokens_a_step(output) < 1.1
    with pytest.raises(Failure, match="--overwrite"):
        run(train, "--steps 1")

    answered = server.metric("vllm:generation_tokens_total")
    output = run(train, "--overwrite --steps 80 --batch-tokens 512 --learning-rate 0.01")
    assert server.metric("vllm:generation_tokens_total") == answered
    assert tokens_a_step(output) > 1.3
    config = json.loads((tmp_path / "head" / "config.json").read_text())
    assert config["speculators_config"]["verifier"]["name_or_path"] == server.model
    assert config["draft_vocab_size"] == len(TOKENS)


def test_a_block_drafter_learns_resumes_and_is_served(
    run, server, build_dir, tmp_path, monkeypatch
):
    flags = "--kind dflash --layers 1 --draft-steps 4 --batch-tokens 512 --draft-vocab-size 200"
    assert tokens_a_step(run(train, f"{flags} --steps 1 --learning-rate 1e-9")) < 1.1
    learned = tokens_a_step(run(train, f"{flags} --resume --steps 80 --learning-rate 0.01"))
    assert learned > 1.3
    kept = tokens_a_step(run(train, f"{flags} --resume --steps 1 --learning-rate 1e-9"))
    assert kept == pytest.approx(learned, rel=0.1)

    monkeypatch.delenv("OUTRIDER_API_KEY")
    questions = [{"category": "qa", "turns": [text]} for text in ("abcdef", "hgfedc", "aabbcc")]
    (tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, questions)))
    command = [sys.executable, ROOT / "tools/benchmark/block_drafter_bench.py", "questions.jsonl"]
    command += ["head", "--program", build_dir / "bin/outrider", "--model", server.model]
    command += ["--max-tokens", "20", "--depth", "4", "--temperature", "0"]
    command += ["--noise-temperature", "1", "--noise-weight", "0", "1"]
    report = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    chains, trees, no_noise, noise = map(float, re.findall(r"(?m)^  all +3 +(\S+) .* 3$", report))
    assert 1.2 < chains < trees and no_noise < noise
    assert re.search(r"accepted by depth:( [01]\.\d+){4}\n", report)


def test_resuming_names_what_does_not_fit(run, tmp_path):
    with pytest.raises(Failure, match="holds no drafter to --resume from"):
        run(train, "--resume")
    run(train, "--steps 1 --batch-tokens 64")
    assert "Wrote" in run(train, "--steps 1 --batch-tokens 64 --resume --draft-steps 2")
    with pytest.raises(Failure, match="Eagle3DraftModel.*these flags give .*DFlashDraftModel"):
        run(train, "--resume --kind dflash")
    with pytest.raises(Failure, match="intermediate_size is 64, where these flags give 32"):
        run(train, "--resume --intermediate-size 32")
    (tmp_path / "head" / "model.safetensors").write_text("cut short")
    with pytest.raises(Failure, match="cannot resume from head"):
        run(train, "--resume")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--layers 2", "--layers is only for --kind dflash"),
        ("--kind dflash --draft-steps 49", "must be from 2 to 48"),
        ("--resume --overwrite", "not allowed with"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(run, capsys, flags, message):
    with pytest.raises(SystemExit):
        run(train, flags)
    assert message in capsys.readouterr().err


def test_a_missing_package_is_named(run, monkeypatch):
    monkeypatch.delitem(sys.modules, "block_drafter", raising=False)
    monkeypatch.setitem(sys.modules, "speculators.models.dflash", None)
    with pytest.raises(Failure, match="pip install speculators"):
        run(train, "--kind dflash --max-tokens 3")


def test_kept_answers_are_the_servers_and_survive_a_cut(run, server, tmp_path):
    run(train, "--phase answer")
    file = tmp_path / "head" / "answers.jsonl"
    whole = file.read_text()
    answers = [json.loads(line) for line in whole.splitlines()]
    assert len(answers) == 100
    assert sum(answer["prompt_ids"][0] == TOKENS.index("<user>") for answer in answers) == 50
    request = {"max_tokens": 20, "temperature": 0, "return_token_ids": True}
    reply = server.post("/v1/completions", prompt=answers[0]["prompt_ids"], **request)
    assert reply["choices"][0]["token_ids"] == answers[0]["answer_ids"]

    file.write_text(whole[:-30])
    assert "already answers 99 of 101" in run(train, "--phase answer")
    assert file.read_text() == whole
    assert "Not used: 100 answers" in run(train, "--phase answer --max-tokens 2")
    assert file.read_text().startswith(whole)

    file.write_text(whole.replace(server.model, "another"))
    with pytest.raises(Failure, match="answers from another, but the server serves"):
        run(train, "--phase answer")
    with pytest.raises(Failure, match="401"):
        run(train, "--api-key wrong")


def test_ctrl_c_saves_a_head_that_needed_no_server(run, server, tmp_path, monkeypatch):
    run(train, "--phase answer")
    monkeypatch.delattr(Client, "_exchange")
    step = training_loop.Optimizer.step

    def interrupted_step(optimizer, rate):
        os.kill(os.getpid(), signal.SIGINT)
        return step(optimizer, rate)

    monkeypatch.setattr(training_loop.Optimizer, "step", interrupted_step)
    assert "Stopped after" in run(train, "--phase train --minutes 5 --batch-tokens 256")
    assert (tmp_path / "head" / "model.safetensors").exists()


def test_invented_prompts_are_distinct_and_a_file_is_filled_up(run, server, tmp_path):
    assert invent_prompts.user_turn_prefix(Client(server.url, KEY, 1)) == "<user>"
    file = tmp_path / "invented.jsonl"
    run(invent_prompts, f"--output {file} --count 4")
    first = file.read_text()
    assert "unfinished" in run(invent_prompts, f"--output {file} --count 10")
    assert file.read_text().startswith(first)
    assert len(set(file.read_text().splitlines())) == len(train.read_prompts(file)) == 10
    with pytest.raises(Failure, match="10 samples gave only 0 prompts"):
        run(invent_prompts, f"--output {file} --count 11 --max-tokens 1")
    with pytest.raises(Failure, match="choose another --output"):
        run(invent_prompts, "--output prompts.jsonl")


def test_documents_follow_the_seed_and_fit_the_context(run, server, tmp_path):
    texts = []
    for name in "first", "second":
        # One token is too few for any other prompt.
        flags = "--count 12 --documents 1 --document-tokens 21 --max-tokens 1"
        run(invent_prompts, f"--output {name} {flags}")
        prompts = train.read_prompts(tmp_path / name)
        texts.append({prompt.fields["messages"][0]["content"] for prompt in prompts})
    assert texts[0] == texts[1] and len(texts[0]) == 12
    assert any(text.endswith("?") and "Question: " in text for text in texts[0])

    before = server.metric("vllm:generation_tokens_total")
    list(invent_document_prompts(Client(server.url, KEY, 4), 10, 9999, 1, random.Random(0)))
    written = server.metric("vllm:generation_tokens_total") - before
    assert 10 * 64 / 3 < written < 10 * 64
