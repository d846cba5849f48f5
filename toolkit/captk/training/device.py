"""Where training computes, and in which precision."""

from contextlib import AbstractContextManager
from functools import cache

import torch

from captk.models.devices import cpu_device, cuda_device
from captk_engines.backends.base import Unavailable
from captk_engines.cuda.driver import is_fault
from captk_engines.progress import log


@cache
def training_device() -> torch.device:
    """The GPU if PyTorch can use it. A user whose GPU stays idle is told why, once."""
    try:
        return cuda_device()
    except Unavailable as error:
        if torch.version.hip and torch.cuda.is_available():  # AMD's GPUs go by the same name.
            return torch.device("cuda")
        if is_fault(error):
            log.warning(f"training on the CPU: {error}")
        return cpu_device()


def has_fast_bf16(device: torch.device) -> bool:
    """Whether BF16 is done in hardware. Emulated, as on Turing or with AVX2, it is slower than FP32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def autocast(device: torch.device) -> AbstractContextManager[object]:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bf16(device))
