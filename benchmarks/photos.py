"""Photo to text on what people have, in this checkout and in another, taking turns in one run.

From the repository's root: python -m benchmarks.photos PHOTOS CHECKOUT
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.inputs import TITLES, USUAL, inputs
from benchmarks.workers import Worker
from captk.bench.timing import interleave
from captk.reporting.tables import figure, markdown


def milliseconds(worker: Worker, files: list[Path], run: int) -> float:
    return worker.caption(files[run % len(files)]).ms


def race(model: str, options: argparse.Namespace) -> list[list[str]]:
    rows = []
    with Worker.of_captk(model, options.checkout, options.cache) as other, Worker.of_captk(model) as own:
        print(f"{model}: {other.description} there, {own.description} here")
        for kind in options.kinds:
            files = inputs(options.photos, kind)
            tasks = {worker: partial(milliseconds, worker, files) for worker in (other, own)}
            there, here = map(median, interleave(tasks, options.runs, TITLES[kind]).values())
            rows.append([model, TITLES[kind], figure(there), figure(here), figure(there / here, 2)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs from the web, which the other kinds are made from")
    parser.add_argument("checkout", type=Path, help="the other checkout's root")
    parser.add_argument("--cache", type=Path, help="the other checkout's cache, if it has its own")
    parser.add_argument("--models", nargs="+", default=["fast", "default"])
    parser.add_argument("--kinds", nargs="+", choices=TITLES, default=USUAL)
    parser.add_argument("--runs", type=int, default=40, help="timed captions for each model, kind and checkout")
    options = parser.parse_args()
    rows = [row for model in options.models for row in race(model, options)]
    print(markdown([["Model", "Input", "There, median ms", "Here", "Times as fast"], *rows]))


if __name__ == "__main__":
    main()
