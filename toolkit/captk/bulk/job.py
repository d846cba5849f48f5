"""`caption_files`: all that `captk caption` does."""

import os
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from captk.bulk.captioning import Captioning
from captk.bulk.outcomes import Outcomes, on_this_machine
from captk.bulk.rows import Row
from captk.captioner import SearchKeywords, search_options
from captk.photos.finding import STDIN, Identities, NoPhotos, find_photos
from captk.pytorch_backends.routes import ROUTES
from captk.store.checkpoint import Checkpoint
from captk.store.locate import Model, find_folder, is_bundle
from captk_engines.bundle import Bundle
from captk_engines.decode import Caption
from captk_engines.errors import UsageError
from captk_engines.images import PhotoError, check_file, printable
from captk_engines.progress import log, progress
from captk_engines.search_options import SearchOptions
from captk_engines.selection import AUTO, matching

if TYPE_CHECKING:
    from captk.bulk.results_file import ResultsFile
    from captk.bulk.sidecars import Sidecars


def caption_files(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    model: Model = None,
    *,
    backend: str = AUTO,
    precision: str = AUTO,
    out: str | Path | None = None,
    sidecar: str | None = None,
    overwrite: bool = False,
    mix: bool = False,
    min_confidence: float | None = None,
    ray: str | None = None,
    workers: int | None = None,
    show_progress: bool = True,
    beam: int = 3,
    **options: Unpack[SearchKeywords],
) -> Captioning:
    """Caption files and folders. Call `.run()` on the result, or iterate it for each photo's row as it is made.

    Photos whose row in `out` and whose sidecar are up to date are passed over. `beam` and `options` are those of
    `Captioner.caption`; the other arguments are those of `captk caption`. Wrong ones raise at once.
    """
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    search = search_options(beam, **options)
    saves = out is not None or sidecar is not None
    if STDIN in names and (saves or ray or names.count(STDIN) > 1):
        raise UsageError("stdin holds one photo with no path; name it once, without --out, --sidecar or --ray")
    if overwrite and not saves:
        raise UsageError("--overwrite replaces rows and sidecars; add --out or --sidecar")
    if mix and out is None:
        raise UsageError("--mix lets a file hold rows of several models or options; add --out")
    if workers is not None and (ray is None or workers < 1):
        raise UsageError("--workers takes a number from 1 up, and needs --ray")
    matching(ROUTES, backend, precision)
    _check_search(search, model)
    if min_confidence is not None:
        _check_min_confidence(min_confidence, model)
    job = _Job(model, backend, precision, search, min_confidence, ray, workers, show_progress)
    if not saves:
        return Captioning(job.rows(names), saves)

    from captk.bulk.redoing import Rules
    from captk.bulk.results_file import ResultsFile
    from captk.bulk.sidecars import Sidecars

    rules = Rules(_settings(model, search, min_confidence), overwrite, mix)
    job.sidecars = None if sidecar is None else Sidecars(sidecar, rules)
    job.results = None if out is None else ResultsFile(Path(out), search.n_best, rules)
    return Captioning(job.rows(names), saves)


@dataclass
class _Job:
    model: Model
    backend: str
    precision: str
    search: SearchOptions
    min_confidence: float | None
    ray: str | None
    workers: int | None
    show_progress: bool
    results: "ResultsFile | None" = None
    sidecars: "Sidecars | None" = None

    def rows(self, names: Sequence[str]) -> Generator[Row, None, None]:
        photos = []
        for found in find_photos(names):
            if isinstance(found, NoPhotos):
                yield Row(found.path, error=found.error)
            else:
                photos.append(found)
        if not photos:
            return
        with ExitStack() as stack:
            if self.results:
                stack.enter_context(self.results.claimed(photos))
            if output := self.results or self.sidecars:
                photos = self._left_to_do(photos)
                output.rules.warn()
            outcomes = stack.enter_context(closing(self._outcomes(photos, stack)))
            if self.results:
                stack.enter_context(self.results.writing())
            yield from self._saved(photos, outcomes)
            if output:
                output.rules.warn()

    def _left_to_do(self, photos: list[str]) -> list[str]:
        results, sidecars, identity = self.results, self.sidecars, Identities()
        seen, left = set(), []
        for photo in photos:
            if (key := identity(photo)) in seen:
                continue
            seen.add(key)
            if (
                results
                and sidecars
                and (path := sidecars.path(photo))
                and identity(path) == identity(str(results.path))
            ):
                raise UsageError(f"--out {results.name} is also the sidecar of {printable(photo)}; name another file")
            if [output for output in (results, sidecars) if output and output.wants(photo)]:
                left.append(photo)
        if done := len(seen) - len(left):
            log.info(f"{done} of {len(seen)} photos are done already")
        return left

    def _outcomes(self, photos: Sequence[str], stack: ExitStack) -> Outcomes:
        if all(photo != STDIN and check_file(photo) for photo in photos):  # No model need be loaded, or exported.
            return ((error, None) for photo in photos if (error := check_file(photo)))
        work = photos, self.model, self.backend, self.precision, self.search, bool(self.results or self.sidecars)
        if self.ray is None:
            return stack.enter_context(on_this_machine(*work))
        from captk.bulk.cluster import on_cluster

        return stack.enter_context(on_cluster(*work, self.ray, self.workers))

    def _saved(self, photos: Sequence[str], outcomes: Outcomes) -> Iterator[Row]:
        with ExitStack() as stack:
            shown = self.show_progress and len(photos) > 1
            bar = stack.enter_context(progress(None, "Captioning", len(photos))) if shown else None
            for photo, (outcome, stamp) in zip(photos, outcomes, strict=True):
                row = self._row(photo, outcome)
                # The sidecar comes first: a photo whose sidecar fails is recorded as failed, and so is tried again.
                row = self.sidecars.write(row, stamp) if self.sidecars else row
                if self.results:
                    self.results.add(row, stamp)
                if bar is not None:
                    bar.update()
                    if row.error and sys.stderr.isatty():
                        bar.clear()  # The caller is about to print there.
                yield row

    def _row(self, photo: str, outcome: Caption | PhotoError) -> Row:
        if not isinstance(outcome, Caption):
            return Row(photo, error=str(outcome))
        doubtful = outcome.confidence is not None and outcome.confidence < (self.min_confidence or 0)
        return Row(photo, replace(outcome, text="", alternatives=()) if doubtful else outcome)


def _check_search(search: SearchOptions, model: Model) -> None:
    """Refuse now what would otherwise be refused only after a first run's export."""
    search.ban_mask({}, 0)
    if search.min_length != 1 or search.max_length is not None:
        folder = find_folder(model)
        holder = Bundle.open(folder).manifest if is_bundle(folder) else Checkpoint.open(folder).record.vocabulary
        search.limits(holder.max_length)


def _check_min_confidence(least: float, model: Model) -> None:
    if not 0 <= least <= 1:
        raise UsageError(f"--min-confidence takes a number from 0 to 1, such as 0.5, not {least:g}")
    folder = find_folder(model)
    has_confidence = (
        Bundle.open(folder).manifest.has_confidence
        if is_bundle(folder)
        else Checkpoint.open(folder).record.recipe.names
    )
    if not has_confidence:
        raise UsageError(f"model {model or 'default'} gives no confidence; leave out --min-confidence")


def _settings(model: Model, search: SearchOptions, min_confidence: float | None) -> str:
    """What decides a caption. A model goes by its weights, so a checkpoint and its bundles are one, wherever they are.

    The back end and precision are left out: `auto` takes others on another machine, and they agree with FP32.
    """
    folder = find_folder(model)
    if is_bundle(folder):
        bundle = Bundle.open(folder)
        weights = bundle.manifest.weights_sha256 or bundle.digest(bundle.manifest.fp32.step)
    else:
        weights = Checkpoint.open(folder).record.weights_sha256
    banned = ",".join(sorted({word.strip().lower() for word in search.banned} - {""}))
    options = {
        "beam": search.beam,
        "n-best": search.n_best > 1 and search.n_best,
        "min-length": search.min_length > 1 and search.min_length,
        "max-length": search.max_length,
        "ban": printable(banned),
        "min-confidence": min_confidence and float(min_confidence),
    }
    return " ".join([f"model {weights[:12]}", *(f"--{name} {value}" for name, value in options.items() if value)])
