"""Runs spec_bench.py's comparison for a block drafter, with full drafts at every step.

At each --temperature it compares the drafter's chains and trees, and an EAGLE head's. At each
--noise-temperature it compares the drafter's chains under each --noise-weight.
"""

import argparse
import json
import shlex
import tempfile
from pathlib import Path

from spec_bench import common_parser, compare, positive, require_same_text

BLOCK = "outrider.dflash.DFlashConfig"
EAGLE = "outrider.eagle.EagleConfig"


def variants_at(temperature: float, args: argparse.Namespace, folder: str) -> dict[str, str]:
    """Names, and servers' flags. Not every option has a flag, so `folder` gets config files."""

    def flags(plugin: str, path: str, **options: object) -> str:
        proposer = {"@type": f"type.googleapis.com/{plugin}", "model": {"path": path}} | options
        file = Path(tempfile.mkdtemp(dir=folder)) / "config.json"
        file.write_text(json.dumps({"proposers": [proposer]}))
        drafts = f"--scheduler fcfs --num-speculative-tokens {args.depth}"
        return f"--config {shlex.quote(str(file))} {drafts}"

    variants = {}
    if temperature in args.temperature:
        for name, plugin, path in ("Block", BLOCK, args.drafter), ("EAGLE", EAGLE, args.eagle):
            if path:
                variants[f"{name} chains"] = flags(plugin, path)
                for nodes in args.tree_nodes:
                    variants[f"{name} trees of {nodes}"] = flags(
                        plugin, path, tree={"nodes": nodes}
                    )
    if temperature in args.noise_temperature:
        for weight in args.noise_weight:
            name = f"Block chains with a noise_weight of {weight:g}"
            variants[name] = flags(BLOCK, args.drafter, noise_weight=weight)
    return variants


def main() -> None:
    parser = common_parser(__doc__)
    add = parser.add_argument
    add("drafter", help="a block drafter for --model")
    add("--eagle", metavar="HEAD", help="an EAGLE head to compare it with")
    add("--depth", type=positive, default=8, help="most tokens that a draft goes ahead")
    add("--tree-nodes", type=positive, nargs="*", default=[32])
    add("--temperature", type=float, nargs="*", default=[0, 0.7])
    add("--noise-temperature", type=float, nargs="*", default=[0.7, 1])
    add("--noise-weight", type=float, nargs="+", default=[0, 0.5, 0.75, 1])
    args = parser.parse_args()
    temperatures = sorted({*args.temperature, *args.noise_temperature})
    with tempfile.TemporaryDirectory() as folder:
        differing = [compare(variants_at(one, args, folder), one, args) for one in temperatures]
    require_same_text(sum(differing))


if __name__ == "__main__":
    main()
