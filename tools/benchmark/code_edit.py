"""Compares proposers with plain decoding on a chat in which each turn edits the same file.

It prints tokens a step, and the speed-up of all turns, prefill included. It fails if any answer
differs from plain decoding's.
"""

import argparse
import shlex
import time

from serving import post, serve
from spec_bench import Answer, require_same_text

SOURCE = """```python
class Inventory:
    def __init__(self):
        self.items = {}

    def add(self, name, count):
        if count <= 0:
            raise ValueError("count must be positive")
        self.items[name] = self.items.get(name, 0) + count

    def remove(self, name, count):
        if self.items.get(name, 0) < count:
            raise KeyError(name)
        self.items[name] -= count

    def total(self):
        return sum(self.items.values())
```"""
EDITS = [
    f"{SOURCE}\n\nRename `count` to `amount`.",
    "Add a method `clear` that removes all items.",
    "Add a docstring to each method.",
    "Rename `items` to `stock`.",
    "Add a method `names` that returns the sorted names.",
]


def converse(port: int) -> list[Answer]:
    chat: list[dict[str, str]] = []
    answers = []
    for edit in EDITS:
        chat.append({"role": "user", "content": f"{edit} Write out the whole class again."})
        fields = {"max_tokens": 400, "temperature": 0, "return_token_ids": True}
        start = time.perf_counter()
        response = post(port, "/v1/chat/completions", messages=chat, **fields)
        seconds = time.perf_counter() - start
        choice = response["choices"][0]
        chat.append({"role": "assistant", "content": choice["message"]["content"]})
        accepted = response["usage"].get("speculation", {}).get("accepted_tokens", 0)
        answers.append(Answer(choice["token_ids"], len(choice["token_ids"]) - accepted, seconds))
    return answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("variants", nargs="+", metavar="FLAGS", help="a server's flags as one word, or ''")
    add("--program", default="build/bin/outrider")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    args = parser.parse_args()
    plain: list[Answer] = []
    differing = 0
    for flags in ["--no-speculation", *args.variants]:
        with serve(args.program, args.model, *shlex.split(flags)) as (port, _):
            answers = converse(port)
        plain = plain or answers
        differing += sum(a.tokens != b.tokens for a, b in zip(answers, plain, strict=True))
        tokens = sum(len(answer.tokens) for answer in answers)
        seconds = sum(answer.seconds for answer in answers)
        print(
            f"{flags or 'no flag'}: {tokens / sum(answer.steps for answer in answers):.2f} tokens a"
            f" step, {tokens / seconds:.0f} tok/s,"
            f" {sum(answer.seconds for answer in plain) / seconds:.2f} times plain decoding",
            flush=True,
        )
    require_same_text(differing)


if __name__ == "__main__":
    main()
