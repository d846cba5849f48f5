"""`caption_files`: all that `captk caption` does."""

import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from captk.bulk.rows import Row
from captk.bulk.sidecars import Sidecars
from captk.captioner import Captioner, search_options
from captk.photos.finding import STDIN, Identities, NoPhotos, find_photos
from captk.pytorch_backends.routes import ROUTES
from captk.store.checkpoint import Checkpoint
from captk.store.locate import Model, find_folder, is_bundle
from captk_engines.bundle import Bundle
from captk_engines.decode import Caption
from captk_engines.errors import CaptkError, UsageError
from captk_engines.images import PhotoError, check_file, printable
from captk_engines.progress import log, progress
from captk_engines.search_options import SearchOptions
from captk_engines.selection import AUTO, matching

if TYPE_CHECKING:
    from captk.bulk.results_file import ResultsFile

Outcomes: TypeAlias = Generator[Caption | PhotoError, None, None]

_MOST_STDIN_BYTES = 1 << 30


def caption_files(
    paths: str | Path | Iterable[str | Path],
    model: Model = None,
    *,
    backend: str = AUTO,
    precision: str = AUTO,
    out: str | Path | None = None,
    sidecar: str | None = None,
    overwrite: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    show_progress: bool = True,
    **options: Any,
) -> Generator[Row, None, None]:
    """Caption files and folders, and yield each photo's row once it is saved. Nothing happens until it is iterated.

    Photos that already have their row in `out` and their sidecar are passed over. `options` are those of
    `Captioner.caption`; the other arguments are those of `captk caption`.
    """
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    search = search_options(**options)
    if STDIN in names and (out or sidecar or ray or names.count(STDIN) > 1):
        raise UsageError("stdin holds one photo with no path; name it once, without --out, --sidecar or --ray")
    if overwrite and sidecar is None:
        raise UsageError("--overwrite replaces sidecars; add --sidecar .txt, or delete the --out file to start again")
    if workers is not None and (ray is None or workers < 1):
        raise UsageError("--workers takes a number from 1 up, and needs --ray")
    matching(ROUTES, backend, precision)
    sidecars = None if sidecar is None else Sidecars(sidecar, overwrite)
    results = None
    if out is not None:
        from captk.bulk.results_file import ResultsFile

        results = ResultsFile(Path(out), search.n_best)

    photos = []
    for found in find_photos(names):
        if isinstance(found, NoPhotos):
            yield Row(found.path, error=found.error)
        else:
            photos.append(found)
    if not photos:
        return

    with ExitStack() as stack:
        if results:
            stack.enter_context(results.claimed())
        if results or sidecars:
            photos = _left_to_do(photos, results, sidecars)
        outcomes: Outcomes
        if all(photo != STDIN and check_file(photo) for photo in photos):  # No model need be loaded, or exported.
            outcomes = (error for photo in photos if (error := check_file(photo)))
        else:
            _check_search(search, model)
            if ray is None:
                outcomes = stack.enter_context(_on_this_machine(photos, model, backend, precision, search))
            else:
                from captk.bulk.cluster import on_cluster

                outcomes = stack.enter_context(on_cluster(photos, model, backend, precision, search, ray, workers))
        save = stack.enter_context(results.appending(photos)) if results else None
        yield from _rows(photos, stack.enter_context(closing(outcomes)), sidecars, save, show_progress)


def _left_to_do(photos: list[str], results: "ResultsFile | None", sidecars: Sidecars | None) -> list[str]:
    identity, seen, left = Identities(), set(), []
    for photo in photos:
        if (key := identity(photo)) in seen:
            continue
        seen.add(key)
        if results and sidecars and identity(sidecars.path(photo)) == identity(str(results.path)):
            raise UsageError(f"--out {results.name} is also the sidecar of {printable(photo)}; name another file")
        if (results and not results.has(photo)) or (sidecars and sidecars.wanted(photo)):
            left.append(photo)
    if done := len(seen) - len(left):
        way_out = f"delete {results.name}" if results else "pass --overwrite"
        log.info(f"{done} of {len(seen)} photos already have captions, which are kept; {way_out} to redo them")
    return left


def _check_search(search: SearchOptions, model: Model) -> None:
    """Refuse now what would otherwise be refused only after a first run's export."""
    search.ban_mask({})
    if search.min_length != 1 or search.max_length is not None:
        folder = find_folder(model)
        holder = Bundle.open(folder).manifest if is_bundle(folder) else Checkpoint.open(folder).record.vocabulary
        search.limits(holder.max_length)


@contextmanager
def _on_this_machine(
    photos: Sequence[str], model: Model, backend: str, precision: str, search: SearchOptions
) -> Iterator[Outcomes]:
    piped = _read_stdin() if STDIN in photos else b""
    with Captioner.load(model, backend, precision) as captioner:
        log.debug("%s", captioner.describe())
        yield captioner.caption_many((piped if photo == STDIN else photo for photo in photos), **asdict(search))


def _read_stdin() -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("- reads a photo from stdin, but nothing is piped in; try captk caption - < photo.jpg")
    content = sys.stdin.buffer.read(_MOST_STDIN_BYTES + 1)
    if len(content) > _MOST_STDIN_BYTES:
        raise CaptkError("stdin holds more than 1 GiB; name the photo's file instead")
    return content


def _rows(
    photos: Sequence[str],
    outcomes: Outcomes,
    sidecars: Sidecars | None,
    save: Callable[[Row], None] | None,
    show_progress: bool,
) -> Iterator[Row]:
    with ExitStack() as stack:
        bar = (
            stack.enter_context(progress(None, "Captioning", len(photos)))
            if show_progress and len(photos) > 1
            else None
        )
        for photo, outcome in zip(photos, outcomes, strict=True):
            row = Row(photo, outcome) if isinstance(outcome, Caption) else Row(photo, error=str(outcome))
            # The sidecar comes first: a photo whose sidecar fails is recorded as failed, and so is tried again.
            row = sidecars.write(row) if sidecars else row
            if save:
                save(row)
            if bar is not None:
                bar.update()
                if row.error and sys.stderr.isatty():
                    bar.clear()  # The caller is about to print there.
            yield row
