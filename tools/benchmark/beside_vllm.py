"""Times Outrider or vLLM over HTTP, with the same flags, requests and client for both.

Weights are dummies, and acceptance is imposed. Prints a line of JSON for each setup.
"""

import argparse
import asyncio
import json
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

# For each: its shape, the GiB of KV and states that vLLM gets, and whether it has long prompts too.
SETUPS = {
    "bf16": ("8b", 10, True),
    "fp8": ("8b", 10, True),
    "int4": ("8b", 10, False),
    "eagle3": ("8b", 10, False),
    "fp8-dflash": ("8b", 10, False),
    "hybrid-fp8": ("27b-fp8", 42, True),
    "hybrid-fp8-mtp": ("27b-fp8", 42, False),
    "moe-fp8": ("30b-a3b-fp8", 10, True),
    "hybrid-moe-fp8": ("35b-a3b-fp8", 24, True),
}
# By the end of a setup's name, which is the method: drafted tokens, and tokens a step.
IMPOSED = {"eagle3": (5, 3.55), "dflash": (7, 4.5), "mtp": (3, 3.0)}
# vLLM cannot make INT4 at load, so it gets dummies in this form.
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": False, "sym": True}


def write_model(shape: Path, folder: Path, **keys: Any) -> dict[str, Any]:
    """Writes a config, and a tokenizer of made-up words. Returns the config."""
    config: dict[str, Any] = json.loads((shape / "config.json").read_text()) | keys
    # vLLM matches only whole names.
    unquantized = config.get("quantization_config", {}).get("modules_to_not_convert", [])
    for gate in [name for name in unquantized if name.startswith("in_proj")]:
        layers = range(config["num_hidden_layers"])
        unquantized += [f"model.layers.{layer}.linear_attn.{gate}" for layer in layers]
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    words = sorted(pre_tokenizers.ByteLevel.alphabet())
    words += [f"Ġw{i}" for i in range(len(words), config["vocab_size"])]
    tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    return config


def make_command(
    args: argparse.Namespace, setup: str, folder: Path
) -> tuple[list[str], dict[str, Any]]:
    """Returns the target's config too."""
    shape, kv_gib, _ = SETUPS[setup]
    stored = {"quantization_config": GPTQ} if (args.engine, setup) == ("vllm", "int4") else {}
    config = write_model(args.shapes / shape, folder / "target", **stored)
    command = [args.program or args.engine, "serve", str(folder / "target")]
    command += ["--load-format", "dummy", "--served-model-name", "m", "--host", "127.0.0.1"]
    command += ["--max-model-len", str(max([4096, *args.prompts]) + 1000), "--max-num-seqs", "256"]
    weights, method = setup.split("-")[0], setup.split("-")[-1]
    if weights in ("fp8", "int4") and not stored:
        command += ["--quantization", weights]
    if method in IMPOSED:
        speculation = {
            "method": method,
            "num_speculative_tokens": IMPOSED[method][0],
            "rejection_sample_method": "synthetic",
            "synthetic_acceptance_length": IMPOSED[method][1],
        }
        if args.keep_precision and args.engine == "outrider":
            speculation["draft_lm_head_quantization"] = "none"
        # Outrider guesses with a copy by default, so vLLM gets one too.
        if not args.keep_precision and (args.engine, method) == ("vllm", "mtp"):
            speculation["draft_lm_head_quantization"] = "fp8"
        if method != "mtp":
            context = config["max_position_embeddings"]
            drafter = folder / method
            write_model(args.shapes / f"{shape}-{method}", drafter, max_position_embeddings=context)
            speculation["model"] = str(drafter)
        command += ["--speculative-config", json.dumps(speculation)]
    elif args.engine == "outrider":
        command += ["--no-speculation"]
    if args.engine == "vllm":
        command += ["--kv-cache-memory-bytes", str(kv_gib << 30), "--disable-uvicorn-access-log"]
    return command, config


@contextmanager
def start(command: list[str], log: Path) -> Iterator[str]:
    """Gives the server's URL once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, "--port", str(port)], stdout=output, stderr=output, start_new_session=True
        )
    try:
        while server.poll() is None:
            with suppress(OSError), urllib.request.urlopen(url + "/health", timeout=1):
                break
            time.sleep(0.2)
        else:
            sys.exit(f"the server did not start:\n{log.read_text(errors='replace')[-3000:]}")
        yield url
    finally:
        # vLLM has processes of its own.
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


async def measure(
    args: argparse.Namespace, url: str, config: dict[str, Any], long: bool
) -> dict[str, int]:
    """In tokens a second."""
    rng = random.Random(1)
    # Greedy dummy models repeat one token, which would send every stream to the same experts.
    sampling = {"ignore_eos": True, "temperature": 1 if "num_experts" in config else 0}
    # vLLM closes idle connections after 5 s, and a request sent just then would be lost.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=3)
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as http:

        async def ask(tokens_in: int, tokens_out: int) -> float:
            prompt = [rng.randrange(min(config["vocab_size"], 100000)) for _ in range(tokens_in)]
            body = {"model": "m", "prompt": prompt, "max_tokens": tokens_out}
            began = time.perf_counter()
            async with http.post(url + "/v1/completions", json=body | sampling) as reply:
                usage = (await reply.json())["usage"]
            if usage["completion_tokens"] != tokens_out:
                raise RuntimeError(f"{tokens_out} tokens were asked for, but the usage is {usage}")
            return time.perf_counter() - began

        async def median(tokens_in: int, tokens_out: int) -> float:
            return statistics.median([await ask(tokens_in, tokens_out) for _ in range(3)])

        async def load(streams: int, tokens_in: int, tokens_out: int) -> int:
            began = time.perf_counter()
            await asyncio.gather(*(median(tokens_in, tokens_out) for _ in range(streams)))
            return round(3 * streams * tokens_out / (time.perf_counter() - began))

        await load(max(args.streams), 128, 8)
        await ask(256, 64)
        first = await median(256, 1)
        figures = {"1": round(384 / (await median(256, 385) - first))}
        for streams in args.streams:
            figures[str(streams)] = await load(streams, 128, 128)
        if long:
            figures["16 long"] = await load(16, 4096, 256)
            for tokens in args.prompts:
                figures[f"prefill {tokens}"] = round(tokens / await median(tokens, 1))
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["outrider", "vllm"])
    parser.add_argument("setups", nargs="+", choices=SETUPS)
    parser.add_argument("--program", help="default: the engine's name, on the PATH")
    parser.add_argument(
        "--shapes",
        type=Path,
        default=Path(__file__).parent / "shapes",
        help="holds a folder with a config.json for each shape and drafter",
    )
    parser.add_argument(
        "--keep-precision",
        action="store_true",
        help="neither server quantizes a 16-bit drafter, or a copy of the target's output matrix",
    )
    parser.add_argument("--streams", type=int, nargs="+", default=[8, 32, 128, 256])
    parser.add_argument(
        "--prompts", type=int, nargs="*", default=[2048, 8192, 32000], help="with no proposer"
    )
    args = parser.parse_args()
    # So that no server outlives this, to hold the GPU's memory.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    for setup in args.setups:
        with tempfile.TemporaryDirectory() as folder:
            command, config = make_command(args, setup, Path(folder))
            with start(command, Path(folder) / "log") as url:
                long = bool(args.prompts) and SETUPS[setup][2]
                figures = asyncio.run(measure(args, url, config, long))
        print(json.dumps({"engine": args.engine, "setup": setup, **figures}), flush=True)


if __name__ == "__main__":
    main()
