"""Stands in for `cuda.bindings.driver`.

Queued work runs only when something waits for it, and fresh memory holds NaNs, so a missing wait gives wrong results.
What the real driver refuses returns its status. What it leaves undefined raises `Fault`.
"""

import math
import threading
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import wraps
from itertools import count

import numpy as np
from cuda.bindings import driver as real

Result = real.CUresult
POISON = 0xFF


class Fault(AssertionError):
    """On a real card: a crash, or silently wrong results."""


class Refused(Exception):
    pass


@dataclass
class Work:
    run: object
    reads: tuple = ()  # Device addresses.
    writes: tuple = ()


@dataclass
class Stream:
    number: int
    queue: deque = field(default_factory=deque)
    finished: int = 0
    clock: Counter = field(default_factory=Counter)  # How much of each stream's work precedes this one's next.
    captured: list | None = None
    spoilt: bool = False


@dataclass
class Allocation:
    memory: np.ndarray
    written: Counter = field(default_factory=Counter)  # For each stream, the last of its work that did so.
    read: Counter = field(default_factory=Counter)


def api(needs_context=True, synchronous=False):
    def decorate(method):
        @wraps(method)
        def call(self, *arguments):
            self.calls.append((method.__name__, arguments))
            try:
                if needs_context and not self.attached():
                    raise Refused(Result.CUDA_ERROR_INVALID_CONTEXT)
                if synchronous and self.spoil_captures():
                    raise Refused(Result.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
                result = method(self, *arguments)
            except Refused as refusal:
                return refusal.args[0], None
            return (Result.CUDA_SUCCESS,) if result is None else (Result.CUDA_SUCCESS, result)

        return call

    return decorate


class Driver:
    CUdevice_attribute = real.CUdevice_attribute
    CUevent_flags = real.CUevent_flags
    CUstream_flags = real.CUstream_flags
    CUstreamCaptureMode = real.CUstreamCaptureMode

    def __init__(self):
        self.capability, self.devices, self.memory = 75, 1, 6 << 30
        self.calls = []
        self.allocations, self.pinned, self.handles = {}, {}, {}
        self._numbers, self._thread = count(1), threading.local()
        self._known = Counter()  # The work that the host has waited for.

    # What the other stand-ins and the tests use.

    def attached(self):
        return getattr(self._thread, "context", None) is not None

    def count(self, name):
        return sum(called == name for called, _ in self.calls)

    def held(self):
        return len(self.allocations) + len(self.pinned) + len(self.handles)

    def view(self, address, shape, dtype=np.uint8):
        return _view(self.allocations[self._start(address)].memory, address - self._start(address), shape, dtype)

    def spoil_captures(self):
        capturing = [s for s in self.handles.values() if isinstance(s, Stream) and s.captured is not None]
        for stream in capturing:
            stream.spoilt = True
        return bool(capturing)

    def enqueue(self, handle, work):
        stream = self.find(handle)
        if stream.captured is not None:
            stream.captured.append(work)
            return
        stream.queue.append(work.run)
        stream.clock |= self._known
        stream.clock[stream.number] += 1
        for address in (*work.reads, *work.writes):
            allocation, writing = self.allocations[self._start(address)], address in work.writes
            if (allocation.written | allocation.read if writing else allocation.written) - stream.clock:
                raise Fault("two streams race for one buffer")
            (allocation.written if writing else allocation.read)[stream.number] = stream.clock[stream.number]

    def find(self, handle):
        if int(handle) not in self.handles:
            raise Refused(Result.CUDA_ERROR_INVALID_HANDLE)
        return self.handles[int(handle)]

    def _start(self, address):
        start = address >> 32 << 32
        if start not in self.allocations:
            raise Fault(f"{address:#x} is not device memory, or was freed")
        return start

    def _host(self, address, size):
        for start, memory in self.pinned.items():
            if start <= address < start + memory.size:
                return _view(memory, address - start, (size,), np.uint8)
        raise Fault("a copy uses host memory that is not pinned, or was freed")

    def _new(self, kind, value):
        number = next(self._numbers)
        self.handles[number] = value(number)
        return kind(number)

    def _catch_up(self, clock):
        for number, position in clock.items():
            stream = self.handles.get(number)
            while stream and stream.finished < position:
                stream.finished += 1
                stream.queue.popleft()()

    def _wait_for(self, clock):
        self._catch_up(clock)
        self._known |= clock

    # The driver's own functions.

    @api(needs_context=False)
    def cuInit(self, Flags):
        if not self.devices:
            raise Refused(Result.CUDA_ERROR_NO_DEVICE)

    @api(needs_context=False)
    def cuDriverGetVersion(self):
        return 13000

    @api(needs_context=False)
    def cuDeviceGetCount(self):
        return self.devices

    @api(needs_context=False)
    def cuDeviceGet(self, ordinal):
        return real.CUdevice(ordinal)

    @api(needs_context=False)
    def cuDeviceGetName(self, length, dev):
        return b"Simulated RTX 2060\0".ljust(length, b" ")

    @api(needs_context=False)
    def cuDeviceGetAttribute(self, attrib, dev):
        return {"MAJOR": self.capability // 10, "MINOR": self.capability % 10}[attrib.name.rpartition("_")[2]]

    @api(needs_context=False)
    def cuDeviceTotalMem(self, dev):
        return self.memory

    @api(needs_context=False)
    def cuDevicePrimaryCtxRetain(self, dev):
        return real.CUcontext(1)

    @api(needs_context=False)
    def cuCtxSetCurrent(self, ctx):
        self._thread.context = ctx

    @api(synchronous=True)
    def cuMemAlloc(self, bytesize):
        if not bytesize:
            raise Refused(Result.CUDA_ERROR_INVALID_VALUE)
        if bytesize + sum(allocation.memory.size for allocation in self.allocations.values()) > self.memory:
            raise Refused(Result.CUDA_ERROR_OUT_OF_MEMORY)
        start = next(self._numbers) << 32
        self.allocations[start] = Allocation(np.full(bytesize, POISON, np.uint8))
        return real.CUdeviceptr(start)

    @api(synchronous=True)
    def cuMemFree(self, dptr):
        del self.allocations[self._start(int(dptr))]

    @api(synchronous=True)
    def cuMemHostAlloc(self, bytesize, Flags):
        memory = np.full(bytesize, POISON, np.uint8)
        self.pinned[memory.ctypes.data] = memory
        return memory.ctypes.data

    @api(synchronous=True)
    def cuMemFreeHost(self, p):
        del self.pinned[p]

    @api()
    def cuMemcpyHtoDAsync(self, dstDevice, srcHost, ByteCount, hStream):
        sent = self._host(srcHost, ByteCount).copy()

        def run():
            if not np.array_equal(sent, self._host(srcHost, ByteCount)):
                raise Fault("host memory changed while it was being uploaded")
            self.view(dstDevice, (ByteCount,))[:] = sent

        self.enqueue(hStream, Work(run, writes=(dstDevice,)))

    @api()
    def cuMemcpyDtoHAsync(self, dstHost, srcDevice, ByteCount, hStream):
        def run():
            self._host(dstHost, ByteCount)[:] = self.view(srcDevice, (ByteCount,))

        self._host(dstHost, ByteCount)[:] = POISON
        self.enqueue(hStream, Work(run, reads=(srcDevice,)))

    @api()
    def cuMemsetD8Async(self, dstDevice, uc, N, hStream):
        self.enqueue(hStream, Work(lambda: self.view(dstDevice, (N,)).fill(uc), writes=(dstDevice,)))

    @api()
    def cuStreamCreate(self, Flags):
        return self._new(real.CUstream, Stream)

    @api(synchronous=True)
    def cuStreamSynchronize(self, hStream):
        self._wait_for(self.find(hStream).clock)

    @api()
    def cuStreamWaitEvent(self, hStream, hEvent, Flags):
        clock = self.find(hEvent).copy()
        self.enqueue(hStream, Work(lambda: self._catch_up(clock)))
        self.find(hStream).clock |= clock

    @api()
    def cuStreamDestroy(self, hStream):
        self._catch_up(self.find(hStream).clock)  # Its work still runs.
        del self.handles[int(hStream)]

    @api()
    def cuEventCreate(self, Flags):
        return self._new(real.CUevent, lambda _: Counter())

    @api()
    def cuEventRecord(self, hEvent, hStream):
        self.find(hEvent)
        self.handles[int(hEvent)] = self.find(hStream).clock.copy()

    @api(synchronous=True)
    def cuEventSynchronize(self, hEvent):
        self._wait_for(self.find(hEvent))

    @api()
    def cuEventDestroy(self, hEvent):
        del self.handles[int(hEvent)]

    @api()
    def cuStreamBeginCapture(self, hStream, mode):
        if not int(hStream) or self.find(hStream).captured is not None:
            raise Refused(Result.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        self.find(hStream).captured = []

    @api()
    def cuStreamEndCapture(self, hStream):
        stream = self.find(hStream)
        captured, spoilt, stream.captured, stream.spoilt = stream.captured, stream.spoilt, None, False
        if spoilt:
            raise Refused(Result.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return self._new(real.CUgraph, lambda _: captured)

    @api()
    def cuGraphInstantiate(self, hGraph, flags):
        return self._new(real.CUgraphExec, lambda _: self.find(hGraph))

    @api()
    def cuGraphLaunch(self, hGraphExec, hStream):
        for work in self.find(hGraphExec):
            self.enqueue(hStream, work)

    @api()
    def cuGraphDestroy(self, hGraph):
        del self.handles[int(hGraph)]

    @api()
    def cuGraphExecDestroy(self, hGraphExec):
        del self.handles[int(hGraphExec)]


def _view(memory, offset, shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if offset + size > memory.size:
        raise Fault(f"{size} bytes at offset {offset} overrun a buffer of {memory.size}")
    return memory[offset : offset + size].view(dtype).reshape(shape)
