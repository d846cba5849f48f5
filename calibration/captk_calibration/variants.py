"""Making a bundle's lower-precision variants from its FP32 graphs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from captk_calibration.compare import collect, judge
from captk_calibration.fp16 import to_fp16
from captk_calibration.graph import graph_bytes, load_graph, structure_of
from captk_calibration.ranges import record_peaks
from captk_calibration.record import Calibration
from captk_calibration.simulation import Simulation
from captk_engines.backends.base import Unavailable
from captk_engines.backends.onnxruntime import OnnxRuntime
from captk_engines.bundle import Bundle, BundleEdit, editing
from captk_engines.decode import Runner
from captk_engines.images import Pixels
from captk_engines.manifest import Expected, Variant
from captk_engines.probe import measure, probe_photos
from captk_engines.selection import CPU_ROUTES, open_route

# How far another runtime or device may stray from a variant's own results: features, then scores.
_TOLERANCES = {"bf16": (0.08, 0.5), "fp16": (0.03, 0.25), "int8": (0.3, 1.5)}


def sample_views(bundle: Bundle) -> list[Sequence[Pixels]]:
    """The probe's photos and their mirror images: all the photos that there are when the user has given none."""
    photos = probe_photos(bundle)
    return photos + [[np.ascontiguousarray(pixels[:, ::-1]) for pixels in photo] for photo in photos]


def add_variants(folder: Path, calibration: Calibration | None) -> None:
    with editing(folder) as edit:
        fp32 = edit.bundle.manifest.fp32
        expected = replace(fp32.expected, feature_tolerance=0.08, score_tolerance=0.5)
        edit.put_variant(replace(fp32, name="bf16", precision="bf16", target="cpu", expected=expected, checks=()))
        route = next(route for route in CPU_ROUTES if route.variant == "bf16")
        try:
            _check(edit, open_route(edit.bundle, route, probe=False))
        except Unavailable:
            pass


def ensure_gpu_variant(folder: Path, precision: str) -> tuple[Bundle, Variant]:
    """The bundle's `fp16` or `int8-gpu` variant, made and compared with FP32 first if it is not there."""
    with editing(folder) as edit:
        if edit.bundle.manifest.variant("fp16") is None:
            fp32 = edit.bundle.manifest.fp32
            peaks = record_peaks(edit.bundle, sample_views(edit.bundle))
            names = []
            for role, source in (("encoder", fp32.encoder), ("step", fp32.step)):
                model = load_graph(edit.bundle.file(source))
                to_fp16(model, peaks[structure_of(model)])
                names.append(edit.add_file(f"{role}-fp16.onnx", graph_bytes(model)))
            variant = replace(fp32, name="fp16", precision="fp16", target="gpu", encoder=names[0], step=names[1])
            runner = Runner(edit.bundle, variant, Simulation(edit.bundle, variant))
            features, scores = measure(runner, probe_photos(edit.bundle))
            stored = edit.add_file("probe-fp16.f32", features.astype("<f4").tobytes())
            variant = replace(variant, expected=Expected(stored, tuple(scores.tolist()), *_TOLERANCES["fp16"]))
            _check(edit, Runner(edit.bundle, variant, runner.backend))
    bundle = Bundle.open(folder)
    return bundle, bundle.manifest.variant("fp16")


def _check(edit: BundleEdit, runner: Runner) -> None:
    fp32, photos = edit.bundle.manifest.fp32, sample_views(edit.bundle)
    reference = collect(Runner(edit.bundle, fp32, OnnxRuntime(edit.bundle, fp32)), photos)
    edit.put_variant(replace(runner.variant, checks=(judge(runner, reference, collect(runner, photos)),)))
