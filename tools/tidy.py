"""Runs clang-tidy on a build's groups of sources, but for those that passed as they are."""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

ROOT = Path(__file__).resolve().parent.parent
# Version 22 passes over system headers, which makes it much faster. Ubuntu 24.04 lacks it.
CLANG_TIDY = "clang-tidy-22" if shutil.which("clang-tidy-22") else "clang-tidy-19"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "outrider" / "tidy"
# clang's CUDA wrapper includes these, but CUDA 13 dropped the first and we use neither.
CUDA_STAND_INS = ["texture_fetch_functions.h", "curand_mtgp32_kernel.h"]
USING_DECLARATION = re.compile(r"(?m)^using (?!namespace\b)[^=;]+;")


@dataclass(frozen=True)
class Unit:
    """Sources that are parsed together, so that the headers which they share are read once."""

    sources: tuple[Path, ...]
    flags: tuple[str, ...]
    # Flags that the host compiler, which lists the includes, would not take.
    clang_flags: tuple[str, ...] = ()
    # If set, the only check to run.
    only_check: str = ""

    @property
    def text(self) -> str:
        line = '#include "{}"  // NOLINT(bugprone-suspicious-include)\n'
        return "".join(map(line.format, self.sources))


def cuda_flags(nvcc: Path) -> tuple[str, ...]:
    """The host pass parses kernels too, all but what `#if __CUDA_ARCH__` hides."""
    toolkit = nvcc.resolve().parent.parent
    stand_ins = CACHE / "include"
    stand_ins.mkdir(exist_ok=True)
    for name in CUDA_STAND_INS:
        (stand_ins / name).touch()
    return (
        *("-xcuda", "--cuda-host-only", "-nocudalib", "-Wno-unknown-cuda-version"),
        *(f"--cuda-path={toolkit}", f"-isystem{toolkit}/include/cccl", f"-isystem{stand_ins}"),
    )


def repository_files(*patterns: str) -> set[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return {ROOT / name for name in names if (ROOT / name).is_file()}


def members(file: Path, build: Path) -> tuple[Path, ...]:
    """The sources that we wrote: the file itself, or those that a unity file includes."""
    names = [file]
    if file.is_relative_to(build) and file.parent.name == "Unity":
        names = re.findall(r'(?m)^#include "(.*)"', file.read_text())
    sources = [Path(name).resolve() for name in names]
    return tuple(source for source in sources if not source.is_relative_to(build))


def read_units(build: Path) -> list[Unit]:
    """The build's groups, each with the flags that affect how it parses."""
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if not (sources := members(Path(entry["file"]).resolve(), build)):
            continue
        words = shlex.split(re.sub("-isystem[ =]", "-isystem", entry["command"]))
        flags = [w for w in words if w.startswith(("-I", "-isystem", "-D", "-std", "-fopenmp"))]
        clang_flags = cuda_flags(Path(words[0])) if sources[0].suffix == ".cu" else ()
        units[sources] = Unit(sources, tuple(flags), clang_flags)
    return list(units.values())


def unbuilt_units(built: list[Unit]) -> list[Unit]:
    """Sources that only a build without CUDA compiles, each with the flags of one beside it."""
    flags = {s.parent: unit.flags for unit in built for s in unit.sources if s.suffix == ".cc"}
    sources = repository_files("*.cc") - {source for unit in built for source in unit.sources}
    return [Unit((s,), flags[s.parent]) for s in sorted(sources) if s.parent in flags]


def using_units(groups: list[Unit]) -> list[Unit]:
    """One check sees only a main file, so each grouped source that it applies to gets a turn."""
    return [
        replace(group, sources=(source,), only_check="misc-unused-using-decls")
        for group in groups
        for source in group.sources
        if len(group.sources) > 1 and USING_DECLARATION.search(source.read_text())
    ]


@cache
def files_read(unit: Unit) -> list[str]:
    """The sources and all that they include, or nothing if they do not preprocess."""
    command = ["c++", "-x", "c++", "-M", "-MG", *unit.flags, "-"]
    result = subprocess.run(command, input=unit.text, capture_output=True, text=True)
    words = re.findall(r"(?:\\ |[^\s\\])+", result.stdout)[1:]
    return [word.replace("\\ ", " ") for word in words] if result.returncode == 0 else []


@cache
def file_digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def content_key(unit: Unit, build: Path, tool_version: bytes) -> str:
    """Covers all that the result depends on, and not where the checkout lies."""
    flags = " ".join([*unit.flags, *unit.clang_flags, unit.only_check])
    flags = flags.replace(str(build), "").replace(str(ROOT), "")
    digest = hashlib.sha256(tool_version + flags.encode())
    for file in [str(ROOT / ".clang-tidy"), *files_read(unit)]:
        digest.update(file_digest(file) if Path(file).exists() else file.encode())
    return digest.hexdigest()


def check(unit: Unit, build: Path, tool_version: bytes) -> bool:
    stamp = CACHE / content_key(unit, build, tool_version)
    if files_read(unit) and stamp.exists():
        return True
    checks = [f"--checks=-*,{unit.only_check}"] if unit.only_check else []
    command = [CLANG_TIDY, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", *checks]
    with NamedTemporaryFile("w", suffix=".cc", buffering=1) as group:
        group.write(unit.text)
        main_file = group.name if len(unit.sources) > 1 else str(unit.sources[0])
        command += [main_file, "--", *unit.flags, *unit.clang_flags]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    if files_read(unit):
        stamp.touch()
    return True


def unreached_files(units: list[Unit]) -> list[Path]:
    reached = {Path(file).resolve() for file in {f for unit in units for f in files_read(unit)}}
    return sorted(repository_files("*.cc", "*.h", "*.cu", "*.cuh") - reached)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT], help="files or folders")
    args = parser.parse_args()

    build = args.build.resolve()
    paths = [path.resolve() for path in args.paths]
    CACHE.mkdir(parents=True, exist_ok=True)
    units = read_units(build)
    has_cuda = any(unit.sources[0].suffix == ".cu" for unit in units)
    if has_cuda:
        units += unbuilt_units(units)
    units = [u for u in units if any(s.is_relative_to(p) for s in u.sources for p in paths)]
    units += using_units(units)
    version = subprocess.check_output([CLANG_TIDY, "--version"]).split(b"\n")[0]
    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(lambda unit: check(unit, build, version), units))
    print(f"clang-tidy: {sum(results)} of {len(units)} groups are clean")

    unreached = unreached_files(units) if ROOT in paths else []
    if unreached:
        reason = "nothing compiles or includes them" if has_cuda else "this build has no CUDA"
        names = " ".join(str(file.relative_to(ROOT)) for file in unreached)
        print(f"clang-tidy: not checked, since {reason}: {names}")
    return 0 if units and all(results) and not (has_cuda and unreached) else 1


if __name__ == "__main__":
    sys.exit(main())
