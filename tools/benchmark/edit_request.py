"""Times a request to edit a quoted passage, with and without speculation, on a running server."""

import argparse
import statistics
import time
from typing import Any

import openai

PASSAGE = (
    "The harbour town of Port Ellery wakes early. Before dawn the fishing boats slip past the"
    " breakwater, and by the time the bakery opens its shutters the first crates of mackerel are"
    " already on the quay. The harbour master keeps a ledger of every vessel that comes and goes,"
    " as her father did before her. In the afternoon the wind turns, the gulls settle on the roof"
    " of the customs house, and the children race down the hill to watch the ferry arrive. When"
    " evening falls, the lighthouse begins its slow sweep across the bay."
)
PROMPT = f'Repeat this text, but replace "mackerel" with "herring":\n\n"{PASSAGE}"'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base-url", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--runs", type=int, default=9)
    args = parser.parse_args()
    client = openai.OpenAI(base_url=args.base_url, api_key="none")
    model = client.models.list().data[0].id

    sides: dict[str, dict[str, Any]] = {"on": {}, "off": {"speculation": {"max_draft_tokens": 0}}}
    rates: dict[str, list[float]] = {side: [] for side in sides}
    texts = set()
    for _ in range(args.runs):
        for side, fields in sides.items():
            start = time.perf_counter()
            response = client.chat.completions.create(
                model=model,
                messages=[{"role": "user", "content": PROMPT}],
                temperature=0,
                max_tokens=128,
                extra_body=fields,
            )
            assert response.usage is not None
            rates[side].append(response.usage.completion_tokens / (time.perf_counter() - start))
            texts.add(response.choices[0].message.content)

    for side, values in rates.items():
        print(f"speculation {side}: {statistics.median(values):.0f} tok/s, prefill included")
    if len(texts) != 1:
        raise SystemExit(f"the answers differ: {texts}")
    print(f"Every answer was: {texts.pop()}")


if __name__ == "__main__":
    main()
