"""Proving captk on this machine: the back-end suite (`checks`), and the run that writes a report (`run`)."""

from captk.selftest.report import Report
from captk.selftest.run import selftest

__all__ = ["Report", "selftest"]
