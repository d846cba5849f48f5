"""The plot of a training run."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from captk.store.checkpoint import Epoch


def plot_curves(epochs: Sequence[Epoch], best: int, target: Path) -> None:
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    loss, quality = figure.subplots(1, 2)
    numbers = range(1, len(epochs) + 1)
    first_stage = [epoch.loss for epoch in epochs if epoch.stage == epochs[0].stage]
    loss.plot(numbers[: len(first_stage)], first_stage, marker="o")
    loss.set(title="Training loss", xlabel="epoch", ylabel="nats a word")
    quality.plot(numbers, [100 * epoch.cider for epoch in epochs], marker="o", label="CIDEr")
    quality.plot(numbers, [100 * epoch.bleu4 for epoch in epochs], marker="o", label="BLEU-4")
    quality.axvline(best, color="grey", linestyle=":", label="epoch kept")
    if len(first_stage) < len(epochs):
        quality.axvspan(len(first_stage) + 0.5, len(epochs) + 0.5, color="grey", alpha=0.1, label=epochs[-1].stage)
    quality.set(title="Held-out photos, beam 3", xlabel="epoch")
    quality.legend()
    for axes in (loss, quality):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.savefig(target, format="png", dpi=100)
