"""Small tokenizers, trained with `tokenizers` in the configuration of each model family."""

import json
import string

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer

from server.text.tokenizer.samples import TEXTS, generated

SPACE_RULES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    + SPACE_RULES
)
QWEN_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
# Marks count as letters.
QWEN3_5_PATTERN = QWEN_PATTERN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(
    r"\s\p{L}", r"\s\p{L}\p{M}"
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD = r"[^\r\n\p{L}\p{N}]?"
NEMO_PATTERN = (
    f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*"
    + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*"
    + SPACE_RULES
)
ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K_PATTERN = (
    f"{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}"
    + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*"
    + SPACE_RULES
)


def edited(tokenizer, edit):
    """A copy, after `edit` has changed the "model" of its JSON."""
    document = json.loads(tokenizer.to_str())
    edit(document["model"])
    return Tokenizer.from_str(json.dumps(document))


def train(tokenizer, **options):
    trainer = BpeTrainer(vocab_size=1500, show_progress=False, **options)
    tokenizer.train_from_iterator(TEXTS * 5 + generated(300), trainer)


def template(tokenizer, single):
    names = [name for name in single.split() if name != "$A"]
    ids = [(name, tokenizer.token_to_id(name)) for name in names]
    return processors.TemplateProcessing(single=single, special_tokens=ids)


def byte_level(pre_tokenizer, specials, normalizer=None, **model):
    tokenizer = Tokenizer(models.BPE(**model))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.ByteLevel()
    train(tokenizer, initial_alphabet=pre.ByteLevel.alphabet())
    tokenizer.add_special_tokens(specials)
    return tokenizer


def split_by(pattern):
    to_bytes = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre.Sequence([pre.Split(Regex(pattern), "isolated"), to_bytes])


def llama3():
    tokenizer = byte_level(split_by(LLAMA3_PATTERN), ["<|begin_of_text|>"], ignore_merges=True)
    bos = template(tokenizer, "<|begin_of_text|> $A")
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), bos])
    # Leaves tokens that only ignore_merges reaches.
    return edited(tokenizer, lambda model: model.update(merges=model["merges"][:800]))


def qwen(pattern=QWEN_PATTERN):
    specials = ["<|im_start|>", "<|im_end|>"]
    affixes = {"continuing_subword_prefix": "", "end_of_word_suffix": ""}
    tokenizer = byte_level(split_by(pattern), specials, normalizers.NFC(), **affixes)
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in ["<think>", "</think>"]])
    return tokenizer


def nemo():
    tokenizer = byte_level(split_by(NEMO_PATTERN), ["<s>", "</s>", "[INST]"], ignore_merges=True)
    tokenizer.post_processor = template(tokenizer, "<s> $A")
    return tokenizer


def digits(individual, prefix_space):
    steps = [pre.Digits(individual), pre.ByteLevel(add_prefix_space=prefix_space)]
    return byte_level(pre.Sequence(steps), ["<|im_end|>"])


def sentencepiece(pre_tokenizer=None, single="<s> $A", byte_count=256, fuse_unk=True):
    """With no pre-tokenizer, the older form, whose normalizer marks the spaces."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=fuse_unk))
    if pre_tokenizer:
        tokenizer.pre_tokenizer = pre_tokenizer
    else:
        marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(marks)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if getattr(pre_tokenizer, "prepend_scheme", None) != "never":
        steps.append(decoders.Strip(" ", left=1))
    tokenizer.decoder = decoders.Sequence(steps)
    # Left to choose which characters to keep, the trainer breaks ties at random.
    alphabet = list(string.ascii_letters + string.digits + string.punctuation + "▁éß世界мир🦩")
    specials = ["<unk>", "<s>", "</s>"]
    train(
        tokenizer, special_tokens=specials, initial_alphabet=alphabet, limit_alphabet=len(alphabet)
    )
    tokenizer.post_processor = template(tokenizer, single)

    def add_bytes(model):
        for byte in range(byte_count):
            model["vocab"].setdefault(f"<0x{byte:02X}>", len(model["vocab"]))

    return edited(tokenizer, add_bytes)


def gemma():
    """Its normalizer leaves no space to split at, and runs of white space are added tokens."""
    tokenizer = sentencepiece(pre.Metaspace(prepend_scheme="never", split=False))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    tokenizer.add_special_tokens(["<bos>", "<start_of_turn>", "<end_of_turn>"])
    runs = [unit * count for unit in "\n\t▁" for count in range(2, 6)]
    names = ["\n", *runs, "<mask>", *(f"<unused{index}>" for index in range(12))]
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in names])
    tokenizer.post_processor = template(tokenizer, "<bos> $A")
    return tokenizer


FAMILIES = {
    "gemma": gemma,
    "gpt_oss": lambda: byte_level(split_by(O200K_PATTERN), ["<|start|>"], ignore_merges=True),
    "llama2": sentencepiece,
    "mistral": lambda: sentencepiece(pre.Metaspace(prepend_scheme="first", split=False)),
    "llama3": llama3,
    "nemo": nemo,
    "qwen": qwen,
    "qwen3_5": lambda: qwen(QWEN3_5_PATTERN),
    "smollm": lambda: digits(individual=True, prefix_space=False),
    # Options of the same components that those families leave alone.
    "prefix_space": lambda: digits(individual=False, prefix_space=True),
    "empty_matches": lambda: byte_level(split_by(r"\p{L}*"), []),
    "split_metaspace": lambda: sentencepiece(pre.Metaspace(), single="<s> $A </s>"),
    "no_prefix": lambda: sentencepiece(pre.Metaspace(prepend_scheme="never", split=False)),
    "fused_unknown": lambda: sentencepiece(byte_count=0xE0),
    "unknown": lambda: sentencepiece(byte_count=0, fuse_unk=False),
}
