"""Uses an installed Outrider, as a user does."""

import os
import re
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


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def dead_links(manual):
    """Pairs of a page and a link in it that leads to no file, or to no heading."""
    dead = []
    links = [
        (page, link)
        for page in manual.rglob("*.md")
        for link in re.findall(r"\]\(([^():\s]+)\)", prose_of(page))
    ]
    assert links
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            dead.append((page.name, link))
    return dead
