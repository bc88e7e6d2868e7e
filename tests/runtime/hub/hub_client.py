"""Runs hub_probe against a mock hub, and looks at its cache."""

import json
import random
import subprocess
from pathlib import Path

from runtime.hub.mock_hub import etag

MODEL = "acme/tiny"
COMMIT, NEWER = "a" * 40, "b" * 40
TOKEN = "hf_made_up"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
TORCH, TORCH_INDEX = "pytorch_model.bin", "pytorch_model.bin.index.json"
DATA = random.Random(0).randbytes(100_000)
DESCRIPTION = {"config.json": b"{}", "tokenizer.json": b"[1]", "chat_template.jinja": b"hi"}
UNWANTED = {TORCH: b"no", "consolidated.safetensors": b"no"}


class Client:
    def __init__(self, program, home, hub):
        self.program = program
        self.home = home
        self.cache = home / "hub"
        self.folder = self.cache / "models--acme--tiny"
        self.snapshot = self.folder / "snapshots" / COMMIT
        self.partial = self.folder / "blobs" / f"{etag(DATA)}.incomplete"
        self.env = {"HF_HOME": str(home), "HF_ENDPOINT": hub.url + "/"}

    def start(self, calls=("description", "weights"), model=MODEL, revision="", **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [self.program, model, revision, *calls]
        return subprocess.Popen(command, env=self.env, cwd=self.home, text=True, **streams)

    def finish(self, process, status=0):
        out, self.log = process.communicate(timeout=60)
        assert process.returncode == status, self.log
        return set(out.splitlines())

    def locate(self, *calls, **options):
        """The one folder that all the calls return."""
        (folder,) = self.finish(self.start(*calls, **options))
        return Path(folder)

    def check_loads(self):
        assert contents(self.locate()) == DESCRIPTION | {WEIGHTS: DATA}
        assert not list(self.folder.rglob("*.incomplete"))

    def check_fails(self, *parts, **options):
        self.finish(self.start(**options), status=1)
        for part in parts:
            assert part in self.log.splitlines()[-1]
        assert TOKEN not in self.log
        assert not (self.snapshot / WEIGHTS).exists()


def contents(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def cut_after(count):
    def fault(_, reply):
        reply.body = reply.body[:count]

    return fault


def with_headers(headers):
    return lambda _, reply: reply.headers.update(headers)


def shard(hub, *names):
    files = hub.commits[COMMIT]
    del files[WEIGHTS]
    files[INDEX] = json.dumps({"weight_map": {name: name for name in names}}).encode()
    files.update({name: name.encode() for name in names})
