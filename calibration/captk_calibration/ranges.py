"""Activation ranges, recorded while the FP32 graphs caption real photos."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from captk_calibration.graph import F32, graph_bytes, load_graph, structure_of
from captk_engines.backends.onnxruntime import OnnxRuntime, cpu_session
from captk_engines.bundle import Bundle
from captk_engines.decode import Runner
from captk_engines.images import Pixels
from captk_engines.search_options import SearchOptions

_NOTABLE = 1024.0  # Smaller peaks are far from any overflow, and are not worth storing.


class Observer:
    """Stands in for a session, and keeps the largest magnitude that each float tensor has had."""

    def __init__(self, model: ir.Model) -> None:
        self.structure = structure_of(model)
        graph = model.graph
        self._own = [value.name for value in graph.outputs]
        watched = [
            value for value in (*graph.inputs, *(v for node in graph for v in node.outputs)) if value.dtype == F32
        ]
        self._names = [str(value.name) for value in watched]
        for index, value in enumerate(watched):  # Reduced inside the graph, so that no activation is kept.
            magnitude = ir.node("Abs", [value])
            peak = ir.node("ReduceMax", magnitude.outputs, {"keepdims": 0}, outputs=[ir.val(f"peak_{index}", F32)])
            if (producer := value.producer()) is not None:
                producer.append([magnitude, peak])
            else:
                graph.extend([magnitude, peak])
            graph.outputs.append(peak.outputs[0])
        self._session = cpu_session(graph_bytes(model), optimise=False)
        self._peaks = np.zeros(len(watched), np.float32)

    def run(self, names: Sequence[str], feed: dict[str, Any]) -> list[np.ndarray]:
        results = self._session.run(None, feed)
        self._peaks = np.fmax(self._peaks, np.nan_to_num(results[len(self._own) :]))
        return [results[self._own.index(name)] for name in names]

    @property
    def peaks(self) -> dict[str, float]:
        return {name: float(peak) for name, peak in zip(self._names, self._peaks, strict=True) if peak >= _NOTABLE}


class _Observed(OnnxRuntime):
    max_batch = 1

    def _session(self, graph: Path) -> Observer:
        return Observer(load_graph(graph))


def record_peaks(bundle: Bundle, photos: Iterable[Sequence[Pixels]]) -> dict[str, dict[str, float]]:
    """The notable peaks of both graphs, by each graph's structure."""
    backend = _Observed(bundle, bundle.manifest.fp32)
    runner = Runner(bundle, bundle.manifest.fp32, backend)
    for photo in photos:
        runner.caption([photo], SearchOptions())
    return {observer.structure: observer.peaks for observer in (backend._encoder, backend._step)}
