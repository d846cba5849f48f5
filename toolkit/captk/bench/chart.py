"""A benchmark as a picture: one panel for each batch and beam, with a bar for each route."""

from itertools import groupby
from pathlib import Path

import numpy as np

from captk.bench.results import Benchmark
from captk.reporting.tables import figure
from captk_engines.errors import UsageError
from captk_engines.storage import staged

_FORMATS = ("png", "svg", "pdf")


def chart_format(target: Path) -> str:
    kind = target.suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise UsageError(f"cannot draw a chart as {target.name}; end its name in .{', .'.join(_FORMATS)}")
    return kind


def save_chart(benchmark: Benchmark, target: Path) -> None:
    from matplotlib.figure import Figure

    panels = [(key, list(rows)) for key, rows in groupby(benchmark.rows, lambda row: (row.batch, row.beam))]
    picture = Figure(figsize=(8, 1 + 0.8 * len(panels) + 0.28 * len(benchmark.rows)), layout="constrained")
    for axes, ((batch, beam), rows) in zip(picture.subplots(len(panels), squeeze=False).flat, panels, strict=True):
        names, left = [f"{row.backend} {row.variant}" for row in rows], np.zeros(len(rows))
        for stage in ("load", "encode", "decode"):
            widths = [getattr(row, f"{stage}_ms") for row in rows]
            bars = axes.barh(names, widths, left=left, label=stage)
            left += widths
        ratios = [f", {figure(row.speedup, 1, 'x')}" if row.speedup else "" for row in rows]
        labels = [f"{row.median_ms:.1f} ms{ratio}" for row, ratio in zip(rows, ratios, strict=True)]
        axes.bar_label(bars, labels, padding=4)
        axes.set(title=f"Batch {batch}, beam {beam}", xlim=(0, 1.25 * left.max()))
        axes.invert_yaxis()
    picture.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    weights = " (random weights)" if benchmark.random_weights else ""
    picture.suptitle(f"Median ms from file to text{weights}\n{'; '.join(benchmark.hardware.values())}", wrap=True)
    with staged(target) as draft:
        picture.savefig(draft, format=chart_format(target), dpi=110)
