"""`verify`: the proof that each variant and back end still says the same things as FP32."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from captk.data import Example
from captk.deploy.export import find_bundle
from captk.metrics import Scores, paired_interval, score_captions
from captk.photos.choosing import Photos, choose_photos
from captk.pytorch_backends.routes import ROUTES
from captk.store.locate import CALIBRATION, SHIPPED, Model, find_folder, is_bundle
from captk_calibration.compare import Outputs, collect, judge
from captk_calibration.simulation import SIMULATED_ROUTES
from captk_calibration.variants import stored_calibration
from captk_engines.backends.base import Crashed, Unavailable
from captk_engines.bundle import Bundle, editing
from captk_engines.decode import Runner
from captk_engines.errors import CaptkError
from captk_engines.images import load_pixels
from captk_engines.manifest import Check
from captk_engines.probe import run_probe
from captk_engines.progress import log, progress
from captk_engines.selection import AUTO, CPU_ROUTES, Route, matching, open_route, select
from captk_engines.storage import write_whole

_SHOWN = 3


@dataclass(frozen=True)
class Difference:
    photo: str
    fp32: str
    found: str


@dataclass(frozen=True)
class Comparison:
    variant: str
    check: Check
    cider_interval: tuple[float, float] | None  # 95%, of the change.
    differences: tuple[Difference, ...]  # The captions that differ most.
    failure: str | None  # Of loading, or of the probe.


@dataclass(frozen=True)
class Verification:
    reference: str
    photos: int
    cider: float | None  # FP32's.
    comparisons: tuple[Comparison, ...]
    not_run: dict[str, str]  # Why, for each route.

    @property
    def passed(self) -> bool:
        return all(comparison.check.passed for comparison in self.comparisons)

    def as_table(self) -> str:
        cider = "" if self.cider is None else f", whose CIDEr is {100 * self.cider:.1f}"
        lines = [
            f"Against {self.reference} on {self.photos} photos{cider}",
            f"{'back end':<18}{'variant':<10}{'similarity':>10}{'equal':>8}  {'CIDEr change (95%)':<22}verdict",
        ]
        details = []
        for row in self.comparisons:
            check, change = row.check, "-"
            if check.cider_change is not None and row.cider_interval:
                low, high = (100 * end for end in row.cider_interval)
                change = f"{100 * check.cider_change:+.1f} ({low:+.1f} to {high:+.1f})"
            figures = f"{check.similarity:>10.5f}{check.equal:>8.1%}  {change:<22}"
            lines.append(f"{check.backend:<18}{row.variant:<10}{figures}{'pass' if check.passed else 'FAIL'}")
            if row.failure:
                details += ["", row.failure]
            if row.differences:
                details += ["", f"Where {check.backend} {row.variant} differs most"]
            for each in row.differences:
                details += [f"  {each.photo}", f"    fp32: {each.fp32}", f"    here: {each.found}"]
        if self.cider is None:
            lines.append("No CIDEr: name a data set's file of captions to get it.")
        if self.not_run:
            lines.append(f"Not run here (--json says why): {', '.join(self.not_run)}")
        return "\n".join(lines + details)


def verify(
    photos: Photos,
    model: Model = None,
    *,
    images: str | Path | None = None,
    backend: str = AUTO,
    precision: str = AUTO,
    beam: int = 3,
    limit: int | None = None,
) -> Verification:
    """Compare every route that this machine runs with FP32, and put the verdicts into the bundle's manifest.

    GPU variants that no GPU here has run are compared in a simulation of their rounding.
    """
    everything = (*ROUTES, *SIMULATED_ROUTES)
    routes = [r for r in everything if precision in (AUTO, r.precision) and backend in (AUTO, r.backend)]
    if backend != AUTO or not routes:
        routes = matching(everything, backend, precision)
    examples = choose_photos(photos, images, limit)
    verification = verify_routes(find_bundle(model), examples, routes, beam)
    if not verification.comparisons and verification.not_run:
        raise CaptkError(f"nothing could be compared: {[*verification.not_run.values()][-1]}")
    update_checkpoint(model)
    return verification


def verify_routes(bundle: Bundle, examples: Sequence[Example], routes: Sequence[Route], beam: int = 3) -> Verification:
    runner, _ = select(bundle, AUTO, "fp32", CPU_ROUTES)
    reference_name = f"{runner.backend.name} fp32"
    reference = _run(runner, examples, beam)
    scores = _score(reference, examples)
    comparisons: list[Comparison] = []
    not_run = {}
    for route in routes:
        on_a_gpu = route in SIMULATED_ROUTES and any(row.variant == route.variant for row in comparisons)
        if str(route) == reference_name or on_a_gpu:
            continue
        try:
            runner = open_route(bundle, route, probe=False)
        except Crashed as error:
            check = Check(backend=route.backend, passed=False, photos=0, similarity=0, equal=0)
            comparisons.append(Comparison(route.variant, check, None, (), str(error)))
            continue
        except Unavailable as reason:
            not_run[str(route)] = str(reason)
            continue
        comparisons.append(_compare(runner, examples, beam, reference, scores))
    _record(bundle.folder, comparisons)
    return Verification(reference_name, len(examples), scores.cider if scores else None, tuple(comparisons), not_run)


def _run(runner: Runner, examples: Sequence[Example], beam: int) -> Outputs:
    try:
        shown: Iterator[Example] = progress(examples, f"{runner.backend.name} {runner.variant.name}")
        return collect(runner, (load_pixels(example.photo, runner.bundle.manifest.sizes) for example in shown), beam)
    finally:
        runner.backend.close()


def _score(outputs: Outputs, examples: Sequence[Example]) -> Scores | None:
    references = [example.captions for example in examples]
    return score_captions(outputs.captions, references) if all(references) else None


def _compare(runner: Runner, examples: Sequence[Example], beam: int, fp32: Outputs, base: Scores | None) -> Comparison:
    probe_failure = None
    try:
        run_probe(runner)
    except Unavailable as error:
        probe_failure = str(error)
    found = _run(runner, examples, beam)
    scores, cider, interval = _score(found, examples), None, None
    if scores and base:
        interval = paired_interval(scores.cider_per_photo, base.cider_per_photo)
        cider = (scores.cider - base.cider, interval.high)
    check = judge(runner, fp32, found, cider)
    pairs = zip(examples, fp32.captions, found.captions, strict=True)
    changed = [Difference(str(example.photo), a, b) for example, a, b in pairs if a != b]
    changed.sort(key=lambda each: difflib.SequenceMatcher(None, each.fp32.split(), each.found.split()).ratio())
    check = replace(check, passed=check.passed and not probe_failure)
    return Comparison(runner.variant.name, check, interval, tuple(changed[:_SHOWN]), probe_failure)


def _record(folder: Path, comparisons: Sequence[Comparison]) -> None:
    """A verdict replaces that back end's last one, except that a pass on fewer photos overturns nothing."""
    try:
        with editing(folder) as edit:
            for row in comparisons:
                if variant := edit.bundle.manifest.variant(row.variant):
                    checks = {check.backend: check for check in variant.checks}
                    known = checks.get(row.check.backend)
                    if known is None or not row.check.passed or row.check.photos >= known.photos:
                        checks[row.check.backend] = row.check
                    elif not known.passed:
                        log.warning(
                            f"{known.backend} {row.variant} stays failed, by its verdict on {known.photos} photos"
                        )
                    edit.put_variant(replace(variant, checks=tuple(checks.values())))
    except OSError as error:
        log.warning(f"the verdicts were not written to {folder}: {error.strerror}")


def update_checkpoint(model: Model) -> None:
    """A checkpoint of the user's keeps its bundle's calibration and verdicts, which would be lost with the cache."""
    source = find_folder(model)
    if not is_bundle(source) and source.parent != SHIPPED:
        keep_calibration(find_bundle(model), source)


def keep_calibration(bundle: Bundle, checkpoint: Path) -> None:
    """Copy a bundle's calibration to a checkpoint, with the verdicts that its variants have by now."""
    if calibration := stored_calibration(bundle):
        checks = {variant.name: variant.checks for variant in bundle.manifest.variants if variant.precision != "fp32"}
        write_whole(checkpoint / CALIBRATION, msgspec.json.encode(msgspec.structs.replace(calibration, checks=checks)))
