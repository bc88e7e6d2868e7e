"""Runs `outrider serve` for a measurement."""

import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

TIMEOUT_SECONDS = 300
REQUEST_LINE = re.compile(" prompt tokens, | Refused ")

Body = dict[str, Any]


@contextmanager
def serve(program: str, *flags: str, launcher: Sequence[str] = ()) -> Iterator[tuple[int, int]]:
    """Gives its port and process id. It must exit cleanly at the end; if not, its log is shown."""
    command = [*launcher, program, "serve", *flags, "--port", "0"]
    with (
        tempfile.NamedTemporaryFile() as errors,
        subprocess.Popen(command, stderr=errors) as server,
    ):
        log = Path(errors.name)
        try:
            while not (ports := re.findall(rb"Listening on \S+:(\d+)\n", log.read_bytes())):
                if server.poll() is not None:
                    raise RuntimeError("the server did not start")
                time.sleep(0.05)
            yield int(ports[0]), server.pid
            server.terminate()
            if code := server.wait(TIMEOUT_SECONDS):
                raise RuntimeError(f"the server exited with {code}")
        except BaseException:
            server.kill()
            lines = log.read_text(errors="replace").splitlines(keepends=True)
            sys.stderr.writelines(line for line in lines if not REQUEST_LINE.search(line))
            raise


def memory_mib(pid: int, field: str) -> float:
    """`field` is VmRSS for what is resident, and VmHWM for the most that ever was."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) / 1024


def route(body: Body) -> str:
    return "/v1/chat/completions" if "messages" in body else "/v1/completions"


def read_metrics(port: int) -> dict[str, float]:
    """The speculation metrics that vLLM has, by the ends of their names, and any `position`."""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    pattern = r'(?m)^vllm:spec_decode_(\w+)\{(?:.*position="(\d+)")?.*\} (\S+)$'
    return {name + position: float(value) for name, position, value in re.findall(pattern, text)}


def post(port: int, path: str, **body: Any) -> Any:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", path, json.dumps(body))
        response = json.load(connection.getresponse())
    if "error" in response:
        raise RuntimeError(response["error"]["message"])
    return response


def read_questions(file: Path) -> list[Any]:
    """Spec-Bench's form: on each line, an object with a `category` and a list of `turns`."""
    lines = file.read_text(encoding="utf-8-sig").split("\n")
    return [json.loads(line) for line in lines if line.strip()]
