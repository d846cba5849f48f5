"""Other captioners, each a worker for benchmarks/captioners.py, and what their OpenVINO pipelines share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import captk_engines  # noqa: F401 (It turns the libraries' telemetry off.)


def squeezed(photo: Path, side: int, resample: Image.Resampling) -> Image.Image:
    """A JPEG is decoded at reduced scale where that is large enough, as captk does it."""
    image = Image.open(photo)
    image.draft("RGB", (side, side))
    return image.convert("RGB").resize((side, side), resample)


def normalised(image: Image.Image, mean: Sequence[float], deviation: Sequence[float]) -> np.ndarray:
    """(1, 3, side, side)"""
    planes = np.stack([np.asarray(band) for band in image.split()])[None]
    return (planes - 255 * np.float32(mean)[:, None, None]) / (255 * np.float32(deviation)[:, None, None])


def save_in_int8(model: Any, target: Path, samples: Sequence[np.ndarray] = ()) -> None:
    """With samples the activations too, for an encoder. A decoder's time goes into reading its weights."""
    import nncf
    import openvino

    if samples:
        options = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": len(samples)}
        model = nncf.quantize(model, nncf.Dataset(samples), **options)
    else:
        model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_ASYM)
    openvino.save_model(model, target, compress_to_fp16=False)


def request(graph: Path, **settings: str) -> Any:
    """OpenVINO computes what is not INT8 in BF16, where the CPU has it."""
    import openvino

    return (
        openvino.Core().compile_model(graph, "CPU", {"PERFORMANCE_HINT": "LATENCY", **settings}).create_infer_request()
    )
