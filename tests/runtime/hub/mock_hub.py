"""A model hub on loopback, which a test can make misbehave."""

import hashlib
import threading
from collections import namedtuple
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

Request = namedtuple("Request", "method revision name headers")


@dataclass
class Reply:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    # The connection stays open, silent, after the body.
    stall: bool = False


def etag(contents):
    return hashlib.sha256(contents).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        revision, name = map(unquote, self.path.split("/resolve/")[1].split("/", 1))
        request = Request(self.command, revision, name, self.headers)
        hub.requests.append(request)
        reply = hub.answer(request)
        if fault := hub.faults.get((self.command, name)):
            reply = fault(request, reply) or reply
        self.send_response(reply.status)
        for key, value in reply.headers.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body)
        if reply.stall:
            self.rfile.read(1)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class MockHub(ThreadingHTTPServer):
    def __init__(self, commits):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # Maps a commit to its files, each a name and its bytes.
        self.commits = commits
        self.refs = {"main": next(iter(commits))}
        # Maps (method, file name) to a function(request, reply) that edits or replaces the reply.
        self.faults = {}
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, request):
        commit = self.refs.get(request.revision, request.revision)
        if commit not in self.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": commit}
        contents = self.commits[commit].get(request.name)
        if contents is None:
            return Reply(404, headers | {"X-Error-Code": "EntryNotFound"})
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        headers |= {"ETag": f'"{etag(contents)}"', "Content-Length": len(contents) - start}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(contents) - 1}/{len(contents)}"
        return Reply(206 if start else 200, headers, contents[start:])

    def downloads(self, name):
        """The Range header of each GET of this file."""
        return [r.headers["Range"] for r in self.requests if (r.method, r.name) == ("GET", name)]
