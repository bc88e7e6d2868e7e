"""Draws speed-up against load from the JSON files of `outrider-benchmark load`.

A figure that is in several files is taken from the last.
"""

import argparse
import json
import math
import re
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PROPOSERS = {
    "load-eagle": "EAGLE-3 head",
    "load-draft": "1B draft model",
    "load-dflash": "Block drafter",
}
FIXED_COLOURS = {1: "#e6b566", 3: "#d97b29", 5: "#a63d12"}

# By streams.
Cells = dict[int, dict[str, Any]]


def read_panels(files: list[Path]) -> dict[tuple[str, str], Cells]:
    """By target and acceptance."""
    panels: dict[tuple[str, str], Cells] = {}
    for file in files:
        try:
            for result in json.loads(file.read_bytes())["results"]:
                cell = re.match(r"(\d+) streams, acceptance (\S+):", result["what"])
                if cell and result["target"] in PROPOSERS:
                    cells = panels.setdefault((result["target"], cell[2]), {})
                    cells.setdefault(int(cell[1]), {}).update(result)
        except (OSError, ValueError, KeyError, TypeError) as error:
            sys.exit(f"{file} cannot be read as the benchmark's results: {error!r}")
    if not panels:
        sys.exit("the files have no cell of the load targets")
    return panels


def draw_panel(axes: Axes, cells: Cells) -> None:
    loads = sorted(cells)

    def line(figure: str, **style: Any) -> None:
        axes.plot([cells[streams].get(figure, math.nan) for streams in loads], **style)

    axes.axhline(1, color="#555555", linestyle="--", linewidth=1, label="off")
    for length, colour in FIXED_COLOURS.items():
        line(f"fixed_{length}", color=colour, linewidth=1.2, label=f"fixed at {length}")
    line("value", color="#1560bd", linewidth=2.2, marker="o", markersize=4, label="adaptive")
    axes.set_xticks(range(len(loads)), [str(streams) for streams in loads])
    axes.spines[["top", "right"]].set_visible(False)


def draw(panels: dict[tuple[str, str], Cells]) -> Figure:
    targets = [target for target in PROPOSERS if any(key[0] == target for key in panels)]
    rates = sorted({acceptance for _, acceptance in panels})
    figure = Figure(figsize=(2.4 * len(rates) + 1, 2.6 * len(targets) + 0.8), layout="constrained")
    grid = figure.subplots(len(targets), len(rates), sharey="row", squeeze=False)
    for (target, acceptance), cells in panels.items():
        axes = grid[targets.index(target)][rates.index(acceptance)]
        draw_panel(axes, cells)
        axes.set_title(f"acceptance {acceptance}", fontsize=10, parse_math=False)
    for target, row in zip(targets, grid, strict=True):
        row[0].set_ylabel(f"{PROPOSERS[target]}\ntok/s ÷ off")
    figure.supxlabel("Streams. Dummy weights, imposed acceptance.", fontsize=10)
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--output", type=Path, required=True, help="such as load.svg or load.png")
    args = parser.parse_args()
    # So that an SVG's text stays text, and its ids do not change from run to run.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "outrider"})
    draw(read_panels(args.results)).savefig(args.output)


if __name__ == "__main__":
    main()
