"""LocateModel against a mock hub."""

import fcntl
import os
import pty
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download

from runtime.hub.hub_client import (
    COMMIT,
    DATA,
    DESCRIPTION,
    INDEX,
    MODEL,
    NEWER,
    TOKEN,
    TORCH,
    TORCH_INDEX,
    WEIGHTS,
    contents,
    cut_after,
    shard,
    with_headers,
)
from runtime.hub.mock_hub import MockHub, Reply, etag


def test_paths_never_reach_the_hub(client, hub):
    (client.home / MODEL).mkdir(parents=True)
    assert client.locate() == Path(MODEL)
    for path in ["./tiny", "../tiny", "/tiny", "~/tiny", "a/b/c", "tiny", "tiny/"]:
        client.check_fails(path, "does not exist", model=path)
    (client.home / "q4.gguf").touch()
    client.check_fails("is a file", model="q4.gguf")
    assert not hub.requests


def test_downloads_only_what_is_asked_for(client):
    assert contents(client.locate(["description"])) == DESCRIPTION
    client.check_loads()
    assert f"{WEIGHTS}: 100% of 100.0 kB" in client.log


def test_draws_a_bar_on_a_terminal(client):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        client.locate(stderr=terminal)
        shown = screen.read(65536)
    assert b"\rtokenizer.json" in shown and b"[##########] 100%" in shown


def test_a_warm_start_asks_one_question(client, hub):
    client.locate()
    hub.requests.clear()
    client.check_loads()
    assert [(r.method, r.name) for r in hub.requests] == [("HEAD", "config.json")]


def test_a_bare_404_is_not_remembered(client, hub):
    hub.faults["HEAD", "tokenizer.json"] = lambda *_: Reply(404)
    assert "tokenizer.json" not in contents(client.locate())
    hub.faults.clear()
    client.check_loads()


def test_shards(client, hub):
    names = ["one.safetensors", "sub folder/two#.safetensors"]
    shard(hub, *names)
    assert contents(client.locate()).keys() == {*DESCRIPTION, INDEX, *names}
    (client.snapshot / names[0]).resolve().unlink()
    client.env["HF_HUB_OFFLINE"] = "1"
    client.check_fails(names[0], "HF_HUB_OFFLINE")
    del client.env["HF_HUB_OFFLINE"]
    assert (client.locate() / names[0]).read_text() == names[0]


def test_weights_keep_to_the_description_when_the_branch_moves(client, hub):
    hub.commits[NEWER] = hub.commits[COMMIT] | {"config.json": b"{ }"}
    process = client.start(["description", "wait", "weights"], stdin=subprocess.PIPE)
    assert process.stdout.readline() == f"{client.snapshot}\n"
    hub.refs["main"] = NEWER
    assert client.locate().name == NEWER
    assert client.finish(process) == {str(client.snapshot)}
    assert hub.downloads(WEIGHTS) == [None]


@pytest.mark.parametrize("revision", ["refs/pr/1", COMMIT])
def test_revisions(client, hub, revision):
    hub.refs = {"refs/pr/1": COMMIT}
    assert client.locate(revision=revision) == client.snapshot
    client.env["HF_HUB_OFFLINE"] = "yes"
    assert client.locate(revision=revision) == client.snapshot


def test_resumes_for_as_long_as_it_gets_further(client, hub):
    hub.faults["GET", WEIGHTS] = cut_after(10_000)
    client.check_loads()
    assert hub.downloads(WEIGHTS) == [None] + [f"bytes={n}0000-" for n in range(1, 10)]


def test_gives_up_and_resumes_at_the_next_start(client, hub):
    def fault(request, reply):
        return Reply(503) if request.headers["Range"] else cut_after(500)(request, reply)

    hub.faults["GET", WEIGHTS] = fault
    client.check_fails(WEIGHTS, "HTTP 503")
    assert len(hub.downloads(WEIGHTS)) == 6
    assert client.partial.read_bytes() == DATA[:500]
    hub.faults.clear()
    client.check_loads()
    assert hub.downloads(WEIGHTS)[6:] == ["bytes=500-"]


def test_resumes_after_a_stall(client, hub):
    def fault(request, reply):
        if not request.headers["Range"]:
            reply.body, reply.stall = DATA[:500], True

    hub.faults["GET", WEIGHTS] = fault
    client.env["HF_HUB_DOWNLOAD_TIMEOUT"] = "1"
    client.check_loads()
    assert hub.downloads(WEIGHTS) == [None, "bytes=500-"]


@pytest.mark.parametrize(
    "reply",
    [Reply(200, {}, DATA), Reply(206, {"Content-Range": "bytes 0-99999/100000"}, DATA), Reply(416)],
    ids=["ignores_range", "wrong_range", "refuses_range"],
)
def test_starts_again_if_the_server_cannot_resume(client, hub, reply):
    client.partial.parent.mkdir(parents=True)
    client.partial.write_bytes(DATA[:500])
    hub.faults["GET", WEIGHTS] = lambda request, _: reply if request.headers["Range"] else None
    client.check_loads()
    assert hub.downloads(WEIGHTS)[0] == "bytes=500-"


@pytest.mark.parametrize("body", [DATA[:-1], DATA + b"!"], ids=["short", "long"])
@pytest.mark.parametrize("declared", [True, False])
def test_refuses_the_wrong_size(client, hub, body, declared):
    headers = {"Content-Length": len(body)} if declared else {}
    hub.faults["GET", WEIGHTS] = lambda *_: Reply(200, headers, body)
    client.check_fails(WEIGHTS, "100000")


def test_an_interrupted_description_is_not_used_offline(client, hub):
    hub.faults["GET", "tokenizer.json"] = cut_after(0)
    client.check_fails("tokenizer.json", revision=COMMIT)
    client.env["HF_HUB_OFFLINE"] = "1"
    client.check_fails("not in the cache", calls=["description"], revision=COMMIT)


@pytest.mark.parametrize("linked", [True, False])
def test_the_token_stays_with_the_hub(client, hub, linked):
    def moved(request, _):
        if request.revision == "moved":
            return None
        return Reply(307, {"Location": f"/{MODEL}/resolve/moved/config.json", "Content-Length": 0})

    (client.home / "token").write_text(TOKEN + "\n")
    hub.refs["moved"] = COMMIT
    with MockHub(hub.commits) as storage:
        headers = {"Location": f"{storage.url}/x/resolve/main/{WEIGHTS}", "Content-Length": 0}
        if linked:
            headers |= {"X-Linked-Size": len(DATA), "X-Linked-Etag": f'"{etag(DATA)}"'}
        for method in ["HEAD", "GET"]:
            hub.faults[method, "config.json"] = moved
            hub.faults[method, WEIGHTS] = lambda *_: Reply(302, headers)
        storage.faults["GET", WEIGHTS] = cut_after(60_000)
        client.check_loads()
    assert {r.headers["Authorization"] for r in hub.requests} == {f"Bearer {TOKEN}"}
    assert {r.headers["Authorization"] for r in storage.requests} == {None}
    assert [r.method for r in storage.requests] == ["HEAD"] * (not linked) + ["GET", "GET"]
    assert TOKEN not in client.log


@pytest.mark.parametrize(
    "status, code, message",
    [
        (401, "RepoNotFound", "check the name"),
        (401, "", "token (HF_TOKEN) is valid"),
        (403, "GatedRepo", "is gated"),
        (403, "", "HTTP 403"),
        (404, "RevisionNotFound", 'no revision "main"'),
        (404, "EntryNotFound", "has no config.json"),
        (404, "", "not found"),
        (429, "", "HTTP 429"),
    ],
)
def test_refusals(client, hub, status, code, message):
    client.env["HF_TOKEN"] = TOKEN
    hub.faults["HEAD", "config.json"] = lambda *_: Reply(status, {"X-Error-Code": code})
    client.check_fails(MODEL, message)
    assert len(hub.requests) == (6 if status == 429 else 1)


def test_a_model_without_weights(client, hub):
    del hub.commits[COMMIT][WEIGHTS], hub.commits[COMMIT][TORCH]
    client.check_fails("has no model.safetensors or pytorch_model.bin")


@pytest.mark.parametrize(
    "weights",
    [{TORCH: DATA}, {"1.bin": DATA, TORCH_INDEX: b'{"weight_map": {"w": "1.bin"}}'}],
    ids=["single", "sharded"],
)
def test_a_model_without_safetensors(client, hub, weights):
    hub.commits[COMMIT] = DESCRIPTION | weights | {"training_args.bin": b"no"}
    assert contents(client.locate()) == DESCRIPTION | weights
    hub.requests.clear()
    client.locate()
    client.env["HF_HUB_OFFLINE"] = "1"
    assert client.locate() == client.snapshot
    assert [(r.method, r.name) for r in hub.requests] == [("HEAD", "config.json")]
    (client.folder / "blobs" / etag(DATA)).unlink()
    client.check_fails(next(iter(weights)), "HF_HUB_OFFLINE")


def test_a_cached_pytorch_file_serves_only_until_safetensors_arrive(client, hub):
    client.locate(["description"])
    (client.snapshot / TORCH).write_bytes(b"left by another program")
    shard(hub, "one.safetensors")
    hub.faults["HEAD", WEIGHTS] = lambda *_: Reply(503)
    assert contents(client.locate()).keys() == {*DESCRIPTION, TORCH}
    hub.faults = {("HEAD", "one.safetensors"): lambda *_: Reply(503)}
    client.check_fails("one.safetensors", "HTTP 503")
    hub.faults.clear()
    assert "one.safetensors" in contents(client.locate())


def test_a_full_disk(client, hub):
    hub.faults["HEAD", WEIGHTS] = with_headers({"Content-Length": 2**60})
    client.check_fails("disk is too full", WEIGHTS)
    assert not hub.downloads(WEIGHTS)


def test_an_unusable_cache(client):
    client.cache.touch()
    client.check_fails("cannot use the cache", str(client.cache))


def test_names_from_the_server_stay_in_the_cache(client, hub):
    client.check_fails("not a branch", revision="../../../out")
    for header, message in [("ETag", "no valid ETag"), ("X-Repo-Commit", "no valid commit")]:
        hub.faults["HEAD", "config.json"] = with_headers({header: "../../../out"})
        client.check_fails(message)
    hub.faults.clear()
    shard(hub, "../../../../out.safetensors")
    client.check_fails(INDEX, "inside the model's folder")
    assert os.listdir(client.home) == ["hub"]


@pytest.mark.parametrize(
    "name, value",
    [("HF_TOKEN", f"{TOKEN}\nX: y"), ("HF_ENDPOINT", "mirror"), ("HF_HUB_ETAG_TIMEOUT", "soon")],
)
def test_bad_settings(client, name, value):
    client.env[name] = value
    client.check_fails(name)


def test_offline(client, hub):
    client.locate(["description"])
    hub.requests.clear()
    client.env["HF_HUB_OFFLINE"] = "True"
    assert client.locate(["description"]) == client.snapshot
    client.check_fails(WEIGHTS, "HF_HUB_OFFLINE")
    assert not hub.requests


def test_only_a_complete_snapshot_stands_in_for_the_hub(client, hub, dead_endpoint):
    client.locate(["description"])
    client.env["HF_ENDPOINT"] = dead_endpoint
    client.check_fails(WEIGHTS, dead_endpoint)
    client.env["HF_ENDPOINT"] = hub.url
    client.locate()
    client.env["HF_ENDPOINT"] = dead_endpoint
    client.check_loads()
    assert "using the cached snapshot" in client.log
    assert "trying again" not in client.log


def test_two_processes_download_once(client, hub):
    client.locate(["description"])
    with open(client.cache / ".locks" / client.folder.name / f"{etag(DATA)}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        processes = [client.start(), client.start()]
        for process in processes:
            assert "Waiting for another process" in process.stderr.readline()
    for process in processes:
        assert client.finish(process) == {str(client.snapshot)}
    client.check_loads()
    assert hub.downloads(WEIGHTS) == [None]


def test_huggingface_hub_reads_our_cache(client, hub):
    ours = client.locate()
    theirs = snapshot_download(
        MODEL, cache_dir=client.cache, endpoint=hub.url, local_files_only=True
    )
    assert Path(theirs) == ours
    scan = scan_cache_dir(client.cache)
    assert not scan.warnings
    assert [(repo.nb_files, list(repo.refs)) for repo in scan.repos] == [(4, ["main"])]


def test_we_read_the_cache_of_huggingface_hub(client, hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    for name in [*DESCRIPTION, WEIGHTS]:
        hf_hub_download(MODEL, name, cache_dir=client.cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    for offline in ["1", "0"]:
        client.env["HF_HUB_OFFLINE"] = offline
        client.check_loads()
    assert {r.method for r in hub.requests} == {"HEAD"}
