import json
import subprocess

import pytest


@pytest.fixture(scope="module")
def render(probe):
    """Renders `source=` or `folder=` in the probe, and gives {"text": ...} or {"error": ...}."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([probe("chat_template_probe")], **pipes) as process:

        def ask(variables, **template):
            request = json.dumps({"variables": variables, **template}, default=str)
            process.stdin.write(request.encode() + b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield ask
    assert process.returncode == 0
