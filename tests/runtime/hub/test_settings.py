"""The variables that huggingface_hub reads, and the waits that the hub asks for."""

import time

import pytest

from runtime.hub.hub_client import TOKEN, WEIGHTS
from runtime.hub.mock_hub import Reply


def tokens_sent(hub):
    return {request.headers["Authorization"] for request in hub.requests}


def test_an_implicit_token_can_be_withheld(client, hub):
    (client.home / "token").write_text(TOKEN)
    client.env |= {"HF_TOKEN": TOKEN, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    client.check_loads()
    assert tokens_sent(hub) == {None}


def test_a_blank_variable_leaves_the_saved_token(client, hub):
    (client.home / "token").write_text(TOKEN)
    client.env["HF_TOKEN"] = "\n"
    client.check_loads()
    assert tokens_sent(hub) == {f"Bearer {TOKEN}"}


def test_a_mirrors_password_is_not_shown(client, dead_endpoint):
    for scheme in ["http://", ""]:
        client.env["HF_ENDPOINT"] = dead_endpoint.replace("http://", f"{scheme}me:{TOKEN}@")
        client.check_fails(dead_endpoint.removeprefix("http://"))


def test_paths_are_expanded_and_progress_can_be_hidden(client):
    client.env |= {"HF_HUB_CACHE": "${HF_HOME}/$PART/$UNSET", "PART": "a"}
    client.env |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_ETAG_TIMEOUT": "0"}
    assert client.locate().is_relative_to(client.home / "a" / "$UNSET")
    assert "100%" not in client.log


@pytest.mark.parametrize(
    "method, headers",
    [("HEAD", {"Retry-After": "1"}), ("GET", {"RateLimit": '"resolvers"; r=0; t=1'})],
)
def test_waits_as_long_as_the_hub_asks(client, hub, method, headers):
    asked_at = []

    def limit(*_):
        asked_at.append(time.monotonic())
        return Reply(429, headers) if asked_at[-1] < asked_at[0] + 1 else None

    hub.faults[method, WEIGHTS] = limit
    client.check_loads()
    assert len(asked_at) == 2


@pytest.mark.parametrize("wait", ["86400", "Fri, 31 Dec 2100 00:00:00 GMT"])
def test_does_not_wait_for_hours(client, hub, wait):
    hub.faults["HEAD", WEIGHTS] = lambda *_: Reply(429, {"Retry-After": wait})
    client.check_fails("HTTP 429", "over an hour")
