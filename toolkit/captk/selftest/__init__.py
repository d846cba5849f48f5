"""Proving captk on this machine: the back-end suite (`checks`), and the run that writes a report (`run`)."""
