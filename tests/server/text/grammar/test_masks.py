"""Masks in a real vocabulary: that they are exact, can be given up, and take little work."""

import codecs
import collections
import contextlib
import itertools
import json
import random
import re

import pytest

from support.schemas import record

STRING = {"type": "string"}
PROSE = "the quick brown fox jumps over the lazy dog while seven wizards judge a boxing match"
LABELS = [f"label {i * 7919} of kind {i % 13}" for i in range(4096)]
KEYS = {f"key_{i}": STRING for i in range(256)}


def schema(**keywords):
    return {"guided_json": keywords}


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"guided_regex": r"(\w+\s?){1,5}"}, "one two three four five"),
        ({"guided_regex": r"[\s\S]{9,80}é\d?"}, PROSE[:50] + "\n日本語 <b>é1"),
        (schema(**record(a={"maxLength": 70}, b=STRING)), json.dumps({"a": PROSE[:70], "b": "é"})),
        (schema(anyOf=[record(a={"maxLength": 99 + i}) for i in range(40)]), '{"a": "b\\n c"}'),
        ({"guided_choice": LABELS}, LABELS[77]),
    ],
    ids=["words", "run", "lengths", "branches", "labels"],
)
def test_giving_up_and_undoing_change_no_mask(real_grammar, fields, text):
    answer = real_grammar(fields, along=text, check=True)
    assert answer["give_ups"] >= sum(mask["asks"] > 0 for mask in answer["masks"]) // 2
    assert answer["give_ups"] > 0 or "guided_choice" in fields


def test_a_matcher_that_forgets_can_still_go_back(grammar):
    branches = [record(a={"maxLength": 500 + i}) for i in range(300)]
    answer = grammar(schema(anyOf=branches), along=json.dumps({"a": PROSE * 4}), check=True)
    assert len(answer["masks"]) > 300


@pytest.fixture(scope="module")
def token_lengths(smollm2):
    """The characters that each token of a line begins, where it can follow a whole one."""
    printable = [byte for byte in range(33, 256) if not 127 <= byte <= 160 and byte != 173]
    others = [byte for byte in range(256) if byte not in printable]
    spelling = {chr(byte): byte for byte in printable}
    spelling |= {chr(256 + i): byte for i, byte in enumerate(others)}
    tokenizer = json.loads((smollm2("135M") / "tokenizer.json").read_text())
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    lengths = []
    for token in tokenizer["model"]["vocab"].keys() - special:
        text = bytes(spelling[letter] for letter in token)
        with contextlib.suppress(UnicodeDecodeError):
            whole, used = codecs.utf_8_decode(text)
            if "\n" not in whole:
                lengths.append(len(whole) + (used < len(text)))
    return lengths


@pytest.mark.parametrize("most", [40, 150])
def test_a_mask_has_just_the_tokens_that_are_short_enough(real_grammar, token_lengths, most):
    # Each digit is a token, and the answer may end after any.
    masks = real_grammar({"guided_regex": rf"[^\n]{{0,{most}}}"}, along="7" * most)["masks"]
    counts = collections.Counter(token_lengths)
    expected = [sum(counts[size] for size in range(left + 1)) + 1 for left in range(most, 0, -1)]
    assert [mask["allowed"] for mask in masks] == expected


@pytest.mark.parametrize("keywords", [{"maxLength": 12}, {"maxLength": 90}, {"minLength": 80}])
def test_tokens_that_are_not_tried_still_fit(real_grammar, keywords):
    walks = real_grammar(schema(**keywords), walks=30)["walks"]
    lengths = [len(json.loads(walk)) for walk in walks]
    assert keywords.get("minLength", 0) <= min(lengths)
    assert max(lengths) == keywords.get("maxLength", max(lengths))


# A matcher asks whether to give up after each few thousand steps, so asks measure its work.
@pytest.mark.parametrize(
    ("fields", "text", "most_asks"),
    [
        ({"guided_regex": r"(\w+\s?){1,50}"}, PROSE, 40),
        ({"guided_regex": r"(\S+\s*){1,200}"}, PROSE, 40),
        ({"guided_regex": "(.?){400}"}, PROSE, 2),
        (schema(pattern=r"^(\S+\s*){1,200}$"), f'"{PROSE}', 40),
        (schema(pattern="^(.?){400}$"), f'"{PROSE}', 2),
        (schema(minLength=2000), f'"{PROSE}', 2),
        (schema(minLength=1000, maxLength=3000), f'"{PROSE}', 2),
        (schema(enum=LABELS), json.dumps(LABELS[9]), 2),
        (schema(properties=KEYS), '{"key_7": "a", "key_200": "b"}', 4),
    ],
    ids=range(9),
)
def test_common_forms_are_cheap(real_grammar, fields, text, most_asks):
    answer = real_grammar(fields, along=text)
    assert max(mask["asks"] for mask in answer["masks"]) <= most_asks
    assert answer["bytes"] < 2 << 20


def test_counted_repeats_match_as_in_python(grammar):
    chance = random.Random(1)

    def expression(depth):
        if depth == 0:
            return chance.choice(["a", "b", " ", "[ab]", ".", "a?", r"\b"])
        parts = [expression(chance.randrange(depth)) for _ in range(chance.randint(1, 3))]
        least = chance.randint(0, 2)
        count = chance.choice(["", "+", *[f"{{{least},{least + more}}}" for more in range(3)]])
        return f"({chance.choice(['', '', '|']).join(parts)}){count}"

    texts = ["".join(text) for size in range(6) for text in itertools.product("ab ", repeat=size)]
    for _ in range(200):
        regex = expression(2) + expression(chance.randrange(2))
        expected = [bool(re.fullmatch(regex, text)) for text in texts]
        answer = grammar({"guided_regex": regex}, texts)
        assert answer.get("accepted", [False] * len(texts)) == expected, regex


def test_a_grammar_that_is_huge_when_written_out_is_refused(grammar):
    keys = {f"{i}{'k' * 3000}": True for i in range(64)}
    answer = grammar(schema(properties=keys, minProperties=1, maxProperties=63))
    assert "too large with its counts written out" in answer["error"]


def test_branches_that_share_their_items_do_not_multiply(grammar):
    item = {"anyOf": [{"type": "array", "items": {"const": i}} for i in range(400)]}
    lists = [{"items": {"$ref": "#/$defs/item"}, "maxItems": 200 + i} for i in range(400)]
    answer = grammar(schema(anyOf=lists, **{"$defs": {"item": item}}), along="[[1], [], [22]]")
    assert max(mask["asks"] for mask in answer["masks"]) <= 20


def test_an_answer_with_too_many_readings_fails_with_the_cause(grammar):
    branches = [record(a={"pattern": "^.*a.{100}$", "maxLength": 999 + i}) for i in range(100)]
    answer = grammar(schema(anyOf=branches), along='{"a": "' + "a" * 100)
    assert "can be read in too many ways" in answer["error"]
