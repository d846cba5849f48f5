"""Finding the GPU, and calling its driver. The driver API needs no CUDA toolkit, and works with every CUDA release."""

import ctypes
import os
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

from captk_engines.backends.base import Absent, Unavailable

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NO_CARD = ("CUDA_SUCCESS", "CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_STUB_LIBRARY")
_NEEDS = {12: (525, 50), 13: (580, 75)}  # For each major release of CUDA, the oldest driver and GPU generation.


class NoGpu(Absent):
    """This machine has no NVIDIA GPU that can be used."""


class BrokenGpu(NoGpu):
    """There is a driver, but it does not start or cannot be called."""


class CudaError(Unavailable):
    """A call to the driver failed."""


def is_fault(reason: Unavailable) -> bool:
    """Whether the user should hear why something does not run on the GPU. That there is none is no news."""
    return isinstance(reason, BrokenGpu) or not isinstance(reason, NoGpu)


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 75 for sm_75.
    memory: int  # In bytes.
    cuda: str  # The newest CUDA release that the driver runs.

    def __str__(self) -> str:
        return f"{self.name} (sm_{self.capability}, {self.memory / 2**30:.0f} GB, driver for CUDA {self.cuda})"

    def require_cuda(self, user: str, release: str) -> None:
        """Raise `Unavailable` unless this card and driver can run `user`, a library built for that CUDA release."""
        major = int(release.partition(".")[0])
        driver, oldest = _NEEDS.get(major, (None, 0))
        if self.capability < oldest:
            raise Unavailable(
                f"{user} is built for CUDA {major}, which needs sm_{oldest} or newer, and this GPU is "
                f"sm_{self.capability}; install a build for CUDA {major - 1}"
            )
        if int(self.cuda.partition(".")[0]) < major:
            raise Unavailable(
                f"{user} is built for CUDA {major}, and this NVIDIA driver runs CUDA {self.cuda} at most; "
                f"update the driver{f' to version {driver} or later' if driver else ''}"
            )


def _is_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


@cache
def bindings() -> Any:
    """`cuda.bindings.driver`. It is slow to import, so the driver's library is looked for first."""
    if _is_hidden():
        raise NoGpu("CUDA_VISIBLE_DEVICES tells the driver to show no GPU; unset it, or use --backend auto")
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError as error:
        raise NoGpu("there is no NVIDIA GPU or driver on this machine; install one, or use --backend auto") from error
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise BrokenGpu("using the GPU needs NVIDIA's CUDA bindings; pip install cuda-bindings") from error
    return driver


def call(function: str, *arguments: Any) -> Any:
    """Call the driver, and return the result that follows its status, if there is one."""
    status, *results = getattr(bindings(), function)(*arguments)
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise CudaError("the GPU is out of memory; close other programs that use it, or use --backend openvino")
    if status.name != "CUDA_SUCCESS":
        raise CudaError(f"the GPU's driver failed in {function} ({status.name}); captk selftest writes a report")
    return results[0] if results else None


@cache
def find_gpu() -> Gpu:
    """The first GPU that `CUDA_VISIBLE_DEVICES` leaves. Ask before any other GPU library: some crash without one."""
    status = bindings().cuInit(0)[0].name
    if status not in _NO_CARD:
        raise BrokenGpu(f"the NVIDIA driver does not start ({status}); check nvidia-smi, and reboot after an update")
    if status != "CUDA_SUCCESS" or not call("cuDeviceGetCount"):
        raise NoGpu(f"the NVIDIA driver finds no GPU ({status}); check nvidia-smi and CUDA_VISIBLE_DEVICES")
    device, attributes = call("cuDeviceGet", 0), bindings().CUdevice_attribute
    major = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    name = call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
    version = call("cuDriverGetVersion")
    return Gpu(name, 10 * major + minor, call("cuDeviceTotalMem", device), f"{version // 1000}.{version % 1000 // 10}")


def present_gpu() -> Gpu | None:
    try:
        return find_gpu()
    except NoGpu:
        return None


@cache
def _primary_context() -> Any:
    find_gpu()
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", 0))


def use_gpu() -> None:
    """Attach this thread to the context that TensorRT, ONNX Runtime and PyTorch also use."""
    call("cuCtxSetCurrent", _primary_context())
