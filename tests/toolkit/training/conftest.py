from contextlib import contextmanager

import pytest

from captk.training.resume import Progress


@pytest.fixture
def killed_after_each_epoch(monkeypatch):
    """Within this context, a run is interrupted as soon as it has recorded an epoch."""
    record = Progress.record

    def dies_after(self, *arguments):
        record(self, *arguments)
        raise KeyboardInterrupt

    @contextmanager
    def killing():
        with monkeypatch.context() as patch:
            patch.setattr(Progress, "record", dies_after)
            yield

    return killing
