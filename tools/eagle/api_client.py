"""Sends many requests to an Outrider server at once."""

import json
import queue
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from console import Failure, say

Json = dict[str, Any]
# A request may wait behind hundreds of others.
TIMEOUT_SECONDS = 3600
RETRY_PAUSES_SECONDS = (0, 0.5, 2)
REASONS_SHOWN = 5


class Refusal(Failure):
    """The server answered one request with an error."""


class Client:
    """Raises Failure whenever the server cannot be reached, after a few tries."""

    def __init__(self, base_url: str, api_key: str | None, concurrency: int) -> None:
        if "@" in base_url:
            raise Failure("--base-url must not have a user or a password: give --api-key")
        self._url = urlsplit(base_url if "://" in base_url else f"http://{base_url}")
        if self._url.scheme not in ("http", "https") or not self._url.netloc:
            raise Failure(f"--base-url must look like http://HOST:PORT, not {base_url}")
        self._prefix = self._url.path.rstrip("/").removesuffix("/v1")
        self._concurrency = concurrency
        self._headers = {"Content-Type": "application/json"}
        self._api_key = api_key
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"

    def served_model(self) -> str:
        """The folder or hub name that the server loaded."""
        return str(self.ask("/v1/models")["data"][0]["root"])

    def context_length(self) -> int | None:
        length: int | None = self.ask("/v1/models")["data"][0].get("max_model_len")
        return length

    def ask(self, route: str, body: Json | None = None) -> Json:
        with closing(self._connect()) as connection:
            return self._exchange(connection, route, body)

    def ask_all(self, requests: Sequence[tuple[str, Json]]) -> Iterator[tuple[int, Json | Refusal]]:
        """Yields the index of each (route, body) with its outcome, in the order of arrival."""
        waiting: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        arrived: queue.SimpleQueue[tuple[int, Json | Exception]] = queue.SimpleQueue()
        abandoned = threading.Event()

        def work(connection: HTTPConnection) -> None:
            with closing(connection):
                while (index := waiting.get()) is not None and not abandoned.is_set():
                    try:
                        arrived.put((index, self._exchange(connection, *requests[index])))
                    except Exception as error:
                        arrived.put((index, error))

        workers = min(self._concurrency, len(requests))
        for task in [*range(len(requests)), *[None] * workers]:
            waiting.put(task)
        try:
            # Daemons, unlike an executor's threads, so that Ctrl-C waits for no answer.
            for _ in range(workers):
                threading.Thread(target=work, args=[self._connect()], daemon=True).start()
            for _ in requests:
                index, outcome = arrived.get()
                if not isinstance(outcome, dict | Refusal):
                    raise outcome
                yield index, outcome
        finally:
            abandoned.set()

    def _connect(self) -> HTTPConnection:
        kind = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        try:
            return kind(self._url.netloc, timeout=TIMEOUT_SECONDS)
        except HTTPException as error:
            raise Failure(f"bad --base-url: {error}") from error

    def _exchange(self, connection: HTTPConnection, route: str, body: Json | None) -> Json:
        method, payload = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        for pause in (0, *RETRY_PAUSES_SECONDS):
            time.sleep(pause)
            try:
                connection.request(method, self._prefix + route, payload, self._headers)
                response = connection.getresponse()
                text = response.read()
            except (OSError, HTTPException) as error:
                connection.close()
                problem = Failure(f"no answer from {self._url.geturl()}: {error}")
                continue
            if self._api_key and response.status != HTTPStatus.OK:
                text = text.replace(self._api_key.encode(), b"<hidden>")
            try:
                reply: Json = json.loads(text)
                if response.status == HTTPStatus.OK:
                    return reply
                reason = reply["error"]["message"]
            except (ValueError, LookupError, TypeError):
                reason = f"not the OpenAI API: {text[:80]!r}"
            problem = Refusal(f"{route} gave {response.status}: {reason}")
            if response.status != HTTPStatus.SERVICE_UNAVAILABLE:
                break
        raise problem


def report_refusals(refusals: Sequence[tuple[str, Refusal]]) -> None:
    """Sums up failed requests by reason. Each comes with a name for what was asked."""
    if not refusals:
        return
    say(f"Failed requests: {len(refusals)}")
    example = {str(refusal): name for name, refusal in refusals}
    reasons = Counter(str(refusal) for _, refusal in refusals)
    for reason, count in reasons.most_common(REASONS_SHOWN):
        say(f"  {count}, such as {example[reason]}: {reason}")
    if len(reasons) > REASONS_SHOWN:
        say(f"  and {len(reasons) - REASONS_SHOWN} more reasons")
