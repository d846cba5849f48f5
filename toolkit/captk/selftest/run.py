"""`selftest`: the back-end suite, `verify` and `bench` on this machine's GPU, or on its CPU if it has none."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from captk.bench import Benchmark, bench
from captk.bench.results import USUAL_BEAM
from captk.bench.subject import Subject
from captk.deploy.build_engine import build_engine
from captk.deploy.verify import verify
from captk.info import describe_machine, hardware, installed_versions
from captk.pytorch_backends.routes import EAGER, PYTORCH_ROUTES, ROUTES, TORCH
from captk.selftest.checks import CHECKS, Reference
from captk.selftest.report import Report
from captk.store.locate import SAMPLES, Model, find_folder
from captk.store.recipe import Recipe, load_recipe
from captk_calibration.variants import ensure_gpu_variant
from captk_engines.backends.base import Unavailable
from captk_engines.bundle import Bundle
from captk_engines.cuda.driver import present_gpu
from captk_engines.errors import CaptkError, UsageError
from captk_engines.flavours import FLAVOURS, is_installed
from captk_engines.selection import Route, open_route, select

_AIMS = {"fp32": 5, "fp16": 2}  # How many times faster than eager the paper's model should be, on a GPU.


def selftest(
    model: Model = None, recipe: str | Path | Recipe | None = None, out: str | Path = "captk-report.md", runs: int = 16
) -> Report:
    """Test `model` with the engines that it has, or else `recipe` (the paper's) with random weights and new engines."""
    if model is not None and recipe is not None:
        raise UsageError("--model and --recipe are two things to test; give only one")
    if runs < 1:
        raise UsageError("--runs must be 1 or more")
    if model is None:
        recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe or "paper")
    else:
        find_folder(model)
    report = Report(Path(out))
    report.block(describe_machine(hardware(), installed_versions()))
    report.heading("Preparing the model")
    with report.attempt("the run"):
        subject = Subject.find(model, recipe, SAMPLES)
        report.write(Bundle.open(subject.folder).manifest.description)
        _test(report, subject, runs)
    report.write(f"\n## Result\n\n{len(report.failures)} failed." if report.failures else "\n## Result\n\nAll passed.")
    return report


def _test(report: Report, subject: Subject, runs: int) -> None:
    on_gpu = present_gpu() is not None
    if not on_gpu:
        report.write("\nThere is no GPU, so only the CPU's routes are tested.")
    elif subject.recipe:
        _build(report, subject.folder)
    bundle = Bundle.open(subject.folder)
    fp32 = select(bundle, "onnxruntime", "fp32")[0]
    with closing(fp32.backend):
        reference = Reference.measure(fp32)
    del fp32

    routes = [route for route in ROUTES if route.gpu == on_gpu or route == EAGER]
    loaded = [route for route in routes if _check(report, subject, bundle, route, reference)]
    backends = list(dict.fromkeys(route.backend for route in loaded if route.backend != EAGER.backend))
    if not backends:
        report.fail("the back ends", f"none loads on this {'GPU' if on_gpu else 'CPU'}; the reasons are above")
    for backend in backends:  # One at a time: all of them together would not fit a small card.
        report.heading(f"verify on {backend}")
        with report.attempt(f"verify on {backend}"):
            _verify(report, subject, backend)
        report.heading(f"bench on {backend}")
        with report.attempt(f"bench on {backend}"):
            _bench(report, subject, [backend, *([EAGER.backend] if EAGER in loaded else [])], runs)


def _build(report: Report, folder: Path) -> None:
    report.heading("Building engines")
    ensure_gpu_variant(folder, "fp16")  # The other GPU routes need it too.
    if not any(map(is_installed, FLAVOURS)):
        report.write("Not run: TensorRT is not installed.")
        return
    for precision in ("fp16", "int8"):
        with report.attempt(f"building {precision} engines"):
            for path in build_engine(folder, precision):
                report.write(f"- built {path.name}, {path.stat().st_size / 1e6:.1f} MB")


def _check(report: Report, subject: Subject, bundle: Bundle, route: Route, reference: Reference) -> bool:
    """Run the suite on a route, and return whether it loaded."""
    report.heading(f"Checks on {route}")
    try:
        extras = {"model": subject.model} if route in PYTORCH_ROUTES else {}
        runner = open_route(bundle, route, probe=False, **extras)
    except Unavailable as error:
        report.write(f"Not run: {error}")
        return False
    with closing(runner.backend):
        report.write(f"{runner.backend.runtime}\n")
        for check in CHECKS:
            name = check.__name__.replace("_", " ")
            with report.attempt(f"{route}: {name}"):
                check(runner, reference)
                report.write(f"- passed: {name}")
    return True


def _verify(report: Report, subject: Subject, backend: str) -> None:
    if subject.recipe and backend == TORCH.backend:
        report.write("Not run: random weights have no checkpoint. The checks above compared it with FP32.")
        return
    verification = verify(SAMPLES, subject.folder, backend=backend)
    report.block(verification.as_table())
    if not verification.passed:
        raise CaptkError("it strays too far from FP32")


def _bench(report: Report, subject: Subject, backends: Sequence[str], runs: int) -> None:
    model = None if subject.recipe else subject.folder
    benchmark = bench(model, recipe=subject.recipe, backends=backends, beams=[USUAL_BEAM], runs=runs, startup=False)
    report.block(benchmark.as_table())
    if backends[0] == "tensorrt":
        for line in _against_aims(benchmark):
            report.write(line)


def _against_aims(benchmark: Benchmark) -> list[str]:
    times = {(row.backend, row.precision): row.median_ms for row in benchmark.rows if row.batch == 1}
    return [
        f"- At batch 1, tensorrt fp16 has {times[EAGER.backend, precision] / times['tensorrt', 'fp16']:.1f} times the "
        f"speed of eager {precision}. The aim for the paper's model is {aim}."
        for precision, aim in _AIMS.items()
        if times.keys() >= {(EAGER.backend, precision), ("tensorrt", "fp16")}
    ]
