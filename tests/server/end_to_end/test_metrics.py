"""/metrics, as Prometheus and operators' scripts read it."""

import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from support.answers import ask, ask_all, each
from support.paths import ROOT
from support.server import Server

COPY = "ant bee cat dog eel fox gnu hen ibis jay\n" * 2 + "ant"
RATE = "spec_decode_draft_acceptance_rate"
COUNTS = ["drafts", "draft_tokens", "verified_tokens", "accepted_tokens", "emitted_tokens"]
MANUAL = ROOT / "docs" / "metrics.md"


@contextmanager
def changes(server, *names, **labels):
    """Gives a list that afterwards holds how much each metric grew."""
    before = [server.metric(name, **labels) for name in names]
    growth = []
    yield growth
    growth += [server.metric(n, **labels) - old for n, old in zip(names, before, strict=True)]


def draft_counts(server):
    return changes(server, *(f"vllm:spec_decode_num_{name}_total" for name in COUNTS))


def first_rate(server):
    """As operators' scripts do it."""
    lines = server.get("/metrics")[1].splitlines()
    [line] = [line for line in lines if RATE in line and not line.startswith("#")]
    return float(line.split()[-1])


def test_promtool_objects_only_to_colons(build_dir, dummy_flags, device):
    if device == "cuda" and not shutil.which("promtool"):
        pytest.skip("no promtool")
    name = 'a "name"\\ with\nbreaks é'
    flags = ["--speculative-model", "[ngram]", "--served-model-name", name, "--api-key", "key"]
    with Server(build_dir, *dummy_flags, *flags, api_key="key") as server:
        assert first_rate(server) == 0
        ask(server, "abababab")
        status, text = server.get("/metrics")
    assert status == 200 and not re.search(r"(?im) -?nan$", text)
    assert r'model_name="a \"name\"\\ with\nbreaks é"' in text
    command = ["promtool", "check", "metrics"]
    findings = subprocess.run(command, input=text, capture_output=True, text=True).stderr
    colons = r"vllm:\w+ metric names should not contain ':'\n"
    assert re.search(colons, findings)
    assert re.sub(colons, "", findings) == ""


def test_the_manual_lists_exactly_what_is_served(adaptive):
    ask(adaptive, COPY)
    text = adaptive.get("/metrics")[1]
    served = re.findall(r"(?m)^# TYPE (\S+?)(?:_bucket|_sum|_count)? ", text)
    rows = re.findall(r"(?m)^\| (`.*?) \|", MANUAL.read_text())
    assert set(re.findall(r"`((?:vllm:|outrider_)\w+)", " ".join(rows))) == set(served)


@pytest.mark.parametrize("fields", [{"max_tokens": 3}, {"stop": "dog"}, {"max_tokens": 18}])
def test_draft_counts_agree_with_usage(speculating, fields):
    for server in speculating:
        by_position = changes(server, "vllm:spec_decode_num_accepted_tokens_per_pos_total")
        with draft_counts(server) as counts, by_position as accepted_by_position:
            answer = ask(server, COPY, **fields)
        drafts, proposed, verified, accepted, emitted = counts
        assert emitted == len(answer.tokens)
        assert accepted <= verified <= proposed and drafts > 0
        assert [drafts, verified, accepted] == list(answer.speculation.values())
        assert accepted_by_position == [accepted]


def test_a_prompt_with_no_match_counts_no_draft_and_leaves_the_rate(ngram):
    ask(ngram, COPY)
    rate = first_rate(ngram)
    with draft_counts(ngram) as counts:
        ask(ngram, "Once upon a", max_tokens=3)
    assert counts == [0, 0, 0, 0, 3]
    assert first_rate(ngram) == rate > 0


def test_the_rate_covers_the_last_twenty_requests(ngram):
    prompt = "a b c a b d a b"
    rates = []
    for temperature, band in [(0, "0"), (2, "0.7+")]:
        histogram = "outrider_request_acceptance_ratio_count"
        # The bias fixes a choice of tokens for which there is always a match.
        bias = dict.fromkeys(ngram.post("/tokenize", prompt=prompt)["tokens"][1:], 100)
        with changes(ngram, histogram, proposer="ngram", temperature=band) as observed:
            answers = ask_all(
                ngram, prompt, n=20, max_tokens=10, seed=1, temperature=temperature, logit_bias=bias
            )
        usage = answers[0].speculation
        assert observed == [20]
        assert first_rate(ngram) == pytest.approx(
            usage["accepted_tokens"] / usage["drafted_tokens"]
        )
        rates.append(first_rate(ngram))
    assert rates[0] != rates[1]


def test_fixed_requests_give_the_plain_rate_up_to_their_stop_string(adaptive):
    usage = ask_all(adaptive, COPY, n=20, stop="dog", speculation={"fixed": True})[0].speculation
    assert first_rate(adaptive) == pytest.approx(usage["accepted_tokens"] / usage["drafted_tokens"])
    assert 0 < first_rate(adaptive) < 1


def test_the_chosen_depths_and_the_estimated_speedup_are_shown(plain, adaptive):
    depths = ["outrider_planned_draft_depth_count", "outrider_planned_draft_depth_sum"]
    for fields, depth in [
        ({"max_draft_tokens": 0}, 0),
        ({"max_draft_tokens": 1, "fixed": True}, 1),
    ]:
        with changes(adaptive, *depths) as growth:
            answer = ask(adaptive, COPY, speculation=fields, stream=True)
        assert growth[0] == len(answer.pieces)
        # The first token has no draft, and the last may have no room for one.
        assert depth * (growth[0] - 2) <= growth[1] <= depth * (growth[0] - 1)
    assert adaptive.metric("outrider_estimated_speedup") > 0
    assert "outrider_estimated_speedup" not in plain.get("/metrics")[1]


def test_time_for_a_chunk_and_for_a_token_are_apart(ngram):
    names = ["inter_token_latency", "time_per_output_token", "time_to_first_token"]
    counts = changes(ngram, *(f"vllm:{name}_seconds_count" for name in names))
    sums = changes(ngram, *(f"vllm:{name}_seconds_sum" for name in names[:2]))
    with counts as observations, sums as seconds:
        answer = ask(ngram, COPY, stream=True)
    assert observations == [len(answer.pieces) - 1, len(answer.tokens) - 1, 1]
    assert len(answer.pieces) < len(answer.tokens)
    assert seconds[0] == pytest.approx(seconds[1])


def test_buckets_resolve_a_millisecond_and_are_spelled_as_in_python(plain):
    edges = re.findall(
        r'time_per_output_token_seconds_bucket.*,le="(.*)"', plain.get("/metrics")[1]
    )
    assert {str(milliseconds / 1000) for milliseconds in range(1, 21)} < set(edges)
    assert {"1.0", "2.5", "80.0", "+Inf"} < set(edges)


def test_phases_and_memory_show_what_a_draft_model_costs(plain, self_drafting):
    each(lambda server: ask(server, COPY), [plain, self_drafting])
    for phase in ["propose", "score", "verify"]:
        assert self_drafting.metric("outrider_step_phase_seconds_total", phase=phase) > 0
    weights = [
        s.metric("outrider_device_memory_bytes", use="weights") for s in (plain, self_drafting)
    ]
    assert weights[0] == pytest.approx(2 * 135e6, rel=0.25)
    assert weights[1] == 2 * weights[0]
