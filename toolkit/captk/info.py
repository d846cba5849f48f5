"""`info`: what a model holds, what this machine can run, and which route `auto` takes."""

import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from typing import Any

import msgspec

from captk.pytorch_backends.routes import PYTORCH_ROUTES, ROUTES
from captk.reporting.tables import aligned, figure
from captk.store.checkpoint import Checkpoint
from captk.store.locate import Model, cached_bundle_folder, checkpoint_of, find_folder, is_bundle
from captk_engines.backends.base import Unavailable
from captk_engines.bundle import Bundle
from captk_engines.cuda.driver import present_gpu
from captk_engines.machine import cpu_identity, cpu_threads
from captk_engines.manifest import Check, Engine, Variant
from captk_engines.selection import Route, select

_RUNTIMES = ("openvino", "onnxruntime", "onnxruntime-gpu", "tensorrt", "tensorrt-rtx", "torch", "timm", "transformers")
_MODULES = {"openvino": "openvino", "onnxruntime": "onnxruntime", "onnxruntime-cuda": "onnxruntime"}


class VariantInfo(msgspec.Struct, frozen=True):
    name: str
    precision: str
    target: str
    bytes: int
    checks: tuple[Check, ...]


class EngineInfo(msgspec.Struct, frozen=True):
    variant: str
    flavour: str
    release: str
    capability: int
    max_batch: int
    max_beam: int
    bytes: int


class BundleInfo(msgspec.Struct, frozen=True):
    folder: str
    checkpoint: str | None
    sizes: list[int]
    words: int
    max_length: int
    bytes: int
    variants: list[VariantInfo]
    engines: list[EngineInfo]


class RouteInfo(msgspec.Struct, frozen=True):
    backend: str
    variant: str
    precision: str
    status: str  # "chosen", "passed over", "unavailable" or "not tried"
    reason: str


class Info(msgspec.Struct, frozen=True):
    model: str
    bundle: BundleInfo | None  # None for a checkpoint that has not been exported.
    hardware: dict[str, str]
    versions: dict[str, str]
    routes: list[RouteInfo]  # Fastest first.
    auto: str | None
    note: str | None

    def as_json(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)

    def as_table(self) -> str:
        routes = [[f"{route.backend} {route.variant}", route.status, route.reason] for route in self.routes]
        blocks = [
            "\n".join([f"model: {self.model}", *(_bundle_lines(self.bundle) if self.bundle else [])]),
            describe_machine(self.hardware, self.versions),
            aligned([["route, fastest first", "status", "why"], *routes], 3),
            f"auto takes {self.auto}" if self.auto else self.note,
        ]
        return "\n\n".join(filter(None, blocks))


def info(model: Model = None) -> Info:
    """Nothing is exported, and routes are loaded only as captioning loads them: until one works."""
    folder = find_folder(model)
    if not is_bundle(folder):
        checkpoint = Checkpoint.open(folder)
        folder, recipe = cached_bundle_folder(checkpoint), checkpoint.record.recipe
        if not is_bundle(folder):
            name = f"{' + '.join(recipe.encoders)}, {recipe.embedding} vectors, {recipe.decoder} decoder"
            note = f"{checkpoint.folder} has no bundle yet; captk export makes it, as does the first caption"
            return Info(name, None, hardware(), installed_versions(), [_untried(r, None) for r in ROUTES], None, note)
    bundle = Bundle.open(folder)
    tried, auto, failure = _choose(bundle)
    routes = [
        RouteInfo(route.backend, route.variant, route.precision, *tried[str(route)])
        if str(route) in tried
        else _untried(route, bundle)
        for route in ROUTES
    ]
    return Info(bundle.manifest.description, _contents(bundle), hardware(), installed_versions(), routes, auto, failure)


def hardware() -> dict[str, str]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = f", OMP_NUM_THREADS={cpu_threads()}" if cpu_threads() else ""
    return {
        "cpu": f"{cpu_identity()}, {cores} logical cores{threads}",
        "gpu": str(present_gpu() or "no NVIDIA GPU"),
        "system": f"{platform.system()} {platform.machine()}",
    }


def installed_versions() -> dict[str, str]:
    """Read from the packages' metadata, so that none is imported."""
    versions = {"python": platform.python_version()}
    for name in ("captk", *_RUNTIMES):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def describe_machine(hardware: dict[str, str], versions: dict[str, str]) -> str:
    facts = hardware | {"versions": ", ".join(f"{name} {version}" for name, version in versions.items())}
    return "\n".join(f"{name}: {value}" for name, value in facts.items())


def _choose(bundle: Bundle) -> tuple[dict[str, tuple[str, str]], str | None, str | None]:
    """The status and reason of each route that `auto` tries, the one it takes, and why not if it takes none."""
    tried = {}
    for route in (route for route in ROUTES if route.automatic):
        try:
            runner, _ = select(bundle, routes=[route])
        except Unavailable as error:
            tried[str(route)] = "passed over", str(error)
        else:
            tried[str(route)] = "chosen", f"the fastest that is trusted and passes its probe: {runner.backend.runtime}"
            runner.backend.close()
            return tried, str(route), None
    return tried, None, "auto finds no route that runs this bundle here; the table says what each one lacks"


def _untried(route: Route, bundle: Bundle | None) -> RouteInfo:
    lack = _lack(route, bundle)
    reason = "runs only when named" if not route.automatic else "slower" if bundle else "needs the bundle"
    return RouteInfo(
        route.backend, route.variant, route.precision, "unavailable" if lack else "not tried", lack or reason
    )


def _lack(route: Route, bundle: Bundle | None) -> str | None:
    """What can be seen to be missing without loading the route."""
    module = "torch" if route in PYTORCH_ROUTES else _MODULES.get(route.backend)
    if route.gpu and present_gpu() is None:
        return "there is no NVIDIA GPU"
    if module and find_spec(module) is None:
        return f"{module} is not installed"
    if bundle and bundle.manifest.variant(route.variant) is None:
        return f"the bundle has no {route.variant} variant"
    if bundle and module == "torch":
        try:
            checkpoint_of(bundle)
        except Unavailable as error:
            return str(error)
    return None


def _contents(bundle: Bundle) -> BundleInfo:
    manifest = bundle.manifest

    def size(pair: Variant | Engine) -> int:
        return manifest.files[pair.encoder].size + manifest.files[pair.step].size

    return BundleInfo(
        folder=str(bundle.folder),
        checkpoint=manifest.checkpoint,
        sizes=manifest.sizes,
        words=len(bundle.words),
        max_length=manifest.max_length,
        bytes=sum(entry.size for entry in manifest.files.values()),
        variants=[VariantInfo(v.name, v.precision, v.target, size(v), v.checks) for v in manifest.variants],
        engines=[
            EngineInfo(e.variant, e.flavour, e.release, e.capability, e.max_batch, e.max_beam, size(e))
            for e in manifest.engines
        ],
    )


def _bundle_lines(bundle: BundleInfo) -> Iterator[str]:
    yield f"bundle: {bundle.folder} ({bundle.bytes / 1e6:.1f} MB)"
    yield f"checkpoint: {bundle.checkpoint or 'none'}"
    yield f"input: {' and '.join(map(str, bundle.sizes))} pixels square"
    yield f"vocabulary: {bundle.words} words, in captions of up to {bundle.max_length}\n"
    header = ["variant", "target", "against FP32", "MB", "photos", "similarity", "equal captions", "CIDEr change"]
    yield aligned([header, *(row for variant in bundle.variants for row in _variant_rows(variant))], 3) + "\n"
    for e in bundle.engines:
        yield (
            f"engines: {e.variant} for sm_{e.capability}, by {e.flavour} {e.release}, up to batch {e.max_batch} "
            f"and beam {e.max_beam} ({e.bytes / 1e6:.1f} MB)"
        )
    if not bundle.engines:
        yield "engines: none; captk build-engine makes them"


def _variant_rows(variant: VariantInfo) -> Iterator[list[str]]:
    size = figure(variant.bytes / 1e6)
    for check in variant.checks:
        verdict = f"{'passed' if check.passed else 'FAILED'} on {check.backend}"
        change = "-" if check.cider_change is None else f"{100 * check.cider_change:+.1f}"
        figures = [str(check.photos), figure(check.similarity, 4), f"{check.equal:.0%}", change]
        yield [variant.name, variant.target, verdict, size, *figures]
    if not variant.checks:
        yield [variant.name, variant.target, "never compared", size, *"----"]
