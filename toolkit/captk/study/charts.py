"""A study's charts, as SVG."""

import io
from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from captk.metrics import Interval
from captk.metrics.scores import METRICS
from captk.study.results import Cell, Outcome, Study

_LONGEST_LABEL = 44
_MARKERS = "os^Dv<>P"


def score_bars(study: Study, metric: str) -> bytes:
    def measure(outcome: Outcome) -> tuple[float, Interval]:
        low, high = outcome.scores.intervals[metric]
        return 100 * getattr(outcome.scores, metric), Interval(100 * low, 100 * high)

    return _bars(study, f"{METRICS[metric]}, with its 95% interval", measure)


def time_bars(study: Study) -> bytes:
    return _bars(study, "Seconds of training to the best epoch", lambda outcome: (outcome.seconds_to_best, None))


def quality_against(study: Study, title: str, cost: Callable[[Cell, Outcome], float | None]) -> bytes:
    """A colour for each embedding and a label for each encoder set."""
    points = [(cell, outcome, x) for cell, outcome in study.scored if (x := cost(cell, outcome))]
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes, handles, embeddings = figure.subplots(), {}, _embeddings(study)
    tops: dict[str, tuple[float, float]] = {}
    for cell, outcome, x in points:
        index, y = embeddings.index(cell.recipe.embedding), 100 * outcome.scores.cider
        low, high = outcome.scores.intervals["cider"]
        axes.vlines(x, 100 * low, 100 * high, color=f"C{index}", alpha=0.4)
        handles[index] = axes.scatter(x, y, color=f"C{index}", marker=_MARKERS[index % len(_MARKERS)], zorder=3)
        tops[cell.encoders] = max(tops.get(cell.encoders, (y, x)), (y, x))
    costs = [x for _, _, x in points]
    for name, (y, x) in tops.items():
        side = -1 if x > 0.7 * max(costs) else 1  # Labels lean inwards, so that none leaves the chart.
        align = "left" if side > 0 else "right"
        axes.annotate(_label(name), (x, y), (6 * side, 4), textcoords="offset points", fontsize=8, ha=align)
    axes.set(xlabel=title, ylabel="CIDEr-D", title="Quality against cost", xlim=(0, 1.05 * max(costs)))
    axes.grid(alpha=0.3)
    return _svg(figure, {embeddings[index]: handle for index, handle in handles.items()})


def _bars(study: Study, title: str, measure: Callable[[Outcome], tuple[float, Interval | None]]) -> bytes:
    sets, embeddings = list(dict.fromkeys(cell.encoders for cell, _ in study.scored)), _embeddings(study)
    figure = Figure(figsize=(9, 1.2 + len(sets) * (0.12 + 0.2 * len(embeddings))), layout="constrained")
    axes, handles, height = figure.subplots(), {}, 0.8 / len(embeddings)
    for cell, outcome in study.scored:
        index, (value, interval) = embeddings.index(cell.recipe.embedding), measure(outcome)
        y = sets.index(cell.encoders) - 0.4 + (index + 0.5) * height
        handles[index] = axes.barh(y, value, height, color=f"C{index}")
        if interval:
            axes.hlines(y, *interval, color="black")
        end = max(value, interval.high) if interval else value
        axes.annotate(f"{value:.1f}", (end, y), (4, 0), textcoords="offset points", va="center", fontsize=8)
    axes.set_yticks(range(len(sets)), map(_label, sets))
    axes.set(title=title, ylim=(len(sets) - 0.5, -0.5))
    axes.margins(x=0.1)
    return _svg(figure, {embeddings[index]: handle for index, handle in handles.items()})


def _embeddings(study: Study) -> list[str]:
    return list(dict.fromkeys(cell.recipe.embedding for cell, _ in study.scored))


def _label(name: str) -> str:
    """Short enough to leave room for the chart. Matplotlib would read text between dollar signs as a formula."""
    half = _LONGEST_LABEL // 2
    return (name if len(name) <= _LONGEST_LABEL else f"{name[:half]}…{name[-half:]}").replace("$", r"\$")


def _svg(figure: Figure, legend: dict[str, Any]) -> bytes:
    figure.legend(legend.values(), list(map(_label, legend)), loc="outside lower center", ncols=3)
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return content.getvalue()
