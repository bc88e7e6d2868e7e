"""Outrider's tokenizer gives the ids and the text that `tokenizers` and transformers give."""

import functools
import itertools
import json
import random
import subprocess

import pytest
from tokenizers import AddedToken, Regex, Tokenizer
from tokenizers import pre_tokenizers as pre

from server.text.tokenizer.families import FAMILIES, byte_level, edited, split_by
from server.text.tokenizer.hard_texts import hard_texts, with_hard_tokens
from server.text.tokenizer.samples import TEXTS, generated

MEGABYTE = 1 << 20


@functools.cache
def trained(family):
    return FAMILIES[family]().to_str()


@pytest.fixture
def ask(probe):
    def run(folder, verb, inputs, special=False):
        lines = "".join(json.dumps({verb: item, "special": special}) + "\n" for item in inputs)
        command = [probe("tokenizer_probe"), folder]
        done = subprocess.run(command, input=lines.encode(), capture_output=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


@pytest.fixture
def compare(ask):
    """Compares spellings, encoding, and decoding of both those ids and arbitrary ones."""

    def run(folder, reference, count=500):
        added = [token.content for token in reference.get_added_tokens_decoder().values()]
        texts = TEXTS + generated(count, added)
        rng = random.Random(11)
        ids = range(reference.get_vocab_size() + 20)
        # Not id_to_token, which gives a "normalized" added token after the normalizer.
        spellings = {index: token for token, index in reference.get_vocab().items()}
        assert ask(folder, "spell", ids) == [spellings.get(index, "") for index in ids]
        arbitrary = [rng.choices(ids, k=rng.randint(0, 10)) for _ in range(count)]
        for special in (False, True):
            encoded = ask(folder, "encode", texts, special)
            for text, tokens in zip(texts, encoded, strict=True):
                assert tokens == reference.encode(text, add_special_tokens=special).ids, ascii(text)
            holed = [[token for token in tokens if rng.random() < 0.7] for tokens in encoded]
            lists = encoded + holed + arbitrary
            for tokens, text in zip(lists, ask(folder, "decode", lists, special), strict=True):
                assert text == reference.decode(tokens, skip_special_tokens=not special), tokens

    return run


@pytest.fixture
def compare_long(ask, tmp_path):
    """Compares the ids of named texts, and their decoding. Names keep a failure's report short."""

    def run(reference, texts):
        saved(reference, tmp_path)
        encoded = ask(tmp_path, "encode", texts.values())
        decoded = ask(tmp_path, "decode", encoded, special=True)
        differing = [
            name
            for (name, text), tokens, back in zip(texts.items(), encoded, decoded, strict=True)
            if tokens != reference.encode(text, add_special_tokens=False).ids
            or back != reference.decode(tokens, skip_special_tokens=False)
        ]
        assert differing == []

    return run


def saved(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def test_real_smollm2(compare, smollm2):
    folder = smollm2("135M")
    compare(folder, Tokenizer.from_file(str(folder / "tokenizer.json")), count=2000)


@pytest.mark.parametrize("family", FAMILIES)
def test_family(compare, tmp_path, family):
    compare(tmp_path, saved(Tokenizer.from_str(trained(family)), tmp_path))


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_every_way_to_split(ask, tmp_path, behavior, invert):
    texts = ["".join(text) for size in range(5) for text in itertools.product("a.é ", repeat=size)]
    tokenizer = Tokenizer.from_str(trained("llama2"))
    tokenizer.normalizer = None
    # Literals that would be syntax in a regular expression, and patterns with empty matches.
    patterns = [" ", ".", "é.", "", Regex("[a.]"), Regex("a*"), Regex("(?=a)|é")]
    # Marks show where each piece begins, or which one is at the start.
    for pattern, scheme in [*((pattern, "always") for pattern in patterns), (".", "first")]:
        marks = pre.Metaspace("世", prepend_scheme=scheme, split=False)
        tokenizer.pre_tokenizer = pre.Sequence([pre.Split(pattern, behavior, invert), marks])
        saved(tokenizer, tmp_path)
        for text, tokens in zip(texts, ask(tmp_path, "encode", texts), strict=True):
            expected = tokenizer.encode(text, add_special_tokens=False).ids
            assert tokens == expected, (text, tokenizer.pre_tokenizer)


@pytest.mark.parametrize("family", ["llama2", "llama3"])
def test_merges_spelled_as_strings(compare, tmp_path, family):
    document = json.loads(trained(family))
    document["model"]["merges"] = [f"{a} {b}" for a, b in document["model"]["merges"]]
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))
    compare(tmp_path, Tokenizer.from_str(trained(family)), count=100)


@pytest.mark.parametrize("family", ["llama2", "llama3"])
def test_merges_in_any_order(compare, compare_long, tmp_path, family):
    """Converted vocabularies rank some merges before those that make their halves."""
    tokenizer = Tokenizer.from_str(trained(family))
    tokenizer = edited(tokenizer, lambda model: random.Random(3).shuffle(model["merges"]))
    compare(tmp_path, saved(tokenizer, tmp_path), count=200)
    rng = random.Random(4)
    words = [word for word in " ".join(TEXTS).split() if word.isalpha()]
    compare_long(tokenizer, {"one word": "".join(rng.choices(words, k=5000))} | hard_texts(5000))


@pytest.mark.parametrize("family", ["llama2", "mistral", "qwen"])
def test_added_token_options(compare, tmp_path, family):
    tokenizer = Tokenizer.from_str(trained(family))
    options = ["lstrip", "rstrip", "single_word", "normalized"]
    for index, values in enumerate(itertools.product([False, True], repeat=len(options))):
        tokenizer.add_tokens([AddedToken(f"tag{index}", **dict(zip(options, values, strict=True)))])
    tokenizer.add_tokens(["cafe\u0301", "two words", "世界", "world"])
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True)])
    compare(tmp_path, saved(tokenizer, tmp_path), count=1500)


@pytest.mark.parametrize(
    "config",
    [
        {"legacy": False, "add_bos_token": False, "add_eos_token": True},
        {"legacy": True, "pad_token": "<pad>", "additional_special_tokens": ["[INST]", "world"]},
        {"add_prefix_space": False, "eos_token": {"__type": "AddedToken", "content": "</s>"}},
        {
            "added_tokens_decoder": {
                "2": {"content": "</s>", "rstrip": True, "normalized": False, "special": True},
                "10000": {"content": "<think>", "normalized": False, "special": False},
                "9999": {"content": "[INST]", "lstrip": True, "special": True},
            }
        },
    ],
)
def test_config_is_read_as_transformers_reads_it(compare, tmp_path, config):
    from transformers import LlamaTokenizer

    (tmp_path / "tokenizer.json").write_text(trained("llama2"))
    config = {"tokenizer_class": "LlamaTokenizer", **config}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    compare(tmp_path, LlamaTokenizer.from_pretrained(tmp_path).backend_tokenizer, count=200)


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config": {"eos_token": "</think>", "turn_token": "<turn>"}},
        {"tokenizer_config": {"add_prefix_space": True}},
        {"special_tokens_map": {"eos_token": {"content": "<end>"}}},
        {"special_tokens_map": {"additional_special_tokens": ["<a>", "<b>"]}},
        {"added_tokens": {"<b>": 9001, "<a>": 9000}, "special_tokens_map": {"pad_token": "<b>"}},
        {"tokenizer_config": {"added_tokens_decoder": {}}, "added_tokens": {"<a>": 9000}},
    ],
    ids=str,
)
def test_every_settings_file_is_read_as_transformers_reads_it(compare, tmp_path, files):
    from transformers import Qwen2Tokenizer

    (tmp_path / "tokenizer.json").write_text(trained("qwen"))
    config = {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>"}
    config |= {"unk_token": None, "pad_token": None} | files.get("tokenizer_config", {})
    if "added_tokens_decoder" in config:
        tokens = json.loads(trained("qwen"))["added_tokens"]
        config["added_tokens_decoder"] = {token.pop("id"): token for token in tokens}
    for name, contents in (files | {"tokenizer_config": config}).items():
        (tmp_path / f"{name}.json").write_text(json.dumps(contents))
    compare(tmp_path, Qwen2Tokenizer.from_pretrained(tmp_path).backend_tokenizer, count=50)


@pytest.mark.parametrize("family", ["llama2", "mistral", "llama3", "nemo", "qwen", "smollm2"])
def test_hard_texts(compare_long, smollm2, family):
    if family == "smollm2":
        tokenizer = Tokenizer.from_file(str(smollm2("135M") / "tokenizer.json"))
    else:
        tokenizer = Tokenizer.from_str(trained(family))
    texts = hard_texts(MEGABYTE // 16)
    # On this one, the reference is quadratic.
    texts["swallowed tokens"] = texts["swallowed tokens"][:2000]
    compare_long(with_hard_tokens(tokenizer), texts)


def test_a_repeated_group_outgrows_the_regex_stack(compare_long):
    tokenizer = byte_level(split_by(r"(?:\r\n|\n| )+|\S+"), [])
    compare_long(tokenizer, {"line ends": "a" + "\r\n\n " * 50_000 + "b c"})


@pytest.mark.parametrize("family", ["llama2", "nemo", "qwen", "smollm"])
def test_a_megabyte_without_breaks(ask, tmp_path, family):
    """Quadratic work would run for hours, and a regex limit would be an error."""
    tokenizer = saved(Tokenizer.from_str(trained(family)), tmp_path)
    texts = [unit * (MEGABYTE // len(unit)) for unit in [" ", "\n ", "here", "A", "7"]]
    # Marks of two classes, which NFC has to sort.
    texts.append("x" + "\u0301\u0316" * (MEGABYTE // 4))
    decoded = ask(tmp_path, "decode", ask(tmp_path, "encode", texts, False), False)
    if family == "qwen":
        texts[-1] = tokenizer.normalizer.normalize_str(texts[-1])
    assert [a == b for a, b in zip(decoded, texts, strict=True)] == [True] * len(texts)
