"""Random grammars, judged by the sets of texts that their rules derive."""

import itertools
import random

import pytest

# The reference cuts each text to this length. So its shorter ones are whole, and the others begin
# a whole one.
CUT = 7
TEXTS = ["".join(text) for size in range(CUT) for text in itertools.product("ab", repeat=size)]
COUNTS = [(0, 1), (0, None), (1, None), (2, None), (0, 0), (2, 2), (0, 2), (1, 3), (2, 4)]


def expression(chance, rules, depth):
    kind = chance.choice(["text", "class", "rule", "rule", *["all", "any", "repeat"] * depth])
    if kind == "text":
        return kind, chance.choice(["", "a", "a", "b", "b", "ab", "ba", "aab"])
    if kind == "class":
        return kind, chance.choice(["", "a", "b", "ab", "ab", "ab"])
    if kind == "rule":
        return kind, chance.randrange(rules)
    if kind == "repeat":
        return kind, (expression(chance, rules, depth - 1), *chance.choice(COUNTS))
    return kind, [expression(chance, rules, depth - 1) for _ in range(chance.randint(2, 3))]


def joined(lefts, rights):
    texts = set()
    for size, some in itertools.groupby(sorted(lefts, key=len), len):
        texts.update(map("".join, itertools.product(some, {one[: CUT - size] for one in rights})))
    return texts


def derived(node, languages):
    kind, value = node
    if kind in ("text", "class"):
        return {value} if kind == "text" else set(value)
    if kind == "rule":
        return languages[value]
    if kind == "any":
        return set().union(*(derived(part, languages) for part in value))
    texts = {""}
    if kind == "all":
        for part in value:
            texts = joined(texts, derived(part, languages))
        return texts
    part, least, most = value
    once = derived(part, languages)
    for count in range(least + CUT if most is None else most):
        texts = joined(texts, once if count < least else once | {""})
    return texts


def language(rules):
    languages = [set() for _ in rules]
    while (grown := [derived(rule, languages) for rule in rules]) != languages:
        languages = grown
    return languages[0]


def spelled(node, names, lark):
    kind, value = node
    if kind == "text":
        return f'"{value}"'
    if kind == "class":
        return (f"/[{value}]/" if value else r"/[^\s\S]/") if lark else f"[{value}]"
    if kind == "rule":
        return names[value]
    if kind == "repeat":
        part, least, most = value
        signs = {(0, 1): "?", (0, None): "*", (1, None): "+"}
        counts = f"{{{least},{'' if most is None else most}}}"
        return f"({spelled(part, names, lark)}){signs.get((least, most), counts)}"
    parts = [spelled(part, names, lark) for part in value]
    return f"({(' | ' if kind == 'any' else ' ').join(parts)})"


@pytest.mark.parametrize("lark", [False, True])
def test_random_grammars_allow_exactly_their_texts(grammar, lark):
    chance = random.Random(lark)
    names = ["start" if lark else "root", "b", "c", "d"]
    rich = 0
    for _ in range(600):
        size = chance.randint(1, len(names))
        rules = [
            ("any", [expression(chance, size, depth) for depth in range(chance.randint(1, 4))])
            for _ in range(size)
        ]
        text = "\n".join(
            f"{name}{':' if lark else ' ::='} {spelled(rule, names, lark)}"
            for name, rule in zip(names, rules, strict=False)
        )
        expected = language(rules)
        answer = grammar({"guided_grammar": text}, TEXTS, walks=2, closing=1000)
        if not expected:
            assert "never ends" in answer["error"] or "no text matches" in answer["error"], text
            continue
        # Neither a handful of texts, nor nearly all.
        rich += 10 < len(expected) < 200
        assert answer.get("accepted") == [one in expected for one in TEXTS], text
        assert all(walk[:CUT] in expected for walk in answer["walks"] if walk is not None), text

        # A mask has the letters that lead on to a whole text, and the end after one.
        for path in chance.sample(sorted(expected), min(3, len(expected))):
            masks = grammar({"guided_grammar": text}, along=path)["masks"]
            assert [mask["allowed"] for mask in masks] == [
                len({one[size : size + 1] for one in expected if one.startswith(path[:size])})
                for size in range(len(path))
            ], text
    assert rich > 50
