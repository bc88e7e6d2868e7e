"""What the program says of a GPU that it cannot use, with a stand-in for the driver."""

import re
import subprocess

import pytest

from support.answers import ask
from support.installed import run
from support.server import Server

pytestmark = pytest.mark.parametrize("device", ["cpu"])


@pytest.fixture
def flags(tiny, build_dir, tmp_path, monkeypatch):
    """They name no device. Libraries in tmp_path come before the system's."""
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{build_dir}/tests/libraries/driver:{tmp_path}")
    at = tiny.index("--device")
    return tiny[:at] + tiny[at + 2 :]


@pytest.fixture
def device_library(build_dir):
    library = build_dir / "lib/liboutrider_cuda_device.so"
    if not library.exists():
        pytest.skip("this build has no CUDA")
    return library


def refusal(build_dir, flags):
    command = [build_dir / "bin/outrider", "serve", *flags, "--device", "cuda", "--port", 0]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
    assert result.returncode == 1
    return result.stderr


def test_the_cpu_serves_after_a_warning(build_dir, flags, monkeypatch):
    monkeypatch.setenv("FAKE_VERSION", "11080")
    cause = "(the driver supports CUDA 11.8.*: install|this build has no CUDA support: install)"
    with Server(build_dir, *flags) as server:
        assert re.search(f"(?i)warn.*GPU cannot be used: {cause}", server.log)
        assert len(ask(server, [1, 2], max_tokens=2, ignore_eos=True).tokens) == 2
    with Server(build_dir, *flags, "--device", "cpu") as server:
        assert "cannot be used" not in server.log
    assert re.search(f"cannot use the GPU: {cause}", refusal(build_dir, flags))


def test_a_cublas_that_does_not_load_is_named(build_dir, flags, device_library, tmp_path):
    (tmp_path / re.search(r"libcublasLt\.so\.\d+", run("ldd", device_library))[0]).touch()
    assert re.search(r"cuBLAS \d+ does not load.*LD_LIBRARY_PATH", refusal(build_dir, flags))


def test_with_no_obstacle_the_device_is_opened(build_dir, flags, device_library):
    # CUDA's own runtime is not taken in by the stand-in.
    assert "choosing the GPU" in refusal(build_dir, flags)
