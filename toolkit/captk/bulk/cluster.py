"""The same `Captioner` as a pool of Ray Data actors, one a GPU. Only the driver writes, so the rows are the same."""

import json
import logging
import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from captk.bulk.ray_session import ray_session
from captk.captioner import Captioner
from captk.deploy.export import find_bundle
from captk.store.locate import SHIPPED_NAMES, Model
from captk_engines.decode import Caption
from captk_engines.errors import CaptkError, UsageError, first_line
from captk_engines.images import PhotoError, printable
from captk_engines.progress import log
from captk_engines.search_options import SearchOptions

_PHOTOS_A_TASK = 128


class _Answer(msgspec.Struct):
    outcomes: list[Caption | str] = []  # A string is one photo's error.
    running: str = ""
    fault: str = ""  # What stops the whole job.
    is_usage: bool = False


class _Worker:
    def __init__(self, model: Model, backend: str, precision: str, search: SearchOptions) -> None:
        self._load, self._search = (model, backend, precision), search
        self._captioner: Captioner | None = None

    def __call__(self, task: dict[str, str]) -> dict[str, str]:
        # The model loads here, so that a fault comes back as its one line and not inside a dead actor's traceback.
        try:
            self._captioner = self._captioner or Captioner.load(*self._load)
            outcomes = self._captioner.caption_many(json.loads(task["paths"]), **asdict(self._search))
            answer = _Answer([o if isinstance(o, Caption) else str(o) for o in outcomes], self._captioner.describe())
        except (CaptkError, OSError) as error:
            answer = _Answer(fault=printable(str(error)), is_usage=isinstance(error, UsageError))
        return {"answer": msgspec.json.encode(answer).decode()}


@contextmanager
def on_cluster(
    photos: Sequence[str],
    model: Model,
    backend: str,
    precision: str,
    search: SearchOptions,
    address: str,
    workers: int | None,
) -> Iterator[Generator[Caption | PhotoError, None, None]]:
    """Yield the photos' outcomes, in order. Every node must see the photos, and a model's folder, at the same paths."""
    with ray_session(address) as ray:
        size, resources = plan_pool([node["Resources"] for node in ray.nodes() if node["Alive"]], workers)
        find_bundle(model)  # Exported once here, not by each worker that shares this cache.
        if model is not None and model not in SHIPPED_NAMES:
            model = Path(model).resolve()
        step = min(_PHOTOS_A_TASK, math.ceil(len(photos) / size))
        tasks = [
            {"paths": json.dumps([str(Path(photo).absolute()) for photo in photos[start : start + step]])}
            for start in range(0, len(photos), step)
        ]
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks))
        dataset.context.execution_options.preserve_order = True
        dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
        answers = dataset.map(  # Ray Data restarts a worker that dies, and runs its tasks again.
            _Worker,
            fn_constructor_args=(model, backend, precision, search),
            compute=ray.data.ActorPoolStrategy(size=min(size, len(tasks))),
            **resources,
        )
        try:
            yield _outcomes(answers, photos)
        except (ray.exceptions.RayError, ray.data.exceptions.ExecutionTimeoutError) as error:
            raise CaptkError(
                f"Ray gave up ({first_line(error)}); with --out or --sidecar, the same command goes on from here"
            ) from error


def plan_pool(nodes: Sequence[dict[str, float]], workers: int | None) -> tuple[int, dict[str, float]]:
    """How many workers, and what each reserves: a GPU each or, with no GPUs, a node each. They share out the CPUs."""
    if with_gpus := [node for node in nodes if node.get("GPU", 0) >= 1]:
        gpus = sum(int(node["GPU"]) for node in with_gpus)
        if workers and workers > gpus:
            raise UsageError(f"--workers {workers} needs a GPU each, and the cluster has {gpus}; ask for fewer")
        share = min(node.get("CPU", 0) / node["GPU"] for node in with_gpus)
        return workers or gpus, {"num_gpus": 1, "num_cpus": math.floor(share)}
    cpus = [node["CPU"] for node in nodes if node.get("CPU")]
    workers = workers or len(cpus)
    if not 0 < workers <= sum(cpus):
        raise UsageError(f"each worker needs a CPU, and the cluster has {sum(cpus):g}; add nodes or lower --workers")
    return workers, {"num_cpus": max(1, min(cpus) // math.ceil(workers / len(cpus)))}


def _outcomes(answers: Any, photos: Sequence[str]) -> Generator[Caption | PhotoError, None, None]:
    names, told = iter(photos), set()
    for batch in answers.iter_batches(batch_size=None, prefetch_batches=0):
        for text in batch["answer"]:
            answer = msgspec.json.decode(text, type=_Answer)
            if answer.fault:
                raise (UsageError if answer.is_usage else CaptkError)(f"on a Ray worker: {answer.fault}")
            if answer.running not in told:
                told.add(answer.running)
                log.debug("%s", answer.running)
            for outcome, name in zip(answer.outcomes, names, strict=False):
                if isinstance(outcome, str):  # The worker knew the photo by its full path.
                    yield PhotoError(outcome.replace(printable(Path(name).absolute()), printable(name), 1))
                else:
                    yield outcome
