"""The folder that a run writes its checkpoint to."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from captk.store.checkpoint import ADAPTER, CALIBRATION, RECORD, WEIGHTS, Checkpoint, Record
from captk.store.model_card import write_checkpoint_card
from captk.training.resume import Progress
from captk.training.splits import Division
from captk_engines.bundles.bundle import MANIFEST
from captk_engines.errors import CaptkError
from captk_engines.storage import remove_drafts, staged, write_json, write_whole

CURVES = "curves.png"
UNFINISHED = "unfinished.safetensors"
UNFINISHED_ADAPTER = "unfinished-adapter.safetensors"
SKIPPED = "skipped.txt"


@contextmanager
def claimed(out: Path, overwrite: bool, start: Checkpoint | None = None) -> Iterator[None]:
    """Hold `out` against other runs. It is refused if writing there would harm other files, or the model `start`."""
    if out.is_file():
        raise CaptkError(f"{out} is a file; --out names a folder")
    if start and out.resolve().is_dir():
        homes = (start.folder, *((start.folder / name).resolve().parent for name in (RECORD, WEIGHTS)))
        if any(home.exists() and home.samefile(out.resolve()) for home in homes):
            raise CaptkError(f"{out} holds the model to start from, which is never changed; choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(out / ".lock", timeout=0):
            if (out / MANIFEST).exists():
                raise CaptkError(f"{out} holds a {MANIFEST}, so it would be taken for a bundle; choose another --out")
            if (out / RECORD).exists() and not overwrite:
                raise CaptkError(f"{out} already holds a checkpoint; choose another --out, or pass --overwrite")
            if not any((out / name).exists() for name in (RECORD, UNFINISHED, UNFINISHED_ADAPTER)):
                for name in (WEIGHTS, ADAPTER, CALIBRATION, CURVES, SKIPPED):
                    if (out / name).exists():
                        raise CaptkError(f"{out} holds a {name} that is not a checkpoint's; choose another --out")
            remove_drafts(out / UNFINISHED)
            remove_drafts(out / UNFINISHED_ADAPTER)
            yield
    except Timeout as error:
        raise CaptkError(f"another run is training into {out}; wait for it, or choose another --out") from error


def put_checkpoint(out: Path, record: Record, weights: bytes, adapter: bytes, calibration: bytes) -> None:
    """Write a checkpoint's own files, in place of any that are there."""
    _put_or_remove(out / CALIBRATION, calibration)
    _put_or_remove(out / ADAPTER, adapter)
    write_whole(out / WEIGHTS, weights)
    write_json(out / RECORD, record)
    write_checkpoint_card(out, record)


def run_record(division: Division, state: Progress, weights: bytes, adapter: bytes, **model: Any) -> Record:
    """The record of a finished run. `model` gives the fields that describe the model itself."""
    return Record(
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        adapter_sha256=hashlib.sha256(adapter).hexdigest() if adapter else None,
        photos=len(division.photos),
        held_out=len(division.held_out),
        epochs=tuple(state.epochs),
        best_epoch=state.best_epoch,
        **model,
    )


def finish(
    out: Path, record: Record, weights: bytes, adapter: bytes, skipped: Sequence[str], calibration: bytes = b""
) -> None:
    """Write a run's checkpoint and reports, in place of its progress."""
    from captk.training.curves import plot_curves  # Slow to import, and teaching draws none.

    with staged(out / CURVES) as draft:
        plot_curves(record.epochs, record.best_epoch, draft)
    _put_or_remove(out / SKIPPED, "".join(f"{line}\n" for line in skipped).encode(errors="backslashreplace"))
    put_checkpoint(out, record, weights, adapter, calibration)
    (out / UNFINISHED_ADAPTER).unlink(missing_ok=True)
    (out / UNFINISHED).unlink()


def _put_or_remove(path: Path, content: bytes) -> None:
    path.unlink(missing_ok=True)
    if content:
        write_whole(path, content)
