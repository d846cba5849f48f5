"""From one or more data sets to the photos that a run trains on and holds out."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from captk.data import Dataset, Example, read_dataset
from captk.training.photos import FusedFeatures, TrainingPhoto, identify, without_copies
from captk_engines.errors import CaptkError, UsageError
from captk_engines.progress import log, progress
from captk_engines.storage import sha256_of

type Data = str | Path | Dataset | Sequence[str | Path | Dataset]


def read_datasets(data: Data, images: str | Path | None) -> list[Dataset]:
    given = [data] if isinstance(data, str | Path | Dataset) else data
    if not given:
        raise UsageError("name at least one data set")
    folder = Path(images) if images else None
    datasets = [one if isinstance(one, Dataset) else read_dataset(Path(one), folder) for one in given]
    for dataset in datasets:
        dataset.require_photos()
    return datasets


@dataclass
class Division:
    photos: list[TrainingPhoto]
    held_out: list[TrainingPhoto]
    skipped: list[str]  # A line for each photo that cannot be used.
    tests: list[TrainingPhoto]

    @classmethod
    def of(cls, datasets: Sequence[Dataset], seed: int, most_held_out: int | None = None) -> Self:
        """Each data set is divided on its own. What one holds out or keeps for testing, no other trains on."""
        skipped: list[str] = []
        parts = []
        for dataset in datasets:
            train, held_out = dataset.for_training(seed)
            parts.append((identify(train, skipped), identify(held_out[:most_held_out], skipped)))
        tests = identify([one for dataset in datasets for one in dataset.examples if one.split == "test"], [])

        def joined(side: int) -> list[TrainingPhoto]:
            if len(parts) == 1:
                return parts[0][side]
            distinct = {(photo.digest, photo.example.captions): photo for part in parts for photo in part[side]}
            return [distinct[key] for key in sorted(distinct)]

        held = without_copies(joined(1), tests)
        return cls(without_copies(joined(0), [*tests, *held]), held, skipped, tests)

    def not_kept_out(self, examples: Sequence[Example]) -> dict[str, Path]:
        """These photos by their hashes, less any that are held out or kept for testing."""
        found = [TrainingPhoto(example, sha256_of(example.photo)) for example in progress(examples, "reading photos")]
        return {photo.digest: photo.example.photo for photo in without_copies(found, [*self.held_out, *self.tests])}

    def identity(self, *settings: object) -> str:
        """A hash of the settings and the data, by which a killed run is known again."""
        content = [[(photo.digest, photo.example.captions) for photo in part] for part in (self.photos, self.held_out)]
        return hashlib.sha256(msgspec.json.encode([*settings, content])).hexdigest()

    def require_both(self) -> None:
        if not self.photos or not self.held_out:
            part = "to hold out" if self.photos else "to train on"
            cause = f" ({len(self.skipped)} were skipped; {self.skipped[0]})" if self.skipped else ""
            raise CaptkError(f"no usable photo is left {part}{cause}; mend the photos or add more")

    def drop_broken(self, features: FusedFeatures, listing: Path) -> None:
        self.skipped += features.failed.values()
        self.photos, self.held_out = (
            [photo for photo in part if photo.digest not in features.failed] for part in (self.photos, self.held_out)
        )
        if self.skipped:
            first = "\n  ".join(self.skipped[:10])
            log.warning(f"skipped {len(self.skipped)} photos, which {listing} will list:\n  {first}")
        self.require_both()
