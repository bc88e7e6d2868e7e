"""Installs Outrider with pip into clean environments, from a wheel and from a git URL."""

import email
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.answers import ask
from support.installed import build_plugin, dead_links, run
from support.paths import ROOT
from support.server import Server

# What a wheel may expect of any Linux.
SYSTEM_LIBRARIES = r"(ld-linux.*|lib(c|dl|gcc_s|m|pthread|resolv|rt|stdc\+\+|z))\.so\.\d"


@pytest.fixture(scope="module")
def like_the_build(build_dir):
    """An environment with the settings of the tests' own build, so that ccache has every object."""
    if not (build_dir / "build.ninja").exists():
        pytest.skip("only the programs of a build are here")
    cache = (build_dir / "CMakeCache.txt").read_text()
    compiler = re.search(r"(?m)^CMAKE_CXX_COMPILER:\w+=(.*)", cache)[1]
    return os.environ | {"CXX": compiler, "OUTRIDER_WERROR": "ON", "SKBUILD_BUILD_DIR": "build"}


def install(source, folder, **options):
    """Makes an environment that holds Outrider alone, and so nothing of NVIDIA's."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(*pip, "install", "--no-deps", "--no-cache-dir", source, cwd=folder, **options)
    return folder


@pytest.fixture(scope="module")
def from_wheel(like_the_build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(ROOT / "tools/wheel", "--quick", folder, env=like_the_build)
    [wheel] = folder.glob("outrider-*-py3-none-manylinux_*.whl")
    return install(wheel, folder / "environment")


@pytest.fixture(scope="module")
def from_git(like_the_build, tmp_path_factory):
    return install(f"git+{ROOT.as_uri()}", tmp_path_factory.mktemp("git"), env=like_the_build)


@pytest.fixture(scope="module")
def prefix(from_wheel):
    """As the manual finds it."""
    ask_python = [from_wheel / "bin/python", "-c", "import outrider; print(outrider.PREFIX)"]
    return Path(run(*ask_python, cwd=from_wheel).strip())


def libraries_of(file):
    return dict(re.findall(r"(\S+) => (not found|\S+)", run("ldd", file)))


@pytest.mark.parametrize("environment", ["from_wheel", "from_git"])
def test_it_speculates_with_no_flag_and_nothing_of_cudas(request, environment, smollm2):
    flags = [smollm2("135M"), "--device", "cpu", "--max-model-len", 256]
    with Server(request.getfixturevalue(environment), *flags) as server:
        text = "ant bee cat dog eel fox\n" * 2 + "ant"
        answer = ask(server, text, max_tokens=12, speculation={"fixed": True})
        assert answer == ask(server, text, max_tokens=12, speculation={"max_draft_tokens": 0})
        assert answer.speculation["accepted_tokens"] > 5
        loaded = Path(f"/proc/{server.process.pid}/maps").read_text()
        assert "liboutrider_suffix.so" in loaded and str(ROOT) not in loaded
        assert not re.search("libcuda|libcublas|cuda_device", loaded)


def test_the_wheel_brings_its_libraries(prefix):
    for file in [prefix / "bin/outrider", *prefix.glob("lib/outrider/*.so")]:
        for name, path in libraries_of(file).items():
            assert path.startswith(str(prefix)) or re.fullmatch(SYSTEM_LIBRARIES, name), file


def test_each_of_them_has_a_notice(prefix):
    [notices] = prefix.parent.glob("outrider-*.dist-info/licenses/bundled")
    licences = dict(re.findall(r"(?m)^(lib\S+): (\S+),", (notices / "NOTICE").read_text()))
    bundled = {re.sub(r"-\w{8}\.", ".", file.name) for file in prefix.parent.glob("*.libs/*")}
    assert bundled and bundled == set(licences)
    assert all((notices / file).stat().st_size > 0 for file in licences.values())


def test_the_gpus_libraries_come_from_nvidias_wheels(prefix):
    device = prefix / "lib/liboutrider_cuda_device.so"
    if not device.exists() or "libcublasLt.so.13" not in libraries_of(device):
        pytest.skip("this build has no CUDA 13")
    # PyTorch has brought the same wheels to the tests' environment, which saves a large download.
    [metadata] = prefix.parent.glob("outrider-*.dist-info/METADATA")
    for line in email.message_from_string(metadata.read_text()).get_all("Requires-Dist"):
        if not (needed := Requirement(line)).marker:
            assert importlib.metadata.version(needed.name) in needed.specifier
    nvidia = prefix.parent / "nvidia"
    nvidia.symlink_to(Path(sysconfig.get_path("purelib")) / "nvidia")
    search_path = re.search(r"path: \[(.*)\]", run("readelf", "--dynamic", device))[1]
    folders = [Path(f.replace("$ORIGIN", str(device.parent))) for f in search_path.split(":")]
    assert any((folder / "libnccl.so.2").exists() for folder in folders)
    assert (
        Path(libraries_of(device)["libcublasLt.so.13"]).resolve().is_relative_to(nvidia.resolve())
    )


def test_a_plugin_builds_against_it(from_wheel, prefix, tiny):
    source = from_wheel.parent / "recall"
    if not source.exists():
        build_plugin(shutil.copytree(prefix / "share/doc/outrider/examples/recall", source), prefix)
    plugin = ["--plugin", source / "build/librecall.so", "--spec-method", "recall"]
    run(from_wheel / "bin/outrider", "check", *tiny, *plugin)


def test_its_manual_has_no_dead_link(prefix):
    assert dead_links(prefix / "share/doc/outrider") == []


@pytest.mark.parametrize("command", ["outrider-train", "outrider-invent-prompts"])
def test_the_trainers_commands_need_the_extra(from_wheel, command):
    program = from_wheel / "bin" / command
    result = subprocess.run([program, "--help"], capture_output=True, text=True)
    assert result.returncode == 1 and "[train]" in result.stderr
    with_extra = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}
    assert run(program, "--help", env=with_extra).startswith(f"usage: {command} ")
