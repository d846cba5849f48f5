"""Stands in for ONNX Runtime's CUDA provider. Bindings go on to the real library, with the host's addresses."""

from types import SimpleNamespace

import onnxruntime as real

from tests.engines.simulation.driver import Fault, Work
from tests.engines.simulation.graphs import session_of

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


class IOBinding:
    def __init__(self, session):
        self._driver, self._real = session._driver, session._real.io_binding()
        self._reads, self._writes, self._copies = {}, {}, {}

    def bind_input(self, name, device_type, device_id, element_type, shape, buffer_ptr):
        array = self._view(device_type, element_type, shape, buffer_ptr)
        if name == "limits":  # As the real one does with an input that it wants on the CPU.
            array = self._copies[name] = array.copy()
        self._real.bind_input(name, "cpu", device_id, element_type, shape, array.ctypes.data)
        self._reads[name] = buffer_ptr

    def bind_output(self, name, device_type, device_id, element_type, shape, buffer_ptr):
        array = self._view(device_type, element_type, shape, buffer_ptr)
        self._real.bind_output(name, "cpu", device_id, element_type, shape, array.ctypes.data)
        self._writes[name] = buffer_ptr

    def _view(self, device_type, element_type, shape, address):
        if device_type != "cuda":
            raise Fault("a device address was bound as the host's")
        return self._driver.view(address, shape, element_type)


class InferenceSession:
    def __init__(self, module, graph):
        self._module, self._driver, self._real = module, module.driver, session_of(graph)

    def get_providers(self):
        return self._module.providers

    def get_provider_graph_assignment_info(self):
        nodes = [SimpleNamespace(op_type=op_type) for op_type in self._module.on_cpu]
        return [SimpleNamespace(ep_name=CPU, get_nodes=lambda: nodes)]

    def io_binding(self):
        return IOBinding(self)

    def run_with_iobinding(self, iobinding):
        driver = self._driver
        reads, writes = tuple(iobinding._reads.values()), tuple(iobinding._writes.values())
        stream = driver.cuStreamCreate(1)[1]
        driver.enqueue(stream, Work(lambda: self._real.run_with_iobinding(iobinding._real), reads, writes))
        driver.cuStreamSynchronize(stream)
        driver.cuStreamDestroy(stream)


def make_module(driver):
    module = SimpleNamespace(driver=driver, providers=[CUDA, CPU], on_cpu=["Shape", "Concat"])
    module.__version__, module.SessionOptions = real.__version__, real.SessionOptions
    module.cuda_version = "13.0"
    module.get_available_providers = lambda: [CUDA, CPU]
    module.preload_dlls = lambda: print("advice that must not reach stdout")
    module.set_default_logger_severity = lambda severity: None
    module.InferenceSession = lambda graph, options, providers, enable_fallback: InferenceSession(module, graph)
    return module
