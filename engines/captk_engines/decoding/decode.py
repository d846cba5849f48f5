"""The decode loop: the same few calls on every back end. The search itself is inside the step graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from typing import Self

import numpy as np

from captk_engines.backends.base import Backend, Beams
from captk_engines.backends.tensorrt_versions import build_command
from captk_engines.bundles.bundle import Bundle
from captk_engines.bundles.manifest import VECTOR, WORD_CHANCES, Variant
from captk_engines.decoding.arabic import fold_arabic
from captk_engines.decoding.search_options import IMPOSSIBLE, SearchOptions
from captk_engines.decoding.words import fold_case, text_of
from captk_engines.errors import UsageError
from captk_engines.images import Pixels

UNSURE = 0.5  # A caption with less confidence is more likely wrong than right.


@dataclass(frozen=True)
class Caption:
    text: str
    score: float  # The sum of its words' log-probabilities, less any doubt of them.
    alternatives: tuple[Caption, ...] = ()  # The next best, when n_best is above 1.
    confidence: float | None = None  # The chance that it is right. None from a model without names.
    tags: tuple[str, ...] = ()  # What is surely in the photo, surest first, each followed by its broader words.

    def with_vector(self, vector: np.ndarray | None) -> Self:
        """The vector is no field, so that a caption still turns into JSON and back."""
        vars(twin := replace(self))["_vector"] = vector
        return twin

    @property
    def vector(self) -> np.ndarray | None:
        """SigLIP's unit vector of the photo, as float32. None from a model without SigLIP."""
        return vars(self).get("_vector")

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Runner:
    """A bundle's variant, loaded on a back end. One thread uses it at a time."""

    bundle: Bundle
    variant: Variant
    backend: Backend

    @cached_property
    def _ids(self) -> dict[str, list[int]]:
        """A word may stand twice: among the decoder's, and among those of names, which may have capitals."""
        ids: dict[str, list[int]] = {}
        for index, word in enumerate(self.bundle.words):
            ids.setdefault(fold_arabic(fold_case(word)), []).append(index)
        return ids

    def caption(self, photos: Sequence[Sequence[Pixels]], options: SearchOptions) -> list[Caption]:
        """Caption any number of photos, each as `load_pixels` returns it, in batches that the back end takes."""
        backend = self.backend
        batches = map(_stack, batched(photos, backend.max_batch, strict=False))
        captions: list[Caption] = []
        pixels = next(batches, None)
        while pixels is not None:
            backend.encode(pixels)  # On a GPU this only queues the work, so the next batch is made ready meanwhile.
            if (pixels := next(batches, None)) is not None:
                backend.prefetch(pixels)
            captions += self.read(self.search(options), options.n_best)
        return captions

    def encode(self, photos: Sequence[Sequence[Pixels]]) -> None:
        self.backend.encode(_stack(photos))

    def features(self) -> np.ndarray:
        """The memory of the photos last encoded, as one row a photo."""
        return np.concatenate([tensor.reshape(len(tensor), -1) for tensor in self.backend.memory()], 1)

    def search(self, options: SearchOptions, steps: int | None = None) -> Beams:
        """Step until the photos last encoded are done, or `steps` times at most."""
        backend = self.backend
        if options.beam > backend.max_beam:
            raise UsageError(
                f"these engines take a beam of {backend.max_beam} at most; "
                f"rebuild them with {build_command(self.bundle, self.variant.precision)} --max-beam {options.beam}"
            )
        limits = options.limits(self.bundle.manifest.max_length)
        backend.begin(
            options.beam, options.ban_mask(self._ids if options.banned else {}, len(self.bundle.words)), limits
        )
        last = steps or int(limits[1]) + 1  # The end takes a step too.
        for count in range(1, last + 1):
            backend.step()
            if count < last and count % backend.steps_between_checks == 0 and backend.done():
                break
        return backend.beams()

    def text(self, tokens: Sequence[int]) -> str:
        return text_of(tokens, self.bundle.words)

    def read(self, beams: Beams, n_best: int) -> list[Caption]:
        """The captions of the photos last encoded."""
        found = self.backend.findings()
        return [
            self._read_one(tokens, scores, {name: values[row] for name, values in found.items()})
            for row, (tokens, scores) in enumerate(zip(beams.tokens[:, :n_best], beams.scores.tolist(), strict=True))
        ]

    def _read_one(self, tokens: np.ndarray, scores: Sequence[float], found: Mapping[str, np.ndarray]) -> Caption:
        names = self.bundle.tags
        tags = tuple(names[id] for id in found["tags"].tolist() if 0 < id < len(names)) if "tags" in found else ()
        ranked = [
            Caption(self.text(row.tolist()), score, (), confidence_of(row, found), tags)
            for row, score in zip(tokens, scores, strict=False)
            if score > IMPOSSIBLE / 2
        ]
        if not ranked:
            raise UsageError("no caption keeps to these bans and lengths; ban fewer words, or allow other lengths")
        return replace(ranked[0], alternatives=tuple(ranked[1:])).with_vector(found.get(VECTOR))


def confidence_of(tokens: np.ndarray, found: Mapping[str, np.ndarray]) -> float | None:
    """The photo's, times each word's chance. The words of names, whose ids come last, have none of their own."""
    if "confidence" not in found:
        return None
    chances = found.get(WORD_CHANCES, np.ones(0))
    return float(found["confidence"] * chances[tokens[(tokens > 0) & (tokens < len(chances))]].prod())


def _stack(photos: Sequence[Sequence[Pixels]]) -> list[Pixels]:
    return [np.stack(same_size) for same_size in zip(*photos, strict=True)]
