"""tools/tidy.py finds a fault in any source of a group, also after the group has passed."""

import shutil
import subprocess
import sys

import pytest

from support.installed import run
from support.paths import ROOT

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(Group LANGUAGES CXX)
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_library(group core/first.cc core/last.cc)
"""
FAULTS = {
    "modernize-use-nullptr": "int* Nothing() { return 0; }\n",
    "readability-identifier-naming": "class lower_case {};\n",
    "misc-unused-using-decls": "namespace other {\nint Unused();\n}\nusing other::Unused;\n",
}


@pytest.mark.parametrize("source", ["first", "last"])
@pytest.mark.parametrize("check", FAULTS)
def test_a_planted_fault_fails(tmp_path, monkeypatch, source, check):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for folder in "core", "tools":
        (tmp_path / folder).mkdir()
    for file in ".clang-tidy", ".gitignore", "tools/tidy.py":
        shutil.copy(ROOT / file, tmp_path / file)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    for name in "first", "last":
        (tmp_path / f"core/{name}.cc").write_text(f"int {name.title()}() {{ return 1; }}\n")
    run("git", "init", tmp_path)
    run("cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path / "build")
    command = [sys.executable, tmp_path / "tools/tidy.py"]
    assert "1 of 1 groups are clean" in run(*command)

    with (tmp_path / f"core/{source}.cc").open("a") as file:
        file.write(FAULTS[check])
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"core/{source}.cc:" in result.stdout and f"[{check}" in result.stdout
