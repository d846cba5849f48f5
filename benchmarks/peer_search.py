"""What every assembled pipeline shares: plain Pillow loading, one decoder step, and beam search in numpy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from captk.bench.results import USUAL_BEAM as BEAM
from captk.models.model import CaptionModel
from captk.store.vocabulary import BOUNDARY


class DecoderStep(nn.Module):
    """From `words` (1, BEAM) and `state` (1, BEAM, 2 * width) to the next word's log-probabilities and the state."""

    def __init__(self, model: CaptionModel) -> None:
        super().__init__()
        self.decoder = model.step.decoder
        self.eval()

    def forward(self, words: Tensor, state: Tensor, *memory: Tensor) -> tuple[Tensor, Tensor]:
        decoder = self.decoder
        gates = decoder.read(words, decoder.word_offset(memory))
        hidden, cell = decoder.advance(gates, *state.split([decoder.shape.width] * 2, -1))
        logits = decoder.output(decoder.combine(hidden, memory))
        return logits.float().log_softmax(-1), torch.cat([hidden, cell], -1).float()


class Runtime(Protocol):
    def encode(self, pixels: Sequence[np.ndarray]) -> None:
        """Keep the photo's memory for the steps that follow."""

    def step(self, words: np.ndarray, state: np.ndarray) -> Sequence[np.ndarray]:
        """As `DecoderStep`. The results may be views that the next call overwrites."""


def load_plainly(photo: Path, sizes: Sequence[int]) -> list[np.ndarray]:
    image = Image.open(photo).convert("RGB")
    return [np.array(image.resize((size, size), Image.Resampling.BICUBIC))[None] for size in sizes]


def first_inputs(model: CaptionModel) -> tuple[np.ndarray, np.ndarray]:
    return np.full((1, BEAM), BOUNDARY, np.int64), np.zeros((1, BEAM, 2 * model.step.decoder.shape.width), np.float32)


@dataclass
class Pipeline:
    """It has none of captk's rules against repeats and dangling ends, which spares it their cost."""

    runtime: Runtime
    model: CaptionModel
    words: int | None = None  # Every caption's length, for random weights.

    def __post_init__(self) -> None:
        self._unsayable: Any = np.array(self.model.vocabulary.unsayable)

    def __call__(self, photo: Path) -> str:
        self.runtime.encode(load_plainly(photo, self.model.encoder.sizes))
        return self.model.vocabulary.text(self._search())

    def _search(self) -> list[int]:
        words, state = first_inputs(self.model)
        scores = np.array([0] + [-np.inf] * (BEAM - 1), np.float32)  # The beams start alike, so only one may grow.
        said: list[list[int]] = [[] for _ in range(BEAM)]
        for length in range(self.words or self.model.vocabulary.max_length):
            log_probs, state = self.runtime.step(words, state)
            totals = log_probs[0] + scores[:, None]
            totals[:, self._unsayable] = -np.inf
            if length < (self.words or 1):
                totals[:, BOUNDARY] = -np.inf
            for beam, own in enumerate(said):
                if own and own[-1] == BOUNDARY:
                    totals[beam] = -np.inf
                    totals[beam, BOUNDARY] = scores[beam]
            flat = totals.ravel()
            best = np.argpartition(flat, -BEAM)[-BEAM:]
            best = best[np.argsort(-flat[best])]
            parents, chosen = np.divmod(best, totals.shape[1])
            said = [[*said[parent], word] for parent, word in zip(parents.tolist(), chosen.tolist(), strict=True)]
            if said[0][-1] == BOUNDARY:  # Scores only fall, so no other beam can overtake it.
                break
            words, state, scores = chosen[None], state[:, parents], flat[best]
        return said[0]
