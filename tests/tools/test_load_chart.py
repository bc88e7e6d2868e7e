"""The chart of speed-up against load."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support.paths import ROOT

PROGRAM = ROOT / "tools" / "benchmark" / "load_chart.py"


def chart(tmp_path, *texts):
    files = [tmp_path / f"{index}.json" for index in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    command = [sys.executable, PROGRAM, *files, "--output", tmp_path / "load.svg"]
    return subprocess.run(command, capture_output=True, text=True)


def results(target, acceptance):
    cells = [
        {"target": target, "what": f"{streams} streams, acceptance {acceptance}: tok/s / off"}
        | {"value": 1.5, "fixed_3": 0.8}
        for streams in (1, 77)
    ]
    return json.dumps({"results": [*cells, {"target": "decode", "what": "a step", "value": 1}]})


def test_runs_are_joined_into_one_chart(tmp_path):
    result = chart(tmp_path, results("load-eagle", "0.4"), results("load-draft", "mix"))
    assert result.returncode == 0, result.stderr
    texts = set(ElementTree.parse(tmp_path / "load.svg").getroot().itertext())
    assert {"EAGLE-3 head", "1B draft model", "acceptance 0.4", "acceptance mix", "77"} <= texts
    assert {"off", "fixed at 3", "adaptive"} <= texts


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "0.json"), ("[]", "0.json"), ('{"results": []}', "no cell")]
)
def test_other_files_are_refused(tmp_path, text, cause):
    result = chart(tmp_path, text)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert cause in line
