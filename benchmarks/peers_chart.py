"""Draws what `peers.py --json` wrote: python benchmarks/peers_chart.py peers.json docs/speed.svg"""

import json
import sys
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure


def main(source: str, target: str) -> None:
    rows = json.loads(Path(source).read_bytes())["rows"]
    names = [row["pipeline"] for row in rows]
    colours = ["#1f6feb" if name.startswith("captk") else "#9aa4b2" for name in names]
    figure = Figure(figsize=(7.5, 0.9 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(names, [row["median_ms"] for row in rows], color=colours)
    axes.bar_label(bars, [f"{row['median_ms']:.0f} ms, {row['against_eager']:.1f}x" for row in rows], padding=4)
    axes.set(xlabel="Median ms from file to text, beam 3", xlim=(0, 1.25 * max(row["median_ms"] for row in rows)))
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
