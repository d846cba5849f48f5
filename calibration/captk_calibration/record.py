"""`calibration.json`: what calibration learnt from photos. With it, an export makes every variant without photos."""

from pathlib import Path

import msgspec

from captk_engines.manifest import Check
from captk_engines.storage import read_versioned

FORMAT = 1


class Calibration(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    photos: int
    # For each graph, by its structure: the largest magnitude of each tensor that comes near FP16's limit.
    peaks: dict[str, dict[str, float]]
    checks: dict[str, tuple[Check, ...]] = {}  # By variant.


def read_calibration(path: Path) -> Calibration | None:
    return read_versioned(path, Calibration, FORMAT, "delete it and run captk calibrate") if path.exists() else None
