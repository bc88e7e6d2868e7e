"""guidellm, run as its manual says."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.server import TIMEOUT_SECONDS


def test_guidellm_completes_every_request(ngram, tmp_path):
    pytest.importorskip("guidellm")
    report = tmp_path / "report.json"
    command = [
        *(Path(sys.executable).with_name("guidellm"), "run", "--disable-console"),
        *("--backend", f"kind=openai_http,target={ngram.url}"),
        *("--profile", "kind=concurrent,streams=3"),
        *("--constraint", "kind=max_requests,count=6"),
        *("--data", "kind=synthetic_text,prompt_tokens=16,output_tokens=8"),
        *("--output", f"kind=json,path={report}"),
    ]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=TIMEOUT_SECONDS)
    [benchmark] = json.loads(report.read_text())["benchmarks"]
    requests = benchmark["requests"]
    assert requests["errored"] == []
    assert [request["output_tokens"] for request in requests["successful"]] == [8] * 6
    assert all(request["time_to_first_token_ms"] > 0 for request in requests["successful"])
