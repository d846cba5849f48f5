"""The photos of a training run, with their words and their cached features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched

import torch
from torch import Tensor

from captk.data import Example
from captk.metrics.scripts import has_dotless_i
from captk.models.encoders.base import Encoder
from captk.store.recipe import Recipe
from captk.store.vocabulary import split_words
from captk.training.features import FeatureCache
from captk_engines.progress import progress
from captk_engines.storage import sha256_of


@dataclass(frozen=True)
class TrainingPhoto:
    example: Example
    digest: str
    dotless_i: bool = False  # Whether its data set is in a language such as Turkish.

    @property
    def words(self) -> list[list[str]]:
        return [words for caption in self.example.captions if (words := split_words(caption, self.dotless_i))]


def identify(examples: Sequence[Example], skipped: list[str]) -> list[TrainingPhoto]:
    """Hash each photo. One that is missing or has no words is named in `skipped`."""
    photos = []
    dotless_i = has_dotless_i(caption for example in examples for caption in example.captions)
    for example in progress(examples, "reading photos"):
        try:
            photo = TrainingPhoto(example, sha256_of(example.photo), dotless_i)
        except OSError as error:
            skipped.append(f"cannot read {example.photo}: {error.strerror}")
            continue
        if photo.words:
            photos.append(photo)
        else:
            skipped.append(f"{example.photo} has no caption with a word in it")
    return photos


def without_copies(photos: Sequence[TrainingPhoto], kept_out: Iterable[TrainingPhoto]) -> list[TrainingPhoto]:
    """`photos` less those that are `kept_out`. It goes by content, since two data sets may give one photo two names."""
    digests = {photo.digest for photo in kept_out}
    return [photo for photo in photos if photo.digest not in digests]


class FusedFeatures:
    """The concatenated features of a recipe's encoders."""

    def __init__(self, recipe: Recipe, encoders: Sequence[Encoder], photos: Sequence[TrainingPhoto]) -> None:
        self.caches = [FeatureCache(encoder, recipe.grid_side, recipe.grey) for encoder in encoders]
        self.failed: dict[str, str] = {}  # Why each broken photo, by its hash, has none.
        for name, encoder, cache in zip(recipe.encoders, encoders, self.caches, strict=True):
            paths = {photo.digest: photo.example.photo for photo in photos if photo.digest not in self.failed}
            self.failed |= cache.fill(encoder, paths, name)

    def close(self) -> None:
        for cache in self.caches:
            cache.close()

    def read(self, photos: Sequence[TrainingPhoto], device: torch.device) -> tuple[Tensor, Tensor]:
        pooled, grids = zip(*(cache.read([photo.digest for photo in photos]) for cache in self.caches), strict=True)
        grid = torch.cat(grids, -1) if self.caches[0].side else grids[0][..., :0]
        return torch.cat(pooled, -1).to(device), grid.to(device)

    def pooled(self, photos: Sequence[TrainingPhoto]) -> Tensor:
        """Of any number of photos, on the CPU."""
        return torch.cat([self.read(batch, torch.device("cpu"))[0] for batch in batched(photos, 256, strict=False)])

    def drop_encoders(self, pooled: Tensor, grid: Tensor, share: float) -> tuple[Tensor, Tensor]:
        """Blank one encoder's standardised features for a `share` of the photos, so that each must be of use alone."""
        if len(self.caches) == 1 or not share:
            return pooled, grid
        lost = torch.randint(len(self.caches), (len(pooled), 1))
        kept = (torch.arange(len(self.caches)) != lost) | (torch.rand(len(pooled), 1) >= share)

        def spread(widths: list[int]) -> Tensor:
            return kept.repeat_interleave(torch.tensor(widths), 1).to(pooled)

        pooled = pooled * spread([cache.width for cache in self.caches])
        return pooled, grid * spread([cache.channels if cache.side else 0 for cache in self.caches])[:, None]
