"""Installs Outrider outside the checkout, and builds and runs plugins against that alone."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support.answers import ask
from support.installed import build_plugin, dead_links, run
from support.paths import ROOT
from support.server import Server

PROJECTS = ["examples/recall", "examples/state_head", "examples/successor", "tests/sdk/proposers"]


@pytest.fixture(scope="module")
def packages(build_dir, tmp_path_factory):
    if not (build_dir / "CPackConfig.cmake").exists():
        pytest.skip("only the programs of a build are here")
    folder = tmp_path_factory.mktemp("packages")
    run("cpack", "-B", folder, cwd=build_dir)
    return folder


@pytest.fixture(scope="module")
def prefix(packages):
    """The tarball, unpacked and moved."""
    [tarball] = packages.glob("*.tar.gz")
    run("tar", "-xf", tarball, cwd=packages)
    return (packages / tarball.name.removesuffix(".tar.gz")).rename(packages / "moved")


@pytest.fixture(scope="module")
def libraries(prefix, packages):
    for project in PROJECTS:
        build_plugin(shutil.copytree(ROOT / project, packages / Path(project).name), prefix)
    return [f"--plugin={library}" for library in packages.glob("*/build/lib*.so")]


def test_nothing_is_loaded_from_the_checkout(prefix):
    for file in [prefix / "bin/outrider", *prefix.glob("lib/**/*.so")]:
        found = run("ldd", file)
        assert str(ROOT) not in found and "not found" not in found
    assert f"{prefix}/lib/outrider/" in run(prefix / "bin/outrider", "plugins")


def test_the_manual_has_no_dead_link(prefix):
    assert dead_links(prefix / "share/doc/outrider") == []


def test_the_deb_has_the_same_files_and_names_its_libraries(packages, prefix):
    [deb] = packages.glob("*.deb")
    assert "libprotobuf" in run("dpkg-deb", "--field", deb, "Depends")
    run("dpkg-deb", "--extract", deb, packages / "root")

    def files(folder):
        return sorted(file.relative_to(folder) for file in folder.rglob("*"))

    assert files(packages / "root/usr") == files(prefix)


def test_a_project_may_enable_cuda_itself(build_dir, prefix):
    cache = (build_dir / "CMakeCache.txt").read_text()
    if "OUTRIDER_HAS_CUDA:INTERNAL=ON" not in cache:
        pytest.skip("this build has no CUDA")
    source = shutil.copytree(ROOT / "examples/successor", prefix.parent / "own/successor")
    project = source / "CMakeLists.txt"
    project.write_text(project.read_text().replace("LANGUAGES CXX", "LANGUAGES CXX CUDA"))
    nvcc = re.search(r"(?m)^CMAKE_CUDA_COMPILER:\w+=(.*)", cache)[1]
    build_plugin(source, prefix, f"-DCMAKE_CUDA_COMPILER={nvcc}")
    assert ".nv_fatbin" in run("readelf", "--sections", source / "build/libsuccessor.so")


def test_the_first_example_serves(prefix, libraries, smollm2):
    flags = [smollm2("135M"), "--device", "cpu", "--max-model-len", 256, "--scheduler", "fcfs"]
    with Server(prefix, *flags, *libraries, "--spec-method", "recall") as server:
        text = "ant bee cat dog eel fox\n" * 2 + "ant"
        answer = ask(server, text, max_tokens=12)
        assert answer == ask(server, text, max_tokens=12, speculation={"max_draft_tokens": 0})
        assert answer.speculation["accepted_tokens"] > 5


@pytest.mark.parametrize("method", ["successor", "state_head", "medusa", "block", "learner"])
def test_the_others_pass_the_check(prefix, libraries, tiny, method):
    options = {"method": method}
    if method in ("state_head", "medusa", "block"):
        options |= {"model": str(tiny[0])} | ({"heads": 2} if method == "medusa" else {})
    run(prefix / "bin/outrider", "check", *tiny, *libraries, "-sc", json.dumps(options))
