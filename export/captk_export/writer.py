"""Writing a bundle's FP32 core: both graphs, the vocabulary and the probe, checked against PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from captk_engines.backends.base import Unavailable
from captk_engines.backends.onnxruntime import OnnxRuntime
from captk_engines.bundles.bundle import MANIFEST, Bundle, BundleEdit
from captk_engines.bundles.manifest import (
    CONTROLS,
    FP32,
    STATE,
    Check,
    Expected,
    FileEntry,
    Manifest,
    Probe,
    Tensors,
    TensorSpec,
    Variant,
)
from captk_engines.decoding.decode import Runner
from captk_engines.decoding.search_options import SearchOptions
from captk_engines.errors import CaptkError
from captk_engines.images import Photo, Pixels, load_pixels
from captk_engines.routing.probe import (
    VIEWS,
    expected_features,
    first_step_options,
    flipped,
    probe_options,
    probe_photos,
    probe_score,
    run_probe,
)
from captk_engines.storage import sha256_of, write_json
from captk_export.graphs import trace

_PROBE_BEAM, _PROBE_STEPS = 3, 4  # Few steps, since rounding may send a longer search another way.
_FEATURE_TOLERANCE, _SCORE_TOLERANCE = 2e-3, 0.02
_PROTOBUF_LIMIT = 2**31 - 2**24


@dataclass(frozen=True)
class Exportable:
    encoder: nn.Module  # (pixels for each size) -> (*memory, *naming, *findings)
    step: nn.Module  # (*state, banned, limits, *memory, *naming) -> (*state, done)
    sizes: Sequence[int]
    memory_names: Sequence[str]
    naming_names: Sequence[str]
    finding_names: Sequence[str]
    state: Sequence[Tensor]  # Zeros, for one photo and a beam of one.
    words: Sequence[str]
    description: str
    checkpoint: str | None
    weights_sha256: str | None
    resize_in_full: bool = False
    tags: Sequence[str] = ()


@dataclass(frozen=True)
class Unchecked:
    """A folder that lacks only its manifest, and PyTorch's results for whole searches on the probe's photos."""

    bundle: Bundle
    tokens: np.ndarray  # (photos, max_length), of the best beam.
    scores: np.ndarray  # (photos,)


def write_graphs(model: Exportable, folder: Path, samples: Sequence[Photo]) -> Unchecked:
    """Make the new folder `folder`. The model may be freed before `finish_bundle`, which loads as much again."""
    if sum(weight.nbytes for weight in model.encoder.parameters()) > _PROTOBUF_LIMIT:
        raise CaptkError("these encoders weigh over 2 GB, the most that an ONNX file holds; fuse fewer or smaller ones")
    photos = [load_pixels(sample, model.sizes) for sample in samples]
    pixels = [np.stack(same_size) for same_size in zip(*photos, strict=True)]
    with torch.no_grad():
        outputs = model.encoder(*map(torch.from_numpy, pixels))
    tensors = _describe(model, outputs)
    memory, carried = outputs[: len(tensors.memory)], outputs[: len(tensors.carried)]
    findings = {spec.name: found.numpy() for spec, found in zip(tensors.findings, outputs[len(carried) :], strict=True)}

    folder.mkdir()
    for name, words in {"vocabulary.txt": model.words, "tags.txt": model.tags}.items():
        if words:
            (folder / name).write_bytes("".join(f"{word}\n" for word in words).encode())
    for spec, array in zip(tensors.pixels, pixels, strict=True):
        array.tofile(folder / f"probe-{spec.name}.u8")
    torch.cat([tensor.flatten(1) for tensor in memory], 1).numpy().astype("<f4").tofile(folder / "probe-fp32.f32")
    views = [_probed_outputs(model, [flipped(photo, view) for photo in photos]) for view in range(VIEWS)]
    torch.stack(views).numpy().astype("<f4").tofile(folder / "probe-outputs-fp32.f32")
    ir.save(trace(model.encoder, tensors.pixels, tensors.encoder_outputs), folder / "encoder.onnx")
    ir.save(trace(model.step, tensors.step_inputs, tensors.step_outputs), folder / "step.onnx")

    scores = probe_score(
        _search(model, carried, _PROBE_STEPS, probe_options(_PROBE_BEAM))[2][:, 0].numpy(), findings
    ).tolist()
    expected = Expected("probe-fp32.f32", tuple(scores), _FEATURE_TOLERANCE, _SCORE_TOLERANCE, "probe-outputs-fp32.f32")
    variant = Variant(
        name=FP32, precision="fp32", target="any", encoder="encoder.onnx", step="step.onnx", expected=expected
    )
    manifest = Manifest(
        description=model.description,
        checkpoint=model.checkpoint,
        weights_sha256=model.weights_sha256,
        resize_filter="bicubic",
        resize_in_full=model.resize_in_full,
        vocabulary="vocabulary.txt",
        tags="tags.txt" if model.tags else None,
        tensors=tensors,
        probe=Probe(len(photos), tuple(f"probe-{spec.name}.u8" for spec in tensors.pixels), _PROBE_BEAM, _PROBE_STEPS),
        variants=(variant,),
        files={path.name: FileEntry(path.stat().st_size, sha256_of(path)) for path in sorted(folder.iterdir())},
    )
    _, tokens, totals, *_ = _search(model, carried, manifest.max_length + 1, SearchOptions(_PROBE_BEAM, _PROBE_BEAM))
    return Unchecked(Bundle(folder, manifest), tokens[:, 0].numpy(), totals[:, 0].numpy())


def finish_bundle(written: Unchecked) -> Bundle:
    """Write the manifest, if the graphs reproduce PyTorch's results."""
    edit, variant = BundleEdit(written.bundle), written.bundle.manifest.fp32
    check = _compare(written, Runner(edit.bundle, variant, OnnxRuntime(edit.bundle, variant)))
    edit.put_variant(msgspec.structs.replace(variant, checks=(check,)))
    write_json(edit.bundle.folder / MANIFEST, edit.bundle.manifest)
    return edit.bundle


def _describe(model: Exportable, outputs: Sequence[Tensor]) -> Tensors:
    def spec(name: str, tensor: Tensor, *dynamic: Any) -> TensorSpec:
        dtype: Any = str(tensor.dtype).removeprefix("torch.")
        return TensorSpec(name, dtype, (*dynamic, *tensor.shape[len(dynamic) :]))

    remaining = iter(outputs)

    def group(names: Sequence[str]) -> tuple[TensorSpec, ...]:
        return tuple(spec(name, next(remaining), "batch") for name in names)

    return Tensors(
        pixels=tuple(TensorSpec(f"pixels_{size}", "uint8", ("batch", size, size, 3)) for size in model.sizes),
        memory=group(model.memory_names),
        naming=group(model.naming_names),
        findings=group(model.finding_names),
        state=tuple(spec(name, tensor, "batch", "beam") for name, tensor in zip(STATE, model.state, strict=True)),
        controls=(TensorSpec(CONTROLS[0], "float32", (len(model.words),)), TensorSpec(CONTROLS[1], "int32", (3,))),
    )


@torch.no_grad()
def _probed_outputs(model: Exportable, photos: Sequence[Sequence[Pixels]]) -> Tensor:
    """PyTorch's values of `Tensors.probed`, one row a photo."""
    outputs = model.encoder(*(torch.from_numpy(np.stack(same_size)) for same_size in zip(*photos, strict=True)))
    carried = outputs[: len(model.memory_names) + len(model.naming_names)]
    _, tokens, *_, done = _search(model, carried, 1, first_step_options(_PROBE_BEAM, model.state[1].shape[-1]))
    probed = [*outputs[len(model.memory_names) :], tokens[:, 0], done]
    return torch.cat([tensor.reshape(len(photos), -1).float() for tensor in probed], 1)


@torch.no_grad()
def _search(model: Exportable, memory: Sequence[Tensor], steps: int, options: SearchOptions) -> Sequence[Tensor]:
    """PyTorch's state and done flags after `steps` steps."""
    state = [tensor.new_zeros(len(memory[0]), options.beam, *tensor.shape[2:]) for tensor in model.state]
    limits = torch.from_numpy(options.limits(state[1].shape[-1]))
    mask = torch.tensor([float(word in options.banned) for word in model.words])
    for _ in range(steps):
        *state, done = model.step(*state, mask, limits, *memory)
    return *state, done


def _compare(written: Unchecked, runner: Runner) -> Check:
    """The probe, then whole searches. Words may differ only where two captions score the same, within rounding."""
    try:
        run_probe(runner)
    except Unavailable as error:
        raise CaptkError(f"the exported graphs disagree with PyTorch, so no bundle was written: {error}") from error
    photos = probe_photos(runner.bundle)
    runner.encode(photos)
    beams = runner.search(SearchOptions(_PROBE_BEAM, _PROBE_BEAM))
    if not np.allclose(beams.scores[:, 0], written.scores, rtol=0, atol=_SCORE_TOLERANCE):
        raise CaptkError("the exported step graph finds other captions than PyTorch, so no bundle was written")
    features = torch.from_numpy(expected_features(runner.bundle, runner.variant))
    return Check(
        backend=runner.backend.name,
        passed=True,
        photos=len(photos),
        similarity=float(torch.cosine_similarity(features, torch.from_numpy(runner.features())).mean()),
        equal=float((beams.tokens[:, 0] == written.tokens).all(1).mean()),
    )
