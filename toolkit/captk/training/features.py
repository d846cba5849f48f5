"""The feature cache: each encoder's output for each photo, computed once and shared between runs.

An encoder with its preprocessing has one SQLite file, whose rows are keyed by the hash of a photo's bytes. Rows are
read a batch at a time, so memory does not grow with the data, and a killed run loses one batch at most.
"""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from captk.models.encoders.base import Encoder
from captk.training.device import has_fast_bf16, training_device
from captk_engines.errors import CaptkError
from captk_engines.images import RESIZE_FILTER, PhotoError, load_pixels
from captk_engines.progress import progress
from captk_engines.storage import cache_dir

_LAYOUT = 1  # Raise it when the same photo and weights would give other rows.
_BATCH = 8
_POOLED = 0  # The `side` of the row that holds the pooled features.


class FeatureCache:
    """One encoder's pooled features and, if `side` is not 0, its side x side grids, stored as float16."""

    def __init__(self, encoder: Encoder, side: int, grey: bool) -> None:
        self.side, self.grey = side, grey
        self.width, _, self.channels = encoder.shape
        preprocessing = (encoder.size, encoder.scale.tolist(), encoder.shift.tolist(), grey, RESIZE_FILTER)
        key = hashlib.sha256(repr((_LAYOUT, encoder.fingerprint, encoder.shape, preprocessing)).encode()).hexdigest()
        self._path = cache_dir("features") / f"{key[:24]}.sqlite"
        with self._explained():
            self._db = sqlite3.connect(self._path, timeout=600)
            self._db.executescript(
                "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS features (photo TEXT, side INTEGER, data BLOB, PRIMARY KEY (photo, side));"
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise CaptkError(
                f"the feature cache {self._path} failed ({error}); free some disk, or delete it"
            ) from error

    def close(self) -> None:
        self._db.close()

    def fill(self, encoder: Encoder, photos: Mapping[str, Path], label: str) -> dict[str, str]:
        """Compute what the cache lacks of `photos` (by hash), and return why each unreadable one failed.

        `encoder` is left on the training device and in its precision, so it is of no other use afterwards.
        """
        wanted = [digest for digest in photos if not self._has(digest)]
        failed: dict[str, str] = {}
        if not wanted:
            return failed
        device = training_device()
        pooling = encoder.grid_pooling(self.side).to(device) if self.side else None
        encoder.to(device, torch.bfloat16 if has_fast_bf16(device) else torch.float32)
        with progress(None, f"features of {label}", len(wanted)) as bar:
            for start in range(0, len(wanted), _BATCH):
                chunk, pixels = wanted[start : start + _BATCH], {}
                for digest in chunk:
                    try:
                        if not self._has(digest):  # Another run may be filling the same cache.
                            pixels[digest] = load_pixels(photos[digest], [encoder.size])[0]
                    except PhotoError as error:
                        failed[digest] = str(error)
                if pixels:
                    with torch.inference_mode():
                        batch = torch.from_numpy(np.stack(list(pixels.values()))).to(device)
                        pooled, tokens = encoder(batch, self.grey)
                        outputs = {_POOLED: pooled}
                        if pooling is not None:
                            outputs[self.side] = pooling @ tokens.float()
                    self._store(list(pixels), outputs, label)
                bar.update(len(chunk))
        return failed

    def read(self, digests: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Pooled (photos, width) and grid (photos, side * side, channels) features."""
        pooled = self._rows(digests, _POOLED)
        grid = self._rows(digests, self.side) if self.side else pooled[:, :0]
        return pooled, grid.reshape(len(digests), self.side**2, self.channels)

    def _has(self, digest: str) -> bool:
        query = "SELECT 1 FROM features WHERE photo = ? AND side = ?"
        with self._explained():
            return self._db.execute(query, (digest, self.side)).fetchone() is not None

    def _store(self, digests: Sequence[str], outputs: Mapping[int, Tensor], label: str) -> None:
        with self._explained(), self._db:
            for side, output in outputs.items():
                values = output.half().cpu().numpy()
                if not np.isfinite(values).all():
                    raise CaptkError(f"encoder {label} gives features that are not finite in FP16; check its weights")
                rows = [(digest, side, row.tobytes()) for digest, row in zip(digests, values, strict=True)]
                self._db.executemany("INSERT OR IGNORE INTO features VALUES (?, ?, ?)", rows)

    def _rows(self, digests: Sequence[str], side: int) -> Tensor:
        query = "SELECT data FROM features WHERE photo = ? AND side = ?"
        with self._explained():
            blobs = bytearray().join(self._db.execute(query, (digest, side)).fetchone()[0] for digest in digests)
        return torch.frombuffer(blobs, dtype=torch.float16).reshape(len(digests), -1).float()
