import logging
import os
import sys
import warnings
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from captk.cli._options import Backend, Json, ModelOption, Precision


def run(
    paths: Annotated[list[str], Argument(help="Photos, folders of photos, or - for a photo on stdin.")],
    model: ModelOption = None,
    beam: Annotated[int | None, Option(help="The search's width: 3, or --n-best if that is more. 1 is greedy.")] = None,
    n_best: Annotated[int, Option(help="How many captions for each photo.")] = 1,
    min_length: Annotated[int, Option(help="The fewest words in a caption.")] = 1,
    max_length: Annotated[int | None, Option(help="The most words in a caption.")] = None,
    ban: Annotated[list[str] | None, Option(metavar="WORDS", help="Words never to use, with commas between.")] = None,
    backend: Backend = "auto",
    precision: Precision = "auto",
    json: Json = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write a .jsonl or .csv file, or resume one.")] = None,
    sidecar: Annotated[str | None, Option(metavar="EXT", help="Write a file such as .txt beside each photo.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace sidecars that exist.")] = False,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on Ray: local, auto or HOST:PORT.")] = None,
    workers: Annotated[int | None, Option(help="Ray workers. By default one a GPU, or else one a node.")] = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Say which back end was taken, and why.")] = False,
) -> None:
    """Caption photos and folders of photos."""
    from captk.bulk.job import caption_files
    from captk_engines.progress import log

    if verbose:
        log.setLevel(logging.DEBUG)
    warnings.filterwarnings("ignore", module="PIL")  # Remarks on odd metadata, which name no photo.
    saving = out is not None or sidecar is not None
    printing, with_path = json or not saving, len(paths) > 1 or os.path.isdir(paths[0])  # noqa: PTH112
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    rows = caption_files(
        paths,
        model,
        backend=backend,
        precision=precision,
        out=out,
        sidecar=sidecar,
        overwrite=overwrite,
        ray=ray,
        workers=workers,
        show_progress=not (printing and sys.stdout.isatty()),
        beam=max(3, n_best) if beam is None else beam,
        n_best=n_best,
        min_length=min_length,
        max_length=max_length,
        banned=[word for words in ban or () for word in words.split(",")],
    )
    done = failed = 0
    with closing(rows):
        for row in rows:
            done, failed = done + (not row.error), failed + bool(row.error)
            if row.error:
                print(f"captk: {row.error}", file=sys.stderr)
            for line in [row.as_json()] if json else row.as_lines(with_path) if printing else ():
                print(line, flush=True)
    if saving and done:
        log.info(f"{done} captioned, {failed} failed")
    raise Exit(1 if failed else 0)
