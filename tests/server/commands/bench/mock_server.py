"""An OpenAI server that answers at once and keeps what it was sent."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        if self.path == "/v1/models":
            self.reply(200, json.dumps({"data": [{"id": "mock"}]}))
        else:
            self.reply(200 if self.server.metrics else 404, self.server.metrics)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not body.get("stream"):
            self.reply(400 if "messages" in body and not self.server.chats else 200, "{}")
            return
        # The sweep's requests have a seed, and the greeting before them has none.
        if "seed" in body:
            self.server.seen.append(body | {"path": self.path, "at": time.monotonic()})
            if refusal := self.server.before_answer(body):
                self.reply(503, json.dumps({"error": {"message": refusal}}))
                return
        drafts = body.get("speculation", {}).get("max_draft_tokens") != 0
        counts = {"steps": 20, "drafted_tokens": 100, "accepted_tokens": self.server.accepted}
        ours = {"speculation": counts if drafts else {}} if self.server.is_outrider else {}
        events = [
            {"choices": [{"text": "a"}]},
            {"choices": [{"text": "b", "finish_reason": "stop"}]},
            {"usage": {"completion_tokens": 2} | ours},
        ]
        self.reply(200, "".join(f"data: {json.dumps(event)}\n\n" for event in events))


@contextmanager
def mock_server():
    """`before_answer` may wait, or return a message with which to refuse the request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.seen, server.chats, server.accepted = [], True, 70
        server.is_outrider, server.metrics = True, ""
        server.before_answer = lambda body: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
