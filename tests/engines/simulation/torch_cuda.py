"""Stands in for `torch.cuda`. A captured graph is the list of operators that ran, replayed on the same tensors."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.engines.simulation.driver import Fault, Work

_WAITING = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)


class _Recorder(TorchDispatchMode):
    def __init__(self, operators):
        super().__init__()
        self._operators = operators

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        # Indexing carries the tag for the sake of boolean masks; with integers it does not wait.
        by_integers = operator is torch.ops.aten.index.Tensor and all(
            i is None or i.dtype != torch.bool for i in args[1]
        )
        if operator is torch.ops.aten.item.default or (not by_integers and any(t in operator.tags for t in _WAITING)):
            raise Fault(f"{operator} waits for the GPU during a capture")
        result = operator(*args, **(kwargs or {}))
        self._operators.append((operator, args, kwargs or {}, result))
        return result


class Cuda:
    def __init__(self, driver):
        self._driver, self._current = driver, None
        self.replays = 0

    def wrap(self, tensor):
        interface = tensor.__cuda_array_interface__
        return torch.from_numpy(self._driver.view(interface["data"][0], interface["shape"], interface["typestr"]))

    def synchronize(self):
        pass

    def graph_pool_handle(self):
        return object()

    def ExternalStream(self, stream_ptr):
        return stream_ptr

    def CUDAGraph(self):
        return _Graph(self)

    @contextmanager
    def stream(self, stream):
        self._driver.cuStreamSynchronize(stream)  # Operators outside a graph run at once here, so after all else.
        self._current = stream
        yield
        self._current = None

    @contextmanager
    def graph(self, cuda_graph, pool, stream, capture_error_mode):
        with _Recorder(cuda_graph.operators):
            yield


class _Graph:
    def __init__(self, cuda):
        self._cuda, self.operators = cuda, []

    def replay(self):
        if self._cuda._current is None:
            raise Fault("a graph was replayed on the default stream")
        self._cuda.replays += 1
        self._cuda._driver.enqueue(self._cuda._current, Work(self._run))

    @torch.inference_mode()
    def _run(self):
        for operator, args, kwargs, result in self.operators:
            for kept, fresh in zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True):
                if isinstance(kept, torch.Tensor) and kept.data_ptr() != fresh.data_ptr():
                    kept.copy_(fresh)
