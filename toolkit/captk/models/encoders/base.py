"""What every encoder offers, whichever library holds its weights."""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

_LUMA = (0.299, 0.587, 0.114)


class Encoder(nn.Module):
    """A frozen vision model with its own input size and normalisation."""

    scale: Tensor
    shift: Tensor
    luma: Tensor

    def __init__(self, model: nn.Module, size: int, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.model = model.eval().requires_grad_(False)
        self.size = size
        self.register_buffer("scale", 1 / (255 * torch.tensor(std)))
        self.register_buffer("shift", -torch.tensor(mean) / torch.tensor(std))
        self.register_buffer("luma", torch.tensor(_LUMA))

    def run_model(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised (batch, 3, size, size) to pooled (batch, width) and tokens (batch, tokens, channels).

        The tokens end with a square grid, row by row. Class or register tokens may come before it.
        """
        raise NotImplementedError

    def forward(self, pixels: Tensor, grey: bool = False) -> tuple[Tensor, Tensor]:
        """uint8 (batch, size, size, 3) to what `run_model` returns."""
        values = pixels.to(self.scale.dtype)
        if grey:
            values = (values * self.luma).sum(-1, keepdim=True)
        return self.run_model((values * self.scale + self.shift).permute(0, 3, 1, 2))

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """The pooled width, the number of tokens and their channels."""
        with torch.no_grad():
            pooled, tokens = self(self.scale.new_zeros((1, self.size, self.size, 3), dtype=torch.uint8))
        return pooled.shape[1], tokens.shape[1], tokens.shape[2]

    def grid_pooling(self, side: int) -> Tensor:
        """A (side * side, tokens) matrix that averages the tokens into a grid: one MatMul, in any runtime."""
        count = self.shape[1]
        own = math.isqrt(count)
        cells = torch.eye(count)[:, count - own * own :].reshape(count, own, own)
        return functional.adaptive_avg_pool2d(cells, side).flatten(1).T.contiguous()

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights' values. Their names are left out, since libraries rename them between releases.

        So are timm's position tables, which it resamples on loading, with rounding that differs between machines.
        """
        digests = [
            hashlib.sha256(tensor.detach().cpu().float().contiguous().numpy()).digest()
            for name, tensor in self.model.state_dict().items()
            if tensor.is_floating_point() and not name.endswith(("pos_embed", "relative_position_bias_table"))
        ]
        return hashlib.sha256(b"".join(sorted(digests))).hexdigest()
