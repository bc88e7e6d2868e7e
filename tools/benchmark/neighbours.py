"""Times a short request with a new grammar, again and again, beside heavy clients.

Each case gets a server of its own, with a tiny model and 6 GiB of address space. It fails if the
short request takes over a second, /health is not 200, or a heavy one gets no answer or refusal.
"""

import argparse
import http.client
import itertools
import json
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from heavy_clients import CASES, Case
from serving import Body, memory_mib, route, serve

SHAPE = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 1,
    "max_position_embeddings": 131072,
    "eos_token_id": 2,
}
FLAGS = ["--load-format", "dummy", "--device", "cpu", "--num-gpu-blocks-override", "32768"]
ADDRESS_SPACE = 6 << 30
GOAL_SECONDS = 1
MOST_CLIENTS = 300
UNFINISHED = "unfinished"


def exchange(port: int, path: str, data: bytes | None, patience: float) -> str:
    """The status, if the response is whole, and is JSON that names the cause of any refusal."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=patience)) as connection:
        try:
            connection.request("POST" if data else "GET", path, data)
            response = connection.getresponse()
            text = response.read()
        except TimeoutError:
            return UNFINISHED
        except (OSError, http.client.HTTPException) as error:
            return type(error).__name__
    explains = response.status == 200 or text.startswith(b'{"error":{"message":"')
    return str(response.status) if explains else "unexplained"


def short_request(number: int) -> Body:
    """Its body is over 8 KiB, so it needs a worker, a compiler, a slot and rows."""
    schema = {"properties": {f"key{number}": {"type": "string"}}, "required": [f"key{number}"]}
    return {"prompt": "Hello", "max_tokens": 4, "guided_json": schema, "user": "x" * 10_000}


def watch(port: int, heavy: list[Future[str]], patience: float) -> tuple[float, set[str]]:
    """The short request's longest time, and all that it and /health were answered."""
    longest, statuses = 0.0, set()
    last_heavy = time.monotonic()
    for number in itertools.count(1):
        start = time.monotonic()
        if not all(future.done() for future in heavy):
            last_heavy = start
        # Work may outlast its client.
        elif start > last_heavy + 1:
            break
        data = json.dumps(short_request(number)).encode()
        statuses.add(exchange(port, "/v1/completions", data, patience))
        longest = max(longest, time.monotonic() - start)
        statuses.add(exchange(port, "/health", None, patience))
        time.sleep(0.1)
    return longest, statuses


def measure(name: str, case: Case, model: str, args: argparse.Namespace) -> bool:
    script = f'exec "$@" 2> >(sed -u "/ Listening on /q" >&2; {case.log_reader} >&2)'
    launcher = ["prlimit", f"--as={ADDRESS_SPACE}", "bash", "-c", script, "-"]
    flags = [model, *FLAGS, "--tokenizer", args.tokenizer, *case.flags]
    data = {id(body): b"" for body in case.bodies}
    for body in case.bodies:
        data[id(body)] = data[id(body)] or json.dumps(body).encode()
    with serve(args.program, *flags, launcher=launcher) as (port, pid):
        start = time.monotonic()
        with ThreadPoolExecutor(MOST_CLIENTS) as clients:
            patience = case.patience or args.patience
            heavy = [
                clients.submit(exchange, port, route(body), data[id(body)], patience)
                for body in case.bodies
            ]
            longest, statuses = watch(port, heavy, args.patience)
        peak = memory_mib(pid, "VmHWM")
        stopping = time.monotonic()
    outcomes = Counter(future.result() for future in heavy)
    good = longest <= GOAL_SECONDS and statuses == {"200"}
    good &= set(outcomes) <= {"200", "400", "503", UNFINISHED}
    got = ", ".join(f"{count} × {outcome}" for outcome, count in sorted(outcomes.items()))
    print(
        f"{name:<22} short {longest:5.2f} s ({', '.join(sorted(statuses))})  peak {peak:5.0f} MiB"
        f"  stop {time.monotonic() - stopping:4.1f} s  heavy {stopping - start - 1:5.1f} s: {got}"
        f"{'' if good else '  FAILED'}",
        flush=True,
    )
    return good


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"default: {' '.join(CASES)}")
    parser.add_argument("--program", default="build/bin/outrider")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--divisors", type=int, nargs="+", default=[1, 10], help="of the sizes")
    parser.add_argument(
        "--patience", type=float, default=120, help="seconds until a heavy client leaves"
    )
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")

    good = True
    with tempfile.TemporaryDirectory() as model:
        Path(model, "config.json").write_text(json.dumps(SHAPE))
        for name, divisor in itertools.product(args.cases or CASES, args.divisors):
            good &= measure(f"{name} / {divisor}", CASES[name](divisor), model, args)
    sys.exit(0 if good else 1)


if __name__ == "__main__":
    main()
