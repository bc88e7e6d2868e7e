"""Builds plugins against an installed Outrider, as a user does."""

import os
import shutil
import subprocess

from support.paths import ROOT


def run(*command, **options):
    """Runs a command that must succeed, and returns its stdout."""
    result = subprocess.run(
        [str(part) for part in command], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_plugin(source, prefix, *options):
    settings = os.environ | {"CCACHE_BASEDIR": str(prefix.parent)}
    if shutil.which("ccache"):
        settings |= {f"CMAKE_{name}_COMPILER_LAUNCHER": "ccache" for name in ("CXX", "CUDA")}
    configure = ["cmake", "-GNinja", "-S", source, "-B", source / "build", *options]
    run(*configure, f"-DCMAKE_PREFIX_PATH={prefix}", env=settings)
    assert str(ROOT) not in (source / "build/build.ninja").read_text()
    run("cmake", "--build", source / "build", env=settings)
