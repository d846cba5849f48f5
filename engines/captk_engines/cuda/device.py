"""What one back end holds on the GPU: two streams, and the memory, events and graphs that it has asked for."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from captk_engines.cuda.driver import CudaError, bindings, call, use_gpu


class Device:
    """Owns all that it hands out, until `close`. The calling thread must have called `use_gpu`."""

    def __init__(self) -> None:
        use_gpu()
        self._owned: list[tuple[str, Any]] = []
        # The default stream cannot be captured, and these must not wait for what other libraries put on it.
        flags = bindings().CUstream_flags.CU_STREAM_NON_BLOCKING
        self.compute = self._own("cuStreamDestroy", call("cuStreamCreate", flags))
        self.uploads = self._own("cuStreamDestroy", call("cuStreamCreate", flags))

    def allocate(self, size: int) -> int:
        """The address of `size` bytes of device memory, aligned to 256."""
        return int(self._own("cuMemFree", call("cuMemAlloc", max(size, 1))))

    def pin(self, size: int) -> NDArray[np.uint8]:
        """Page-locked host memory, without which no copy is asynchronous. No view of it may outlive `close`."""
        address = self._own("cuMemFreeHost", call("cuMemHostAlloc", size, 0))
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(address)))

    def event(self) -> Any:
        return self._own("cuEventDestroy", call("cuEventCreate", bindings().CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Record, without running it, what `enqueue` puts on the compute stream. The result replays it."""
        # In the default mode, an allocation by any other thread would spoil the capture.
        call("cuStreamBeginCapture", self.compute, bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            enqueue()
        finally:
            graph = self._own("cuGraphDestroy", call("cuStreamEndCapture", self.compute))
        executable = self._own("cuGraphExecDestroy", call("cuGraphInstantiate", graph, 0))
        return lambda: call("cuGraphLaunch", executable, self.compute)

    def synchronise(self) -> None:
        call("cuStreamSynchronize", self.compute)

    def drain(self) -> None:
        """Wait until nothing is in use. After a fault every call fails, which must not hide the first error."""
        with suppress(CudaError):
            use_gpu()
            self.synchronise()
            call("cuStreamSynchronize", self.uploads)

    def close(self) -> None:
        if self._owned:
            self.drain()
        while self._owned:
            with suppress(CudaError):
                call(*self._owned.pop())

    def _own(self, release: str, handle: Any) -> Any:
        self._owned.append((release, handle))
        return handle
