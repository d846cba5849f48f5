"""How a variant's features and captions compare with FP32's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from captk_engines.decode import Runner
from captk_engines.images import Pixels
from captk_engines.manifest import Check
from captk_engines.search_options import SearchOptions

_KEPT_VALUES = 4096  # Of each photo's features, evenly spread, so that many photos fit in memory.
LEAST_SIMILARITY = {"fp32": 0.9999, "fp16": 0.995, "bf16": 0.99, "int8": 0.96}
# Rounding changes the wording of a third of INT8's captions without making them worse, so this catches only wreckage.
LEAST_EQUAL = {"fp32": 0.95, "fp16": 0.7, "bf16": 0.5, "int8": 0.25}
_ENOUGH_PHOTOS = 30  # For the share of equal captions to count.
MOST_CIDER_LOSS = 0.01


@dataclass(frozen=True)
class Outputs:
    features: np.ndarray  # (photos, values)
    captions: list[str]


def collect(runner: Runner, photos: Iterable[Sequence[Pixels]], beam: int = 3) -> Outputs:
    features, captions, remaining = [], [], iter(photos)
    while batch := list(islice(remaining, runner.backend.max_batch)):
        runner.encode(batch)
        rows = runner.features()
        features.append(rows[:, np.linspace(0, rows.shape[1] - 1, min(rows.shape[1], _KEPT_VALUES), dtype=int)])
        tokens = runner.search(SearchOptions(beam)).tokens[:, 0]
        captions += [runner.text(row) for row in tokens.tolist()]
    return Outputs(np.concatenate(features), captions)


def similarities(reference: Outputs, found: Outputs) -> np.ndarray:
    """The cosine of each photo's features. One that overflowed counts as 0."""
    a, b = reference.features.astype(np.float64), found.features.astype(np.float64)
    with np.errstate(all="ignore"):
        return np.nan_to_num((a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1)), posinf=0, neginf=0)


def judge(runner: Runner, reference: Outputs, found: Outputs, cider: tuple[float, float] | None = None) -> Check:
    """`cider` is the change in CIDEr and the top of its 95% interval: a loss that may be chance fails nothing."""
    precision, photos = runner.variant.precision, len(reference.captions)
    cosines = similarities(reference, found)
    equal = float(np.mean([a == b for a, b in zip(reference.captions, found.captions, strict=True)]))
    passed = (
        cosines.mean() >= LEAST_SIMILARITY[precision]
        and cosines.min() > 0.5
        and (photos < _ENOUGH_PHOTOS or equal >= LEAST_EQUAL[precision])
        and not (cider is not None and cider[0] < -MOST_CIDER_LOSS and cider[1] < 0)
    )
    return Check(
        backend=runner.backend.name,
        passed=bool(passed),
        photos=photos,
        similarity=round(float(cosines.mean()), 6),
        equal=round(equal, 4),
        cider_change=None if cider is None else round(cider[0], 5),
    )
