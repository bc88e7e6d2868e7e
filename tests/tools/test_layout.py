"""Includes point one way, as docs/architecture.md says."""

import re

from support.paths import ROOT

# Each may include from those before it.
ROOMS = [
    "core/include",
    "core/kernel_parts",
    "core",
    "runtime",
    "server/text",
    "server/setup",
    "server/api",
    "server/commands",
    "server",
    "tools",
    "tests",
]
PLUGINS = ["plugins", "samplers", "schedulers", "examples"]


def room_of(path):
    return next(i for i, room in enumerate(ROOMS) if path.is_relative_to(ROOT / room))


def includes(folders):
    """Pairs of a source and a file that it names from the root."""
    for folder in folders:
        for source in (ROOT / folder).rglob("*"):
            if source.suffix in (".cc", ".h", ".cu", ".cuh"):
                names = re.findall(r'(?m)^#include "(.*)"', source.read_text())
                yield from ((source, ROOT / name) for name in names if (ROOT / name).is_file())


def test_no_room_includes_a_later_one():
    found = list(includes(["core", "runtime", "server", "tools"]))
    assert found
    assert [pair for pair in found if room_of(pair[1]) > room_of(pair[0])] == []


def test_plugins_include_no_room():
    assert list(includes(PLUGINS)) == []
