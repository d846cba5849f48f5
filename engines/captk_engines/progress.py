"""Progress bars. They show when the `captk` logger is at INFO, as it is on the command line."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

log = logging.getLogger("captk")


def progress(items: Iterable[Any] | None, what: str, total: int | None = None, unit: str = "photo") -> Any:
    """A tqdm bar on stderr that appears once the work proves slow. Into a log file it writes only now and then."""
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 30.0
    quiet = not log.isEnabledFor(logging.INFO)
    return tqdm(items, what, total, leave=False, unit=unit, disable=quiet, mininterval=interval, delay=max(1, interval))
