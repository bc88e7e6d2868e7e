"""Compiling sources as one group changes the meaning of none.

A name in an anonymous namespace stays visible to the group's later sources. There it could hide a
header's name, or win an overload, and the compiler would say nothing.
"""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

from support.paths import ROOT

INCLUDE_FOLDERS = [ROOT, ROOT / "core/include", ROOT / "core/kernel_parts/include"]
# Formatted code begins a line with no indent only at namespace scope.
DECLARATION = re.compile(
    r"(?m)^(?:(?:struct|class|enum class|enum) (\w+)(?: final)? [{:]"
    r"|(?!using \w+::|using |namespace |template |//|#|[ }])"
    r"[^\n(={]*?[ *&](\w+)(?:\[\w*\])?(?:\(| =|\{|;))"
)


@cache
def code_of(file):
    return re.sub(r'(?s)R"(\w*)\(.*?\)\1"|//[^\n]*', "", file.read_text())


def names_in(code):
    return {first or second for first, second in DECLARATION.findall(code)}


def private_names(source):
    blocks = re.findall(r"(?ms)^namespace \{$(.*?)^\}  // namespace$", source.read_text())
    return {name for block in blocks for name in names_in(block)}


def reach(file, reached):
    """Adds the file, and those of ours that it includes."""
    reached.add(file)
    for name in re.findall(r'(?m)^#include "(.*)"', code_of(file)):
        for folder in [file.parent, *INCLUDE_FOLDERS]:
            if (header := folder / name).is_file() and header not in reached:
                reach(header, reached)
    return reached


def clashes(group):
    """The names that a source keeps private, and that a later one uses with another meaning."""
    found, owners = [], defaultdict(list)
    for source in group:
        own = private_names(source)
        known = own.union(*(names_in(code_of(file)) for file in reach(source, set())))
        used = set(re.findall(r"(?<![.>\w])(?<!::)\w+", code_of(source)))
        found += [(name, owner, source) for name in known & used for owner in owners[name]]
        for name in own:
            owners[name].append(source)
    return found


def test_a_hidden_name_is_found(tmp_path):
    (tmp_path / "sizes.h").write_text("inline constexpr int kSize = 1;\n")
    first, second = tmp_path / "first.cc", tmp_path / "second.cc"
    first.write_text("namespace {\nconstexpr int kSize = 2;\n}  // namespace\n")
    second.write_text('#include "sizes.h"\nint Size() { return kSize; }\n')
    assert clashes([first, second]) == [("kSize", first, second)]


def test_no_source_sees_anothers_private_name(build_dir):
    files = list(build_dir.glob("**/Unity/*.cxx"))
    if not files:
        pytest.skip("this build has no groups")
    found = []
    for file in files:
        sources = map(Path, re.findall(r'(?m)^#include "(.*)"', file.read_text()))
        found += clashes([source for source in sources if not source.is_relative_to(build_dir)])
    assert found == []
