"""The prefix cache, as clients and /metrics see it."""

from support.answers import ask, ask_all
from support.server import Server

PAGE = 16
QUERIES = "vllm:prefix_cache_queries_total"
HITS = ["vllm:prefix_cache_hits_total", "vllm:prompt_tokens_cached_total"]


def two_turns(server, salt, **fields):
    """The first answer ends at a stop string, which may lie inside an accepted run."""
    words = "ant bee cat dog eel fox gnu hen ibis jay"
    chat = [{"role": "user", "content": f"Repeat this twice: {words}\n{words}"}]
    first = ask(server, chat, max_tokens=24, stop="hen", cache_salt=salt, **fields)
    chat += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "Go on."}]
    return first, ask(server, chat, max_tokens=8, cache_salt=salt, **fields)


def test_a_second_turn_finds_the_first_whatever_drafts(plain, adaptive, speculating):
    first, second = two_turns(plain, "turns")
    assert first.cached_tokens == 0
    assert len(first.prompt_tokens) - PAGE < second.cached_tokens < len(second.prompt_tokens)
    cold = ask(plain, second.prompt_tokens, max_tokens=8, cache_salt="cold")
    assert (cold.tokens, cold.cached_tokens) == (second.tokens, 0)
    for server in [adaptive, *speculating]:
        answers = two_turns(server, "turns", stream=True)
        assert answers == (first, second)
        assert abs(answers[1].cached_tokens - second.cached_tokens) <= PAGE


def test_usage_and_metrics_count_hits(build_dir, dummy_flags):
    prompt = list(range(40))
    with Server(build_dir, *dummy_flags) as server:
        assert [ask(server, prompt).cached_tokens for _ in range(2)] == [0, 32]
        assert ask(server, prompt, cache_salt="another").cached_tokens == 0
        assert ask(server, prompt, prompt_logprobs=1).cached_tokens == 0
        assert [server.metric(name) for name in [QUERIES, *HITS]] == [160, 32, 32]
        assert server.metric("vllm:gpu_prefix_cache_hit_rate") == 0.2
        assert ask_all(server, prompt, n=3, temperature=1)[0].cached_tokens == 32


def test_it_can_be_turned_off(build_dir, dummy_flags):
    with Server(build_dir, *dummy_flags, "--no-enable-prefix-caching") as server:
        assert [ask(server, list(range(40))).cached_tokens for _ in range(2)] == [0, 0]
        assert server.metric(QUERIES) == 0
        assert server.metric("vllm:cache_config_info", enable_prefix_caching="False") == 1
