"""Whether PyTorch can use this machine's GPU, and what mends it if not."""

from importlib.metadata import version

import torch

from captk_engines.backends.base import Absent, Unavailable
from captk_engines.cuda.driver import find_gpu
from captk_engines.machine import cpu_threads


def cuda_device() -> torch.device:
    """Raises `NoGpu` without a GPU, and another `Unavailable` for one that this PyTorch cannot use."""
    gpu = find_gpu()
    if torch.version.cuda is None:  # As PyPI's is on Windows.
        build = "cu130" if gpu.capability >= 75 else "cu126"
        wanted = " ".join(f"{name}=={version(name).partition('+')[0]}+{build}" for name in ("torch", "torchvision"))
        raise Absent(
            f"this PyTorch is built without CUDA, so it cannot use the {gpu.name}; "
            f"pip install {wanted} --index-url https://download.pytorch.org/whl/{build}"
        )
    gpu.require_cuda("PyTorch", torch.version.cuda)
    if not torch.cuda.is_available():
        raise Unavailable(f"PyTorch {torch.__version__} cannot start CUDA on {gpu}; reinstall it, or update the driver")
    return torch.device("cuda", 0)


def cpu_device() -> torch.device:
    """PyTorch would start a thread for each of the host's cores, whatever a container's quota."""
    if 0 < cpu_threads() < torch.get_num_threads():
        torch.set_num_threads(cpu_threads())
    return torch.device("cpu")
