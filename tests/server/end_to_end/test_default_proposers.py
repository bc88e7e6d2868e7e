"""What `outrider serve` drafts with when no proposer is named."""

import re
import subprocess

import pytest

from support import tiny_files
from support.answers import ask
from support.paths import ROOT
from support.server import Server

SHAPES = ROOT / "tools/benchmark/shapes"
PASSAGE = "ant, bee, cat, dog, eel, fox, gnu, hen, ibis, jay, kiwi, lark, mole, newt, owl\n"


def proposers_of(server):
    return re.findall(r"tokens ahead with outrider\.(\w+)", server.log)


def test_real_text_is_drafted_and_the_same(build_dir, model_flags, plain):
    with Server(build_dir, *model_flags) as server:
        assert proposers_of(server) == ["suffix"] and "--no-speculation turns" in server.log
        # Fixed, so that the counts do not depend on the clock.
        fields = {"max_tokens": 64, "temperature": 0}
        drafted = ask(server, PASSAGE * 3, speculation={"fixed": True}, **fields)
        assert drafted.tokens == ask(plain, PASSAGE * 3, **fields).tokens
        assert drafted.speculation["accepted_tokens"] > 55
        assert server.metric("vllm:spec_decode_num_accepted_tokens_per_pos_total", position=20) > 0
        assert server.metric("outrider_plugin_suffix_searches_total") > 0
        fields = {"max_tokens": 24, "temperature": 0.8, "seed": 3}
        assert ask(server, "Once", **fields).tokens == ask(plain, "Once", **fields).tokens


def test_a_warm_start_guesses_text_that_the_request_lacks(build_dir, tiny):
    def accepted(seconds):
        flags = ["--spec-method=suffix", "-sc.warm_start_seconds", seconds, "--scheduler=fcfs"]
        with Server(build_dir, *tiny, *flags, "-sc.suffix_decoding_min_token_prob", 0) as server:
            # What it had at start is not counted.
            assert server.metric("outrider_plugin_suffix_searches_total") == 0
            answers = (ask(server, [token], max_tokens=3, temperature=0) for token in range(20))
            return sum(answer.speculation["drafted_tokens"] for answer in answers)

    assert accepted(0.5) > accepted(0) + 20


def test_flags_bound_the_default(build_dir, tiny):
    with Server(build_dir, *tiny, "--speculative-tree-nodes", 2) as server:
        fields = {"max_tokens": 21, "logit_bias": {7: 100}, "speculation": {"fixed": True}}
        assert ask(server, [7, 7], **fields).speculation["accepted_tokens"] == 10
        assert server.metric("vllm:spec_decode_efficiency") == 1


def test_a_tokenizer_past_the_vocabulary_only_skips_the_warm_start(build_dir, tiny):
    config = tiny[0] / "config.json"
    config.write_text(config.read_text().replace('"vocab_size": 256', '"vocab_size": 64'))
    with Server(build_dir, *tiny, "-sc.warm_start_seconds", 0.1) as server:
        assert len(ask(server, [1, 2], max_tokens=3, ignore_eos=True).tokens) == 3


@pytest.mark.parametrize(
    ("flags", "proposers", "reason"),
    [
        (["--no-speculation"], [], "Speculation is off"),
        (["--spec-method=ngram"], ["ngram"], ""),
        (["--scheduler=fcfs"], [], "only the adaptive scheduler"),
        (["--spec-decoding-acceptance-method=typical_acceptance_sampler"], [], "change answers"),
    ],
)
def test_other_choices_stand(build_dir, tiny, flags, proposers, reason):
    with Server(build_dir, *tiny, *flags) as server:
        assert proposers_of(server) == proposers and reason in server.log


@pytest.mark.parametrize("head", ["whole", "absent", "damaged"])
def test_a_checkpoints_head_drafts_if_it_is_whole(build_dir, tmp_path, device, head):
    config, tensors = tiny_files.as_published(*tiny_files.hybrid(head=head != "absent"))
    if head == "damaged":
        del tensors["mtp.fc.weight"]
    flags = [tiny_files.write(tmp_path, config, tensors), "--device", device, "--max-num-seqs", 2]
    flags += ["--speculative-tree-nodes", 4, "-sc.suffix_decoding_max_tree_depth", 9]
    with Server(build_dir, *flags, "--num-gpu-blocks-override", 64) as server:
        assert proposers_of(server) == ["suffix", "mtp"][: 1 + (head == "whole")]
        assert ("mtp.fc" in server.log) == (head == "damaged")
        fields = {"max_tokens": 20, "temperature": 0, "ignore_eos": True}
        drafted = ask(server, [1, 2, 3], speculation={"fixed": True}, **fields)
        off = ask(server, [1, 2, 3], speculation={"max_draft_tokens": 0}, **fields)
        assert drafted.tokens == off.tokens


def test_the_plan_weighs_a_head_against_the_pool(build_dir):
    def plan(shape, *flags):
        command = [build_dir / "bin/outrider", "plan", SHAPES / shape, *flags]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        [tokens] = re.findall(r"GB +([\d,]+) .*<- as given", text)
        return " ".join(text.split()), int(tokens.replace(",", ""))

    assert plan("8b")[1] == plan("8b", "--no-speculation")[1]
    text, tokens = plan("27b-fp8")
    assert "own head drafts too" in text
    assert 0.9 <= tokens / plan("27b-fp8", "--no-speculation")[1] < 1
    assert "needs --spec-method mtp" in plan("27b-fp8", "--num-gpu-blocks-override", "25000")[0]
    text, tokens = plan("27b-fp8", "--gpu", "40")
    assert "needs --spec-method mtp" in text
    assert tokens == plan("27b-fp8", "--gpu", "40", "--no-speculation")[1]
