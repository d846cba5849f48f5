"""What a study finds: its cells, and the paired comparisons between them."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from captk.metrics import Interval, Scores
from captk.store.recipe import Recipe


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    scores: Scores
    captions: dict[int, str]  # By the photo's place in the test set, in the order of `scores.cider_per_photo`.
    best_epoch: int
    seconds_to_best: float  # Of training, without the features.
    flops: int  # For a caption.
    parameters: int
    trained_on: int
    vector_width: int


class Latency(msgspec.Struct, frozen=True):
    median_ms: float
    route: str


class Cell(msgspec.Struct, frozen=True):
    """Either `outcome` or `error` is set."""

    recipe: Recipe
    folder: Path  # The checkpoint's.
    outcome: Outcome | None = None
    error: str | None = None
    latency: Latency | None = None

    @property
    def encoders(self) -> str:
        return " + ".join(self.recipe.encoders)

    def __str__(self) -> str:
        return f"{self.encoders} with {self.recipe.embedding}"


@dataclass(frozen=True)
class Contrast:
    """The CIDEr of `first` less that of `second` on the same photos, on pycocoevalcap's scale."""

    first: str
    second: str
    where: str
    difference: float
    interval: Interval

    @property
    def verdict(self) -> str:
        return "better" if self.interval.low > 0 else "worse" if self.interval.high < 0 else "no clear difference"


@dataclass(frozen=True)
class Study:
    folder: Path
    cells: tuple[Cell, ...]
    fusions: tuple[Contrast, ...]
    embeddings: tuple[Contrast, ...]
    method: str

    @property
    def scored(self) -> list[tuple[Cell, Outcome]]:
        return [(cell, cell.outcome) for cell in self.cells if cell.outcome]

    @property
    def failed(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.error]
