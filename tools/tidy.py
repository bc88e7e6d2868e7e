"""Runs clang-tidy on a build's sources, skipping those that passed with the same content."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLANG_TIDY = "clang-tidy-19"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "outrider" / "tidy"


@dataclass(frozen=True)
class Unit:
    source: Path
    flags: tuple[str, ...]


def read_units(build: Path) -> list[Unit]:
    """The sources that we wrote, each with the flags that affect how it parses."""
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if source.is_relative_to(build) or source.suffix != ".cc":
            continue
        words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        flags = [w for w in words if w.startswith(("-I", "-isystem", "-D", "-std", "-fopenmp"))]
        units[source] = Unit(source, tuple(flags))
    return list(units.values())


@cache
def file_digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def content_key(unit: Unit, build: Path, tool_version: bytes) -> str:
    """Covers all that the result depends on, and not where the checkout lies."""
    command = ["c++", "-x", "c++", "-M", "-MG", *unit.flags, str(unit.source)]
    rule = subprocess.run(command, capture_output=True, text=True).stdout
    files = [f.replace("\\ ", " ") for f in re.findall(r"(?:\\ |[^\s\\])+", rule)[1:]]
    flags = " ".join(unit.flags).replace(str(build), "").replace(str(ROOT), "")
    digest = hashlib.sha256(tool_version + flags.encode())
    for file in [str(ROOT / ".clang-tidy"), str(unit.source), *files]:
        digest.update(file_digest(file) if Path(file).exists() else file.encode())
    return digest.hexdigest()


def check(unit: Unit, build: Path, tool_version: bytes) -> bool:
    stamp = CACHE / content_key(unit, build, tool_version)
    if stamp.exists():
        return True
    command = [CLANG_TIDY, "--quiet", str(unit.source), "--", *unit.flags]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT], help="files or folders")
    args = parser.parse_args()

    build = args.build.resolve()
    units = [
        unit
        for unit in read_units(build)
        if any(unit.source.is_relative_to(path.resolve()) for path in args.paths)
    ]
    CACHE.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([CLANG_TIDY, "--version"]).split(b"\n")[0]
    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(lambda unit: check(unit, build, version), units))
    print(f"clang-tidy: {sum(results)} of {len(units)} files are clean")
    return 0 if units and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
