"""Long texts that would bring out quadratic work, or a limit of the regular-expression engine.

To time them: PYTHONPATH=tests python -m server.text.tokenizer.hard_texts PROBE MIB TOKENIZER...
where a tokenizer is a model's folder or the name of a family.
"""

import json
import random
import string
import subprocess
import sys
import tempfile

from tokenizers import AddedToken, Tokenizer

from server.text.tokenizer.families import FAMILIES
from server.text.tokenizer.samples import TEXTS

SPECIAL = "<|a_long_special_token|>"


def with_hard_tokens(tokenizer):
    """Adds the tokens that the texts hold or nearly hold."""
    tokenizer.add_special_tokens([SPECIAL])
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True, normalized=False),
            AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
            # White space that swallows white space, and white space that gives it back.
            AddedToken("\v", rstrip=True, normalized=False),
            AddedToken("\f", normalized=False),
        ]
    )
    return tokenizer


def hard_texts(size):
    """Maps a name to a text of about `size` bytes."""
    rng = random.Random(5)

    def repeated(unit):
        return (unit.encode() * (size // len(unit) + 1))[:size].decode(errors="ignore")

    def drawn(characters):
        return repeated("".join(rng.choices(characters, k=1 << 16)))

    return {
        "mixed text": repeated(" ".join(TEXTS[2:10])),
        "one letter": repeated("e"),
        "capitals": repeated("A"),
        "one word": repeated("here"),
        "letters": drawn(string.ascii_lowercase),
        "digits": drawn(string.digits),
        "spaces": repeated(" ") + "x",
        "newlines": repeated("\n"),
        "blank lines": repeated("\n "),
        "punctuation": drawn(string.punctuation),
        "CJK": drawn("你好世界日本語鬱"),
        "emoji": drawn("🦩👍🏽🎉"),
        # Of two classes, which NFC has to sort.
        "marks": "x" + repeated("\u0301\u0316"),
        "special tokens": repeated(SPECIAL),
        "nearly special tokens": repeated(SPECIAL[:-1]),
        "swallowed spaces": repeated(f"{'':5000}<left>{'':5000}<both>"),
        "swallowed tokens": repeated("\v\f"),
    }


def measure(probe, mebibytes, *sources):
    texts = hard_texts(int(float(mebibytes) * 2**20))
    lines = "".join(json.dumps({"time": text}) + "\n" for text in texts.values())
    print("tokenizer\ttext\tencode, s\tdecode, s")
    for source in sources:
        make = FAMILIES.get(source)
        tokenizer = make() if make else Tokenizer.from_file(f"{source}/tokenizer.json")
        with tempfile.TemporaryDirectory() as folder:
            with_hard_tokens(tokenizer).save(f"{folder}/tokenizer.json")
            answers = subprocess.check_output([probe, folder], input=lines, text=True)
        for name, answer in zip(texts, answers.splitlines(), strict=True):
            encode, decode = json.loads(answer)
            print(f"{source}\t{name}\t{encode:.3f}\t{decode:.3f}", flush=True)


if __name__ == "__main__":
    measure(*sys.argv[1:])
