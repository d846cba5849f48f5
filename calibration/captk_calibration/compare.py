"""How a variant's features and captions compare with FP32's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import batched

import numpy as np

from captk_engines.bundles.manifest import SLOT, Check
from captk_engines.decoding.decode import Runner, confidence_of
from captk_engines.decoding.search_options import SearchOptions
from captk_engines.images import Pixels

_KEPT_VALUES = 4096  # Of each photo's features, evenly spread, so that many photos fit in memory.
LEAST_SIMILARITY = {"fp32": 0.9999, "fp16": 0.995, "bf16": 0.99, "int8": 0.96}
# Rounding changes the wording of a third of INT8's captions without making them worse, so this catches only wreckage.
LEAST_EQUAL = {"fp32": 0.95, "fp16": 0.7, "bf16": 0.5, "int8": 0.25}
LEAST_SAME_NAME = {"fp32": 0.95, "fp16": 0.9, "bf16": 0.8, "int8": 0.6}
MOST_CONFIDENCE_GAP = {"fp32": 0.01, "fp16": 0.03, "bf16": 0.05, "int8": 0.12}
_ENOUGH_PHOTOS = 30  # For the shares of equal captions and names, and the confidences, to count.
MOST_CIDER_LOSS = 0.01


@dataclass(frozen=True)
class Outputs:
    features: np.ndarray  # (photos, values)
    captions: list[str]
    names: list[str] = field(default_factory=list)  # The phrase in each caption, or "". Empty for a model without.
    confidences: list[float] = field(default_factory=list)


def collect(runner: Runner, photos: Iterable[Sequence[Pixels]], beam: int = 3) -> Outputs:
    features, captions = [], []
    names: list[str] = []
    confidences: list[float] = []
    for batch in batched(photos, runner.backend.max_batch, strict=False):
        runner.encode(batch)
        rows = runner.features()
        features.append(rows[:, np.linspace(0, rows.shape[1] - 1, min(rows.shape[1], _KEPT_VALUES), dtype=int)])
        tokens = runner.search(SearchOptions(beam)).tokens[:, 0]
        captions += [runner.text(row) for row in tokens.tolist()]
        if runner.bundle.manifest.has_confidence:
            slot = runner.bundle.words.index(SLOT)
            names += [runner.text(row[row > slot].tolist()) for row in tokens]
            found = runner.backend.findings().items()
            confidences += [
                confidence_of(row, {name: own[n] for name, own in found}) or 0 for n, row in enumerate(tokens)
            ]
    return Outputs(np.concatenate(features), captions, names, confidences)


def similarities(reference: Outputs, found: Outputs) -> np.ndarray:
    """The cosine of each photo's features. One that overflowed counts as 0."""
    a, b = reference.features.astype(np.float64), found.features.astype(np.float64)
    with np.errstate(all="ignore"):
        return np.nan_to_num((a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1)), posinf=0, neginf=0)


def judge(runner: Runner, reference: Outputs, found: Outputs, cider: tuple[float, float] | None = None) -> Check:
    """`cider` is the change in CIDEr and the top of its 95% interval.

    Equally good roundings differ by 2 CIDEr points on 1,000 photos, so only a loss that is surely too large fails.
    """
    precision, photos = runner.variant.precision, len(reference.captions)
    cosines = similarities(reference, found)
    equal = float(np.mean([a == b for a, b in zip(reference.captions, found.captions, strict=True)]))
    same_name, gap, named_alike = None, None, True
    if reference.names:
        same_name = round(float(np.mean([a == b for a, b in zip(reference.names, found.names, strict=True)])), 4)
        gap = round(
            float(np.nan_to_num(np.abs(np.subtract(reference.confidences, found.confidences)), nan=1).mean()), 4
        )
        named_alike = same_name >= LEAST_SAME_NAME[precision] and gap <= MOST_CONFIDENCE_GAP[precision]
    passed = (
        cosines.mean() >= LEAST_SIMILARITY[precision]
        and cosines.min() > 0.5
        and (photos < _ENOUGH_PHOTOS or (equal >= LEAST_EQUAL[precision] and named_alike))
        and not (cider is not None and cider[1] < -MOST_CIDER_LOSS)
    )
    return Check(
        backend=runner.backend.name,
        passed=bool(passed),
        photos=photos,
        similarity=round(float(cosines.mean()), 6),
        equal=round(equal, 4),
        cider_change=None if cider is None else round(cider[0], 5),
        same_name=same_name,
        confidence_gap=gap,
    )
