"""Views of photos. Teacher and student see the same one, so a few photos give many training examples."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from captk.training.features import readable_photos
from captk_engines.errors import CaptkError
from captk_engines.progress import log, progress

_SPARE = 8 / 7  # Photos are kept this much larger than a view, so that crops stay sharp.
_LEAST_SIDE = 0.55  # Of a crop, as a share of the photo's.
_BLENDED = 0.5  # The share of views that have a second photo showing through.
_AHEAD = 32


class Views:
    """The photos are decoded once, into the empty file `scratch`, so memory does not grow with their number."""

    def __init__(self, photos: Sequence[Path], size: int, scratch: IO[bytes]) -> None:
        self.size, kept = size, round(size * _SPARE)
        failed: dict[int, str] = {}
        loaded = readable_photos(enumerate(photos), kept, _AHEAD, failed)
        for _, pixels in progress(loaded, "decoding photos", len(photos)):
            scratch.write(pixels.tobytes())
        if failed:
            log.warning(f"the adapter skips {len(failed)} photos; the first: {failed[min(failed)]}")
        if not scratch.tell():
            raise CaptkError(f"none of the {len(photos)} photos to adapt the encoder on can be read")
        self._photos = torch.from_numpy(np.memmap(scratch, np.uint8).reshape(-1, kept, kept, 3))

    def __len__(self) -> int:
        return len(self._photos)

    def draw(self, numbers: range, device: torch.device) -> Tensor:
        """(count, 3, size, size), from 0 to 255.

        The first views are the photos in turn, as they are. Later ones are cropped, mirrored and blended at random.
        """
        count, turns = len(numbers), torch.tensor(numbers)
        is_first = turns < len(self)
        chosen = torch.empty((count, *self._photos.shape[1:]), dtype=torch.uint8, pin_memory=device.type == "cuda")
        torch.index_select(self._photos, 0, turns.where(is_first, torch.randint(len(self), (count,))), out=chosen)
        photos = chosen.to(device, non_blocking=True).permute(0, 3, 1, 2).float()
        if is_first.all():
            return _resized(photos, self.size)

        def uniform(low: float, high: float, *shape: int) -> Tensor:
            return torch.empty(count, *shape, device=device).uniform_(low, high)

        sides = (uniform(_LEAST_SIDE, 1.1, 1) * uniform(0.85, 1.15, 2)).clamp(max=1)
        centres = uniform(-1, 1, 2) * (1 - sides)
        sides[:, 0] *= uniform(-1, 1).sign()
        crops = torch.cat([sides.diag_embed(), centres[..., None]], -1)
        grid = functional.affine_grid(crops, [count, 3, self.size, self.size], align_corners=False)
        views = functional.grid_sample(photos, grid, "bicubic", "border", align_corners=False).clamp(0, 255)
        views = views.lerp(views.roll(1, 0), uniform(0, 0.5, 1, 1, 1) * (uniform(0, 1, 1, 1, 1) < _BLENDED))
        return _resized(photos, self.size).where(is_first.to(device).view(-1, 1, 1, 1), views)


def as_pixels(views: Tensor, size: int) -> Tensor:
    """(batch, size, size, 3)."""
    return _resized(views, size).permute(0, 2, 3, 1)


def _resized(views: Tensor, size: int) -> Tensor:
    """With the filter that captioning uses."""
    return functional.interpolate(views, size, mode="bicubic", antialias=True).clamp(0, 255)
