"""What enters the cache, and when the cache stands in for the hub."""

import hashlib
import re

import pytest

from runtime.hub.hub_client import COMMIT, DATA, MODEL, NEWER, WEIGHTS, contents, with_headers
from runtime.hub.mock_hub import Reply, etag
from support.paths import ROOT

TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
DAMAGED = DATA[:500] + bytes(500)


def test_every_file_that_is_read_from_a_folder_is_downloaded(client, hub):
    readers = ["runtime/checkpoint", "runtime/model", "server/text", "server/setup", "plugins"]
    sources = [file.read_text() for folder in readers for file in (ROOT / folder).rglob("*.cc")]
    names = set(re.findall(r'"(\w+\.(?:json|jinja))"', "".join(sources)))
    assert "tool_use.jinja" in names
    client.locate(["description"])
    assert names <= {request.name.split("/")[-1] for request in hub.requests}


def test_a_template_in_a_folder_of_its_own(client, hub):
    hub.commits[COMMIT][TOOL_TEMPLATE] = b"tools"
    assert contents(client.locate())[TOOL_TEMPLATE] == b"tools"


def test_a_tokenizer_needs_no_config(client, hub):
    del hub.commits[COMMIT]["config.json"]
    for client.env["HF_HUB_OFFLINE"] in "01":
        assert "tokenizer.json" in contents(client.locate(["tokenizer"]))


@pytest.mark.parametrize(
    "name, left",
    [(".incomplete", DAMAGED), (".incomplete", bytes(len(DATA))), ("", bytes(len(DATA)))],
    ids=["zeroed_tail", "whole_partial", "blob"],
)
def test_damage_that_was_left_is_replaced(client, name, left):
    client.partial.parent.mkdir(parents=True)
    client.partial.with_suffix(name).write_bytes(left)
    client.check_loads()


@pytest.mark.parametrize(
    "tag",
    [
        etag(DATA),
        hashlib.sha1(b"blob 100000\0" + DATA).hexdigest(),
        hashlib.sha1(DATA).hexdigest(),
    ],
    ids=["sha256", "git", "sha1"],
)
def test_a_download_must_have_its_hash(client, hub, tag):
    hub.faults["HEAD", WEIGHTS] = with_headers({"ETag": tag})
    hub.faults["GET", WEIGHTS] = lambda *_: Reply(200, {}, DATA[::-1])
    client.check_fails(WEIGHTS, "does not have the hash")
    assert not (client.folder / "blobs" / tag).exists()
    del hub.faults["GET", WEIGHTS]
    client.check_loads()


def test_a_partial_that_no_hash_can_vouch_for_is_not_resumed(client, hub):
    hub.faults["HEAD", WEIGHTS] = with_headers({"ETag": "opaque"})
    client.partial.parent.mkdir(parents=True)
    client.partial.with_stem("opaque").write_bytes(DAMAGED)
    client.check_loads()


@pytest.mark.parametrize(
    "reply",
    [
        Reply(401, {"X-Error-Code": "GatedRepo"}),
        Reply(403, {"X-Error-Code": "GatedRepo"}),
        Reply(401, {"X-Error-Code": "RepoNotFound"}),
        Reply(404),
        Reply(200),
    ],
    ids=["no_token", "no_access", "private", "mirror", "portal"],
)
def test_a_whole_copy_serves_when_the_hub_denies_it(client, hub, reply):
    client.locate()
    # Other programs leave no marks for files that they never asked about.
    (client.folder / ".no_exist").rename(client.home / "unused")
    hub.answer = lambda _: reply
    client.check_loads()
    assert "using the cached snapshot" in client.log
    (client.snapshot / WEIGHTS).unlink()
    client.check_fails(MODEL)


def test_a_deleted_revision_is_not_served(client, hub):
    client.locate()
    hub.refs.clear()
    client.finish(client.start(), status=1)
    assert 'no revision "main"' in client.log


def test_a_copy_that_is_known_to_lack_a_file_does_not_serve(client, hub):
    client.locate()
    (client.snapshot / "chat_template.jinja").resolve().unlink()
    hub.faults["GET", "chat_template.jinja"] = lambda *_: Reply(503)
    client.finish(client.start(), status=1)
    assert "chat_template.jinja" in client.log


@pytest.mark.parametrize("calls, status", [(["description"], 0), (["description", "weights"], 1)])
def test_what_started_offline_still_does_after_a_new_commit(client, hub, calls, status):
    client.locate()
    hub.commits[NEWER] = hub.commits[COMMIT] | {WEIGHTS: DATA[::-1]}
    hub.refs["main"] = NEWER
    hub.faults["GET", WEIGHTS] = lambda *_: Reply(503)
    assert client.finish(client.start(calls), status) == {str(client.snapshot.with_name(NEWER))}
    client.env["HF_HUB_OFFLINE"] = "1"
    assert client.locate() == client.snapshot

    hub.faults.clear()
    for client.env["HF_HUB_OFFLINE"] in "01":
        assert client.locate().name == NEWER


def test_a_cache_without_links(client):
    client.env["HF_HUB_DISABLE_SYMLINKS"] = "1"
    client.check_loads()
    assert not any(file.is_symlink() for file in client.folder.rglob("*"))
