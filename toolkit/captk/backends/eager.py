"""Plain PyTorch in FP32: the baseline that speed is measured against, and the reference for results."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from captk.locate import checkpoint_of
from captk.models.model import CaptionModel
from captk_engines.backends.base import Backend, Beams
from captk_engines.bundle import Bundle
from captk_engines.images import Pixels
from captk_engines.machine import cpu_identity
from captk_engines.manifest import Variant


class Eager(Backend):
    name = "eager"

    def __init__(self, bundle: Bundle, variant: Variant, model: CaptionModel | None = None) -> None:
        """`model` is for a bundle of random weights, which has no checkpoint to load."""
        super().__init__(bundle, variant)
        self.model = model or CaptionModel.load(checkpoint_of(bundle))

    @property
    def runtime(self) -> str:
        return f"PyTorch {torch.__version__} on {cpu_identity()}"

    @torch.inference_mode()
    def encode(self, pixels: Sequence[Pixels]) -> None:
        self._memory = self.model.encoder(*map(torch.from_numpy, pixels))

    def memory(self) -> list[NDArray[np.float32]]:
        return [tensor.numpy().copy() for tensor in self._memory]

    def begin(self, beam: int, banned: NDArray[np.float32], limits: NDArray[np.int32]) -> None:
        self._state = list(self.model.step.start(len(self._memory[0]), beam))
        self._controls = torch.from_numpy(banned), torch.from_numpy(limits)

    @torch.inference_mode()
    def step(self) -> None:
        *self._state, self._done = self.model.step(*self._state, *self._controls, *self._memory)

    def done(self) -> bool:
        return bool(self._done.all())

    def beams(self) -> Beams:
        return Beams(self._state[1].numpy(), self._state[2].numpy())
