"""Texts to train and compare tokenizers on."""

import random

TEXTS = [
    "",
    " ",
    "Hello, world! It's 2024; they'RE here, and we'Ll pay $1,234,567.89 (or 10%).",
    "  two leading spaces, two trailing  ",
    "tabs\t\tand\r\nline ends \n\n\n   \n x   1  22",
    "def f(x):\n    if x >= 0x1F:\n        return {'a': [1, 2]}  # note\n\n",
    "for (int i = 0; i < n; ++i) { *p++ = a[i]->getHTTPValue(); } //\n/usr/bin/\n",
    "Größe, façade, naïve; Ελληνικά κείμενα; Привет, мир! İstanbul'ſ ǅ",
    "你好，世界。日本語のテキスト、カタカナ。한국어 문장입니다. 鬱𠮷",
    "مرحبا بالعالم ١٢٣ שָׁלוֹם नमस्ते दुनिया १२३ สวัสดีครับ",
    "🦩 👩‍👩‍👧‍👦 👍🏽 🇯🇵 ❤️ 1️⃣ ½ Ⅷ ²",
    "e\u0301 a\u0323\u0307 a\u0307\u0323 \u212b \u1112\u1161\u11ab \uac00\u11a7 \u0958 \u1f82",
    "a\u180e\u180e b \x85\x85c\xa0\xa0d\u2028\u3000 e\x1c\x1f f\u200b\ufeff\x0b\x0c g",
    "\x00\x01\x04\x7f \ufffd \U0010ffff ▁ ▁▁marked Ġ <0x41>",
    "<s>[INST] Hi [/INST] there</s><s> again</s>\n",
    "<|im_start|>user\nHi<|im_end|>\n<think>\n\n</think><|begin_of_text|> <|im_",
]

SPACES = [" ", " ", "  ", "\n", "\r\n", "\t", "\xa0", "\u180e", "\u3000"]
CONTRACTIONS = ["'s", "'T", "'re", "'VE", "'m", "'lL", "'d", "'ſ"]
# Blocks that have not changed in the Unicode versions that the libraries on either side know.
BLOCKS = [
    (0x0, 0x7F),
    (0x80, 0x52F),
    (0x900, 0x97F),
    (0x1100, 0x11FF),
    (0x1E00, 0x209F),
    (0x2100, 0x218F),
    (0x2460, 0x24FF),
    (0x3000, 0x30FF),
    (0xAC00, 0xACFF),
    (0x1F300, 0x1F64F),
]


def generated(count, extra=()):
    """Seeded mixtures of spaces, contractions, bits of TEXTS, any characters and `extra`."""
    rng = random.Random(7)
    source = "".join(TEXTS)

    def fragment():
        start = rng.randrange(len(source))
        return rng.choice(
            [
                rng.choice(SPACES),
                rng.choice(CONTRACTIONS),
                source[start : start + rng.randint(1, 12)],
                chr(rng.randint(*rng.choice(BLOCKS))) * rng.randint(1, 3),
                str(rng.randrange(10 ** rng.randint(1, 7))),
                *([rng.choice(extra)] * 2 if extra else []),
            ]
        )

    return ["".join(fragment() for _ in range(rng.randint(1, 12))) for _ in range(count)]
