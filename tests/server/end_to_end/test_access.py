"""Who may call the server, and what one caller can learn of another."""

import subprocess
from contextlib import closing

import openai
import pytest

from support.server import Server

PROMPT = "a secret that fills more than one page of sixteen tokens"
ALLOWED, FOREIGN = "https://a.example", "https://b.example"


def complete(server, key="none", **headers):
    client = server.client.with_options(api_key=key)
    request = {"model": server.model, "prompt": PROMPT, "max_tokens": 1}
    return client.completions.create(**request, extra_headers=headers)


def test_keys_share_no_cache_and_no_count(build_dir, tiny):
    with Server(build_dir, *tiny, "--api-key", "one", "two", api_key="one") as server:
        answers = [complete(server, key) for key in ("one", "one", "two", "two")]
        # Whatever brings a key is no page that was not let in.
        assert complete(server, "one", Origin=FOREIGN).choices
    cached = [answer.usage.prompt_tokens_details.cached_tokens for answer in answers]
    assert cached == [0, 48, 0, 48]
    assert len({answer.id[:-4] for answer in answers}) == 4


@pytest.mark.parametrize("origin", [FOREIGN, "null", f"{ALLOWED}.b.example"])
def test_a_foreign_page_cannot_run_a_request(build_dir, tiny, origin):
    with Server(build_dir, *tiny, "--allowed-origins", ALLOWED) as server:
        assert complete(server, Origin=ALLOWED).choices
        with pytest.raises(openai.PermissionDeniedError, match="--allowed-origins"):
            complete(server, **{"Origin": origin, "Content-Type": "text/plain"})


@pytest.mark.parametrize(
    ("host", "origin", "site", "is_own"),
    [
        ("192.0.2.1:8000", "http://192.0.2.1:8000", None, True),
        ("[2001:db8::1]", "http://[2001:db8::1]", None, True),
        ("upstream", ALLOWED, "same-origin", True),
        ("192.0.2.1:8000", "http://192.0.2.1:3000", None, False),
        ("localhost:8000", "http://localhost:3000", "same-site", False),
        ("b.example:8000", "http://b.example:8000", None, False),
        ("192.0.2.1.b.example", "http://192.0.2.1.b.example", None, False),
    ],
)
def test_the_servers_own_page_needs_no_leave(plain, host, origin, site, is_own):
    headers = {"Host": host, "Origin": origin} | ({"Sec-Fetch-Site": site} if site else {})
    with closing(plain.connect()) as connection:
        connection.request("POST", "/tokenize", '{"prompt": "a"}', headers)
        assert connection.getresponse().status == (200 if is_own else 403)


def test_a_key_that_looks_like_a_flag_is_not_shown(build_dir):
    command = [build_dir / "bin/outrider", "serve", "m", "--api-key", "one", "-Zq7secret"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "begins with a dash" in result.stderr and "secret" not in result.stderr
