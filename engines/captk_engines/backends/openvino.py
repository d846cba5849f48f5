"""OpenVINO on the CPU: the fastest CPU runtime that we have measured."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from captk_engines.backends.base import Backend, Beams, Unavailable
from captk_engines.bundle import Bundle
from captk_engines.images import Pixels
from captk_engines.machine import cpu_identity, cpu_threads
from captk_engines.manifest import TensorSpec, Variant


@cache
def _runtime() -> tuple[Any, Any]:
    try:
        import openvino
    except ImportError as error:
        raise Unavailable("OpenVINO is not installed; pip install openvino") from error
    return openvino, openvino.Core()


def has_bf16() -> bool:
    """Whether the CPU computes BF16 itself. OpenVINO would otherwise emulate it, more slowly than FP32."""
    return _runtime()[1].get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name() == "bf16"


class OpenVino(Backend):
    name = "openvino"

    def __init__(self, bundle: Bundle, variant: Variant) -> None:
        super().__init__(bundle, variant)
        if variant.precision == "bf16" and not has_bf16():
            raise Unavailable("this CPU has no BF16 instructions; use --precision fp32 or int8")
        self._bundle, self._variant = bundle, variant
        self._compute = "bf16" if variant.precision != "fp32" and has_bf16() else "f32"
        self._encoder = self._compile(variant.encoder, self.tensors.pixels, 1, 1).create_infer_request()
        self._steps: dict[tuple[int, int], Any] = {}

    @property
    def runtime(self) -> str:
        return f"OpenVINO {_runtime()[0].__version__.partition('-')[0]} on {cpu_identity()}"

    def _compile(self, graph: str, inputs: Sequence[TensorSpec], batch: int, beam: int) -> Any:
        ov, core = _runtime()
        path = self._bundle.file(graph)
        config = {
            "INFERENCE_PRECISION_HINT": self._compute if graph == self._variant.encoder else "f32",
            "INFERENCE_NUM_THREADS": cpu_threads(),
        }
        model = core.read_model(path)
        model.reshape({spec.name: list(spec.sized(batch, beam)) for spec in inputs})
        return core.compile_model(model, "CPU", config)

    def encode(self, pixels: Sequence[Pixels]) -> None:
        results = [self._encoder.infer([array[i : i + 1] for array in pixels]) for i in range(len(pixels[0]))]
        self._memory = [np.concatenate([result[spec.name] for result in results]) for spec in self.tensors.memory]

    def memory(self) -> list[NDArray[np.float32]]:
        return [array.copy() for array in self._memory]

    def begin(self, beam: int, banned: NDArray[np.float32], limits: NDArray[np.int32]) -> None:
        key = (len(self._memory[0]), beam)
        if key not in self._steps:
            self._steps[key] = self._compile(self._variant.step, self.tensors.step_inputs, *key).create_infer_request()
        self._step = self._steps[key]
        self._state = [np.zeros(spec.sized(*key), spec.dtype) for spec in self.tensors.state]
        self._rest = [banned, limits, *self._memory]

    def step(self) -> None:
        *self._state, self._done = self._step.infer([*self._state, *self._rest]).values()

    def done(self) -> bool:
        return bool(self._done.all())

    def beams(self) -> Beams:
        return Beams(self._state[1], self._state[2])
