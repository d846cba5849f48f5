"""Choosing a back end and a precision: the fastest that is trusted and passes its probe, or the one asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import get_args

from captk_engines.backends.base import Backend, Crashed, Unavailable
from captk_engines.bundle import Bundle
from captk_engines.cuda.driver import NoGpu, find_gpu
from captk_engines.decode import Runner
from captk_engines.errors import CaptkError, UsageError, first_line
from captk_engines.machine import has_only_avx2
from captk_engines.manifest import Precision
from captk_engines.probe import ensure_probed
from captk_engines.progress import log

AUTO = "auto"
_HOW_TO_GET = {
    "int8": "captk calibrate PHOTOS",
    "fp16": "captk build-engine --fp16, or without TensorRT captk calibrate PHOTOS",
    "bf16": "captk export",
}


@dataclass(frozen=True)
class Route:
    """A back end with a variant that it runs."""

    backend: str
    variant: str
    factory: str  # "module:name" of what makes the Backend from a bundle and a variant. Imported only when tried.
    automatic: bool = True  # Whether `--backend auto` may take it.
    gpu: bool = False  # Whether it needs one. Without one, its runtime is never imported.

    @property
    def precision(self) -> str:
        return self.variant.partition("-")[0]

    def __str__(self) -> str:
        return f"{self.backend} {self.variant}"


_OPENVINO = "captk_engines.backends.openvino:OpenVino"
_ONNXRUNTIME = "captk_engines.backends.onnxruntime:OnnxRuntime"
_TENSORRT = "captk_engines.backends.tensorrt:TensorRT"
_ONNXRUNTIME_CUDA = "captk_engines.backends.onnxruntime_cuda:OnnxRuntimeCuda"

# Each list is fastest first.
GPU_ROUTES = (
    Route("tensorrt", "int8-gpu", _TENSORRT, gpu=True),
    Route("tensorrt", "fp16", _TENSORRT, gpu=True),
    Route("onnxruntime-cuda", "fp16", _ONNXRUNTIME_CUDA, gpu=True),
    Route("onnxruntime-cuda", "fp32", _ONNXRUNTIME_CUDA, gpu=True),
)
CPU_ROUTES = (
    Route("openvino", "int8-cpu", _OPENVINO),
    Route("openvino", "bf16", _OPENVINO),
    Route("onnxruntime", "int8-cpu", _ONNXRUNTIME),
    Route("openvino", "fp32", _OPENVINO),
    Route("onnxruntime", "fp32", _ONNXRUNTIME),
)
ROUTES = (*GPU_ROUTES, *CPU_ROUTES)


def open_route(bundle: Bundle, route: Route, probe: bool = True, **extras: object) -> Runner:
    """Load one route and probe it, or raise `Unavailable` with the reason. `extras` go to the route's factory."""
    if route.gpu:
        find_gpu()
    variant = bundle.manifest.variant(route.variant)
    if variant is None:
        raise Unavailable(f"{bundle.folder} has no {route.variant} variant; run {_HOW_TO_GET[route.precision]}")
    runner = None
    try:
        factory: Callable[..., Backend] = resolve_name(route.factory)  # A lean install may lack it.
        runner = Runner(bundle, variant, factory(bundle, variant, **extras))
        if probe:
            ensure_probed(runner)
        return runner
    except Exception as error:  # Each runtime has its own types, some straight from Exception.
        if runner:
            runner.backend.close()
        if isinstance(error, CaptkError | OSError):
            raise
        raise Crashed(f"{route} cannot run {bundle.folder} ({first_line(error)}); try another --backend") from error


def matching(routes: Sequence[Route], backend: str, precision: str) -> list[Route]:
    names = [AUTO, *dict.fromkeys(route.backend for route in routes)]
    if backend not in names:
        raise UsageError(f"unknown back end {backend}; use one of {', '.join(names)}")
    if precision not in (AUTO, *get_args(Precision)):
        raise UsageError(f"unknown precision {precision}; use one of {', '.join((AUTO, *get_args(Precision)))}")
    named = [route for route in routes if route.backend == backend or (backend == AUTO and route.automatic)]
    found = [route for route in named if precision in (AUTO, route.precision)]
    if not found:
        offered = ", ".join(dict.fromkeys(route.precision for route in named))
        raise UsageError(f"back end {backend} does not run {precision}; it runs {offered}")
    return found


def select(
    bundle: Bundle, backend: str = AUTO, precision: str = AUTO, routes: Sequence[Route] = ROUTES
) -> tuple[Runner, list[str]]:
    """The first route that fits and works, and why each faster one was passed over."""
    passed_over: dict[Route, Unavailable] = {}
    for route in matching(routes, backend, precision):
        try:
            if route.gpu:
                find_gpu()  # Its absence comes before any other reason.
            if precision == AUTO:
                require_trust(bundle, route)
            runner = open_route(bundle, route)
        except Unavailable as error:
            passed_over[route] = type(error)(str(error))  # Without its frames, which may hold GPU memory.
            continue
        _advise(route, passed_over)
        return runner, [f"{other}: {reason}" for other, reason in passed_over.items()]
    # FP32 asks least of the machine and the bundle, so its reason is the one to mend.
    raise passed_over[max(reversed(passed_over), key=lambda route: route.precision == "fp32")]


def _advise(chosen: Route, passed_over: dict[Route, Unavailable]) -> None:
    """A user who has a GPU should hear what keeps TensorRT from using it."""
    missed = [reason for route, reason in passed_over.items() if route.backend == "tensorrt" != chosen.backend]
    if missed and not isinstance(missed[-1], NoGpu):
        log.info(f"using {chosen}, though TensorRT should be faster on this GPU: {missed[-1]}")


def require_trust(bundle: Bundle, route: Route) -> None:
    """Raise `Unavailable` for a route that would run, but that `auto` should not take."""
    if (route.backend, route.precision) == ("openvino", "int8") and has_only_avx2():
        raise Unavailable("with neither AVX-512 nor VNNI, OpenVINO's INT8 is slower than its FP32")
    variant = bundle.manifest.variant(route.variant)
    if variant and not variant.trusted(route.backend):
        verdict = "failed its comparison" if variant.checks else "was never compared"
        raise Unavailable(f"{variant.name} {verdict} with FP32; see captk verify, or ask for its --precision")


def runnable(bundle: Bundle, routes: Sequence[Route] = ROUTES) -> Iterator[tuple[Route, Runner | Unavailable]]:
    """Each route, loaded and probed or with the reason why not. A runner is closed when the next is asked for."""
    for route in routes:
        try:
            runner = open_route(bundle, route)
        except Unavailable as error:
            yield route, error
            continue
        try:
            yield route, runner
        finally:
            runner.backend.close()
