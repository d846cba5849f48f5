"""The stock runtimes, each on a plain export of captk's own PyTorch modules, with the best settings that it offers."""

import hashlib
import logging
import os
import sys
import timeit
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peer_search import DecoderStep, Pipeline, Runtime, first_inputs, load_plainly
from torch import nn

from captk.models.model import CaptionModel
from captk.training.device import has_fast_bf16
from captk_engines.backends.onnxruntime import cpu_session
from captk_engines.machine import cpu_threads
from captk_engines.progress import log
from captk_engines.storage import sha256_of, staged

os.environ["NNCF_CI"] = "1"  # NNCF then has a stub in place of its telemetry.
_GRAPHS = ("encoder", "step")


@dataclass
class Artefacts:
    """Each file is made when it is first asked for, and kept in `folder`."""

    model: CaptionModel
    folder: Path
    photos: Sequence[Path]  # For calibration.

    def onnx(self, graph: str) -> Path:
        return self._kept("onnx", f"{graph}.onnx", partial(self._export, graph))

    def dynamic_int8(self, graph: str) -> Path:
        return self._kept("dynamic-int8", f"{graph}.onnx", partial(self._quantise_dynamically, graph))

    def nncf_int8(self, graph: str) -> Path:
        photos = hashlib.sha256("".join(map(sha256_of, self.photos)).encode()).hexdigest()[:8]
        return self._kept(f"nncf-{photos}", f"{graph}.xml", partial(self._quantise_with_nncf, graph))

    def _kept(self, kind: str, name: str, make: Callable[[Path], None]) -> Path:
        path = self.folder / f"{kind}-{Path(name).stem}" / name
        if not path.exists():
            log.info(f"making {path}")
            # NNCF draws its bars on stdout, where the table goes.
            with staged(path.parent) as draft, warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
                draft.mkdir()
                make(draft / name)
        return path

    @cached_property
    def _pixels(self) -> list[list[np.ndarray]]:
        return [load_plainly(photo, self.model.encoder.sizes) for photo in self.photos]

    @torch.no_grad()
    def _export(self, graph: str, target: Path) -> None:
        module: nn.Module = self.model.encoder
        inputs = tuple(map(torch.from_numpy, self._pixels[0]))
        if graph == "step":
            inputs = (*map(torch.from_numpy, first_inputs(self.model)), *module(*inputs))
            module = DecoderStep(self.model)
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        torch.onnx.export(module, inputs, target, dynamo=True, external_data=False, verbose=False)

    def _quantise_dynamically(self, graph: str, target: Path) -> None:
        import onnx
        from onnxruntime.quantization import quant_pre_process, quantize_dynamic

        quant_pre_process(self.onnx(graph), target, skip_symbolic_shape=True)  # Every shape is fixed.
        model = onnx.load(target)
        del model.graph.value_info[:]  # The quantiser transposes Gemm's weights, and would trip over their old shapes.
        # Matrix products only. In these encoders, convolutions are a small share of the work.
        quantize_dynamic(model, target, op_types_to_quantize=["MatMul"], per_channel=True)

    def _quantise_with_nncf(self, graph: str, target: Path) -> None:
        import nncf
        import openvino

        model = openvino.Core().read_model(self.onnx(graph))
        names = [port.any_name for port in model.inputs]
        feeds = self._pixels if graph == "encoder" else self._step_inputs()
        samples = [dict(zip(names, feed, strict=True)) for feed in feeds]
        quantised = nncf.quantize(
            model, nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER, subset_size=len(samples)
        )
        openvino.save_model(quantised, target, compress_to_fp16=False)

    def _step_inputs(self) -> list[list[np.ndarray]]:
        """Those of real searches."""
        seen = []

        class Recording(OnnxRuntime):
            def step(self, words: np.ndarray, state: np.ndarray) -> Sequence[np.ndarray]:
                seen.append([words, state, *self.memory])
                return super().step(words, state)

        pipeline = Pipeline(Recording(*map(self.onnx, _GRAPHS)), self.model)
        for photo in self.photos[:16]:
            pipeline(photo)
        return seen


class Compiled:
    """`torch.compile` with fixed shapes and frozen, prepacked weights, in BF16 where the CPU has it."""

    def __init__(self, artefacts: Artefacts) -> None:
        from torch._inductor import config

        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(artefacts.folder / "inductor")
        config.freezing = config.cpp_wrapper = True
        self._encoder = torch.compile(artefacts.model.encoder, dynamic=False)
        self._step = torch.compile(DecoderStep(artefacts.model), dynamic=False)
        self._autocast = torch.autocast("cpu", torch.bfloat16, enabled=has_fast_bf16(torch.device("cpu")))

    def encode(self, pixels: Sequence[np.ndarray]) -> None:
        with torch.no_grad(), self._autocast:
            self._memory = self._encoder(*map(torch.from_numpy, pixels))

    def step(self, words: np.ndarray, state: np.ndarray) -> Sequence[np.ndarray]:
        # Fixed strides, or numpy's choice of them after reordering would cause a second compilation.
        inputs = (torch.from_numpy(array).clone(memory_format=torch.contiguous_format) for array in (words, state))
        with torch.no_grad(), self._autocast:
            return [tensor.numpy() for tensor in self._step(*inputs, *self._memory)]


class OnnxRuntime:
    def __init__(self, encoder: Path, step: Path) -> None:
        self._encoder, self._step = cpu_session(encoder), cpu_session(step)
        self._pixels, self._inputs = ([port.name for port in s.get_inputs()] for s in (self._encoder, self._step))

    def encode(self, pixels: Sequence[np.ndarray]) -> None:
        self.memory = self._encoder.run(None, dict(zip(self._pixels, pixels, strict=True)))

    def step(self, words: np.ndarray, state: np.ndarray) -> Sequence[np.ndarray]:
        return self._step.run(None, dict(zip(self._inputs, [words, state, *self.memory], strict=True)))


class OpenVino:
    """In the precision that OpenVINO picks, which is BF16 where the CPU has it. Of `steps`, the fastest is used."""

    def __init__(self, encoder: Path, *steps: Path) -> None:
        import openvino

        core = openvino.Core()

        def request(graph: Path, **settings: str) -> Any:
            settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": str(cpu_threads())} | settings
            made = core.compile_model(graph, "CPU", settings).create_infer_request()
            for tensor in made.input_tensors:
                tensor.data.fill(0)
            return made

        def seconds(candidate: Any) -> float:
            return float(np.median(timeit.repeat(partial(candidate.infer, share_outputs=True), number=1, repeat=100)))

        self._encoder = request(encoder)
        candidates = [
            request(step, **precision, **threads)
            for step in steps
            for precision in ({}, {"INFERENCE_PRECISION_HINT": "f32"})
            for threads in ({}, {"INFERENCE_NUM_THREADS": "1"})
        ]
        self._step = min(candidates, key=seconds)
        self._inputs = [tensor.data for tensor in self._step.input_tensors]
        self._outputs = [tensor.data for tensor in self._step.output_tensors]

    def encode(self, pixels: Sequence[np.ndarray]) -> None:
        memory = self._encoder.infer(list(pixels), share_inputs=True, share_outputs=True).values()
        for bound, values in zip(self._inputs[2:], memory, strict=True):
            bound[...] = values

    def step(self, words: np.ndarray, state: np.ndarray) -> Sequence[np.ndarray]:
        self._inputs[0][...], self._inputs[1][...] = words, state
        self._step.infer(share_outputs=True)
        return self._outputs


PEERS: dict[str, Callable[[Artefacts], Runtime]] = {
    "torch-compile": Compiled,
    "onnxruntime-fp32": lambda made: OnnxRuntime(*map(made.onnx, _GRAPHS)),
    "onnxruntime-int8": lambda made: OnnxRuntime(*map(made.dynamic_int8, _GRAPHS)),
    "openvino": lambda made: OpenVino(*map(made.onnx, _GRAPHS)),
    "openvino-nncf": lambda made: OpenVino(*map(made.nncf_int8, _GRAPHS), made.onnx("step")),
}
