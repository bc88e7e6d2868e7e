"""Soaks a server that is short of pages with mixed, heavy, cancelled and malformed requests.

It fails if an answer is wrong, a page or a budget stays in use, or the server does not exit
cleanly, as after a sanitizer's report. It prints the server's memory after each round.
"""

import argparse
import json
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import TIMEOUT_SECONDS, memory_mib, serve
from soak_traffic import Fault, Traffic

SHAPE = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "max_position_embeddings": 160,
    "eos_token_id": 511,
}
# One thread, since the thread sanitizer cannot follow OpenMP's synchronization. The draft model is
# as slow as the target, so most drafts are probes.
CONFIG = """
model { path: "FOLDER" load_format: DUMMY }
proposers { [type.googleapis.com/outrider.ngram.NgramConfig] {} }
proposers { [type.googleapis.com/outrider.draft_model.DraftModelConfig] {
  model { path: "FOLDER" load_format: DUMMY } } }
scheduler { [type.googleapis.com/outrider.adaptive.AdaptiveConfig] {
  probe_share: 1 calibration_seconds: 0.2 } }
engine { max_num_seqs: 12 max_num_batched_tokens: 64 kv_pages: 14 cpu_threads: 1 }
server { scheduling_policy: PRIORITY limits { max_body_bytes: 3000000 body_memory_bytes: 8000000
  prompt_memory_bytes: 32000000 reply_memory_bytes: 64000000 } }
"""
CLIENTS = 24
IDLE_GAUGES = [
    "vllm:kv_cache_usage_perc",
    "vllm:num_requests_running",
    "vllm:num_requests_waiting",
    "outrider_host_memory_used_bytes",
]
# A soak that never does these proves little.
EVENTS = {
    "preemptions": "vllm:num_preemptions_total",
    "cancelled answers": 'vllm:request_success_total{[^}]*"abort"',
    "accepted tokens": "vllm:spec_decode_num_accepted_tokens_total",
    "cached tokens": "vllm:prefix_cache_hits_total",
    "refusals for want of memory": 'outrider_request_errors_total{[^}]*"503"',
}


def wait_until(holds: Callable[[], object], complaint: str) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise Fault(complaint)
        time.sleep(0.05)


def read_metric(traffic: Traffic, pattern: str) -> float:
    """The largest of the series that match."""
    values = re.findall(rf"(?m)^{pattern}\W.* (\S+)$", traffic.fetch("/metrics")[1])
    return max(map(float, values))


def soak(port: int, pid: int, args: argparse.Namespace) -> None:
    traffic = Traffic(port, args.seed)
    for number in range(1, args.rounds + 1):
        first = (args.seed << 32) + number * args.requests
        with ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(traffic.act, range(first, first + args.requests)))
        traffic.fill_the_budgets()
        wait_until(
            lambda: not any(read_metric(traffic, gauge) for gauge in IDLE_GAUGES),
            "pages, slots or budgets stay in use with no client left",
        )
        memory = memory_mib(pid, "VmRSS")
        print(
            f"{number * args.requests} requests: every page is free, {memory:.1f} MiB resident",
            flush=True,
        )
    for name, pattern in EVENTS.items():
        if not (count := read_metric(traffic, pattern)):
            raise Fault(f"there were no {name}")
        print(f"{count:.0f} {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/bin/outrider")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--requests", type=int, default=5000, help="in each round")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "soak.txtpb")
        config.write_text(CONFIG.replace("FOLDER", folder))
        Path(folder, "config.json").write_text(json.dumps(SHAPE))
        with serve(args.program, "--config", str(config), "--device", args.device) as (port, pid):
            soak(port, pid, args)


if __name__ == "__main__":
    main()
