"""Seeded 95% percentile intervals from resampling photos."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 1000


class Interval(NamedTuple):
    low: float
    high: float


def resampled_sums(per_photo: NDArray[np.float64], seed: int) -> NDArray[np.float64]:
    """(photos, columns) to (resamples, columns). One resample is held at a time, so memory stays that of the input."""
    random, photos = np.random.default_rng(seed), len(per_photo)
    draws = (np.bincount(random.integers(photos, size=photos), minlength=photos) for _ in range(_RESAMPLES))
    return np.array([times_drawn @ per_photo for times_drawn in draws])


def interval_of(samples: NDArray[np.float64]) -> Interval:
    return Interval(*np.percentile(samples, [2.5, 97.5]).tolist())


def paired_interval(a: Sequence[float], b: Sequence[float], seed: int = 0) -> Interval:
    """The 95% interval of the mean of `a - b`, where both hold a score for the same photos in the same order."""
    if len(a) != len(b) or not len(a):
        raise ValueError(f"a paired interval needs scores for the same photos, but got {len(a)} and {len(b)}")
    return interval_of(resampled_sums(np.subtract(a, b, dtype=np.float64)[:, None], seed) / len(a))
