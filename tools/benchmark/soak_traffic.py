"""The soak's clients: well-formed, heavy, impatient and malformed ones."""

import http.client
import json
import random
import select
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

from serving import TIMEOUT_SECONDS, Body, route

WORDS = ["ab ", "abc ", "x", "é", "🦩", "\n"]
OPTIONS: list[Body] = [
    {"top_p": 0.7},
    {"top_k": 5},
    {"min_p": 0.2},
    {"repetition_penalty": 1.3},
    {"frequency_penalty": -1, "presence_penalty": 0.5},
    {"logit_bias": {"97": 8, "98": 8}},
    {"logprobs": True},
    {"echo": True, "prompt_logprobs": 2},
    {"n": 3},
    {"stop": ["a", "b ", "!"]},
    {"stop_token_ids": list(range(0, 512, 16)), "min_tokens": 1},
    {"speculation": {"max_draft_tokens": 1}},
    {"speculation": {"fixed": True}},
    {"cache_salt": "salt"},
    {"priority": -1},
    # Large enough to be parsed off the connection's thread.
    {"padding": "x" * 20000},
]
GRAMMARS: list[Body] = [
    {"guided_regex": r"(\w+\s?){1,50}"},
    {"guided_choice": ["yes", "no", "not yet"]},
    {"guided_json": {"type": "array", "items": {"type": "integer"}}},
]
# Their clients leave at any stage.
HEAVY: list[Callable[[random.Random], Body]] = [
    lambda rng: {"prompt": ["ab " * 20] * 8, "n": 128, "max_tokens": 100},
    lambda rng: {"prompt": "x" * 100, "n": 128, "echo": True, "logprobs": 5, "max_tokens": 1},
    lambda rng: {"prompt": "a few words " * 200_000},
    lambda rng: {"prompt": "x", "n": 64, "guided_regex": rf"(\S+\s*){{1,{rng.randint(190, 200)}}}"},
    lambda rng: {"prompt": "x", "guided_json": {"minLength": rng.randint(1990, 2000)}},
    lambda rng: (
        {"messages": [{"role": "assistant", "content": "x" * 200_000}]}
        | {"echo": True, "n": 32, "truncate_prompt_tokens": 8, "max_tokens": 2}
    ),
]
BAD_FIELDS: list[Body] = [
    {"max_tokens": -1},
    {"temperature": "hot"},
    {"n": 1000},
    {"logit_bias": {"9999": 1}},
    {"model": "absent"},
    {"prompt": "x" * 5000, "messages": [{"role": "user", "content": "x" * 5000}]},
    {"tools": [{}]},
]


class Fault(Exception):
    """The server did something that it must not."""


def make_body(rng: random.Random) -> Body:
    """Seeded, so that it has one right answer."""
    text = "".join(rng.choices(WORDS, k=rng.randint(1, 20)))
    body: Body = {
        "max_tokens": rng.randint(1, 48),
        "temperature": rng.choice([0, 0, 0.4, 1]),
        "seed": rng.randrange(100),
        "return_token_ids": True,
    }
    if rng.random() < 0.5:
        body["messages"] = [{"role": "user", "content": text}]
    else:
        body["prompt"] = rng.choice([text, list(text.encode()), [text, text[::-1]]])
    for option in rng.sample(OPTIONS, rng.randint(0, 3)):
        body |= option
    if "min_tokens" not in body and rng.random() < 0.15:
        body |= rng.choice(GRAMMARS)
    return body


def frame(body: Body) -> bytes:
    data = json.dumps(body).encode()
    return f"POST {route(body)} HTTP/1.1\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data


class Traffic:
    """Its methods may run on many threads at once, and raise Fault."""

    def __init__(self, port: int, seed: int) -> None:
        self._port = port
        rng = random.Random(seed)
        self._bodies = [make_body(rng) for _ in range(150)]
        # Each is asked alone, cold and with no drafts, which all later answers must match.
        self._answers = [
            self._ask(body | {"speculation": {"max_draft_tokens": 0}, "cache_salt": str(index)})
            for index, body in enumerate(self._bodies)
        ]

    def act(self, seed: int) -> None:
        rng = random.Random(seed)
        kinds: list[Callable[[random.Random], None]] = [
            self._check_answer,
            self._leave,
            self._send_bad_field,
            self._send_damaged_bytes,
            self._send_heavy_and_leave,
        ]
        rng.choices(kinds, weights=[58, 20, 10, 10, 2])[0](rng)

    def fill_the_budgets(self) -> None:
        """Large requests must come to be refused, and a small one still be answered."""
        with ExitStack() as connections:
            announcement = b"POST /v1/completions HTTP/1.1\r\nContent-Length: 2500000\r\n\r\n"
            large = [connections.enter_context(self._connect()) for _ in range(3)]
            for connection in large:
                connection.sendall(announcement)
            refused = select.select(large, [], [], TIMEOUT_SECONDS)[0]
            if not refused or not refused[0].recv(4096).startswith(b"HTTP/1.1 503"):
                raise Fault("large bodies passed their budget")
            if self._ask(self._bodies[0]) != self._answers[0]:
                raise Fault("an answer changed beside large bodies")

    def fetch(self, path: str, body: Body | None = None) -> tuple[int, str]:
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=TIMEOUT_SECONDS)
        with closing(connection):
            connection.request("POST" if body else "GET", path, body and json.dumps(body) or None)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def _ask(self, body: Body) -> dict[int, list[int]]:
        """The tokens of each choice."""
        status, text = self.fetch(route(body), body)
        if status != 200 or '{"error"' in text:
            raise Fault(f"{body} got {status}: {text}")
        events = text.removeprefix("data: ").split("\n\ndata: ")
        tokens: dict[int, list[int]] = {}
        for event in events[:-1] if body.get("stream") else [text]:
            for choice in json.loads(event)["choices"]:
                tokens.setdefault(choice["index"], []).extend(choice["token_ids"])
        return tokens

    def _check_answer(self, rng: random.Random) -> None:
        index = rng.randrange(len(self._bodies))
        body = self._bodies[index] | {"stream": rng.random() < 0.5}
        if (answer := self._ask(body)) != self._answers[index]:
            raise Fault(f"{body} gave {answer}, but {self._answers[index]} alone")

    def _leave(self, rng: random.Random) -> None:
        stream = rng.random() < 0.7
        body = rng.choice(self._bodies) | {"stream": stream, "seed": None, "max_tokens": 100}
        with self._connect() as connection:
            connection.sendall(frame(body))
            received = b""
            events = rng.randint(0, 17) if stream else 0
            while received.count(b"data: ") < events and b"[DONE]" not in received:
                if not (more := connection.recv(4096)):
                    raise Fault(f"{body} was cut off after {received!r}")
                received += more

    def _send_heavy_and_leave(self, rng: random.Random) -> None:
        with self._connect() as connection:
            connection.sendall(frame(rng.choice(HEAVY)(rng) | {"stream": rng.random() < 0.5}))
            if select.select([connection], [], [], rng.random() / 4)[0]:
                response = connection.recv(4096)
                if response[9:12] not in (b"200", b"400", b"503"):
                    raise Fault(f"a heavy request got {response!r}")
                time.sleep(rng.random() / 8)

    def _send_bad_field(self, rng: random.Random) -> None:
        body = rng.choice(self._bodies) | rng.choice(BAD_FIELDS)
        status, text = self.fetch(route(body), body)
        if status not in (400, 404) or json.loads(text)["error"]["code"] != status:
            raise Fault(f"{body} got {status}: {text}")

    def _send_damaged_bytes(self, rng: random.Random) -> None:
        data = bytearray(frame(rng.choice(self._bodies)))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(min(len(data), 300))
            data[at : at + rng.randint(0, 2)] = rng.randbytes(rng.randint(0, 2))
        with self._connect() as connection:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            if (response := connection.makefile("rb").read()).startswith(b"HTTP/1.1 5"):
                raise Fault(f"{data!r} got {response!r}")

    def _connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self._port), TIMEOUT_SECONDS)
