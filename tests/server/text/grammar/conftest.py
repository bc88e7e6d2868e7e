import json
import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def asking(*command):
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def ask(fields, texts=(), walks=0, **settings):
            body = {"messages": [{"role": "user", "content": "hi"}], **fields}
            line = {"body": body, "texts": list(texts), "walks": walks, **settings}
            print(json.dumps(line), file=process.stdin, flush=True)
            answer = process.stdout.readline()
            assert answer, f"the probe died of {json.dumps(fields)}"
            return json.loads(answer)

        yield ask


@pytest.fixture(scope="module")
def grammar(probe):
    """Maps a request's fields to the probe's answer: see grammar_probe.cc."""
    with asking(probe("grammar_probe")) as ask:
        yield ask


@pytest.fixture(scope="module")
def real_grammar(probe, smollm2):
    """The same, in SmolLM2's tokens."""
    with asking(probe("grammar_probe"), smollm2("135M")) as ask:
        yield ask
