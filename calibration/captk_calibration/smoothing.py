"""Choosing each channel's INT8 step.

INT8 kernels take one scale for a whole activation, and a transformer's channels differ a hundredfold in range. So each
channel is centred and divided by a step of its own, and the weights are multiplied by the same (as in SmoothQuant, Xiao
et al. 2023). That moves error from activations to weights; the split with the least expected error is taken.
"""

import numpy as np

from captk_calibration.ranges import Channels
from captk_calibration.record import LayerRange

LEVELS = 127
_STRENGTHS = (0.0, 0.25, 0.5, 0.625, 0.75, 0.875, 1.0)


def choose_range(channels: Channels, weights: np.ndarray) -> LayerRange:
    """`weights` is (channels, outputs)."""
    seen = (channels.high - channels.low) / 2
    # A channel that was quiet on these photos may answer to something in the next, and clipping it costs far more than
    # a coarser step. So only true outliers get a range of their own.
    reach = np.maximum(seen, max(np.quantile(seen, 0.95), 1e-3 * seen.max(), 1e-4))
    reach = np.maximum(reach, np.abs(channels.mean) / 16)  # Or 16-bit arithmetic could not take the centre off.
    magnitudes = np.abs(weights)
    row_energy = (weights**2).sum(1)
    row_size = np.sqrt(row_energy).clip(min=1e-2 * np.sqrt(row_energy.mean()) + 1e-12)

    def steps(strength: float) -> np.ndarray:
        shape = reach**strength / row_size ** (1 - strength)
        return (shape * (reach / shape).max() / LEVELS).astype(np.float32)

    def error(step: np.ndarray) -> float:
        """Rounding adds uniform noise, of one step's width, to each activation and each weight."""
        weight_steps = (magnitudes * step[:, None]).max(0) / LEVELS
        return float((step**2 * row_energy).sum() + (weight_steps**2).sum() * (channels.variance / step**2).sum())

    step = min(map(steps, _STRENGTHS), key=error)
    # Spare levels go to the side on which the layer has its tail: after a GELU, all of them go above.
    middle = (channels.high + channels.low) / 2
    skew = (middle - channels.mean).sum() / max(seen.sum(), 1e-12)
    return LayerRange.pack(middle + skew * (LEVELS * step - seen), step, channels.mean)
