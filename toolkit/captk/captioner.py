"""`Captioner`: a loaded model that turns photos into text."""

import os
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any, Self, TypedDict, Unpack

from captk.deploy.export import find_bundle
from captk.pytorch_backends.routes import ROUTES
from captk.store.locate import Model
from captk_engines.decode import Caption, Runner
from captk_engines.errors import UsageError
from captk_engines.images import Photo, PhotoError, Pixels, load_pixels
from captk_engines.machine import cpu_threads, usable_cores
from captk_engines.routes import AUTO, matching
from captk_engines.search_options import SearchOptions
from captk_engines.selection import select

_MOST_THREADS = 16
_CLOSED = "this Captioner is closed; load another with Captioner.load"


class SearchKeywords(TypedDict, total=False):
    """What every function that captions takes, besides `beam`."""

    n_best: int  # How many captions for each photo: 1 by default, and `beam` at most.
    min_length: int  # In words.
    max_length: int | None  # None: the most that the model says.
    banned: str | Iterable[str]  # Words never to use. In one string, commas part them.


def search_options(beam: int = 3, **keywords: Unpack[SearchKeywords]) -> SearchOptions:
    if unknown := keywords.keys() - SearchKeywords.__annotations__.keys():
        raise TypeError(f"there is no option {min(unknown)}; use beam, {', '.join(SearchKeywords.__annotations__)}")
    banned = keywords.get("banned", ())
    fields: dict[str, Any] = {**keywords, "banned": tuple(banned.split(",") if isinstance(banned, str) else banned)}
    return SearchOptions(beam, **fields)


class Captioner:
    """Threads may share one: they load their photos side by side, and take turns on the model."""

    def __init__(self, runner: Runner, passed_over: Sequence[str] = ()) -> None:
        self.backend = runner.backend.name
        self.precision: str = runner.variant.precision
        self.passed_over = tuple(passed_over)  # Why each faster back end was not taken.
        self._runner: Runner | None = runner
        self._runtime, self._sizes = runner.backend.runtime, runner.bundle.manifest.sizes
        self._turn = threading.Lock()  # On the model.
        self._state = threading.Condition()  # Guards the two below.
        self._calls = 0
        self._closing = False

    @classmethod
    def load(cls, model: Model = None, backend: str = AUTO, precision: str = AUTO) -> Self:
        """`model` is "default", "fast", a checkpoint or a bundle. A back end that is named runs or raises."""
        matching(ROUTES, backend, precision)  # A misspelt name should not wait for an export.
        return cls(*select(find_bundle(model), backend, precision, ROUTES))

    @property
    def runner(self) -> Runner:
        if self._runner is None:
            raise UsageError(_CLOSED)
        return self._runner

    def describe(self) -> str:
        """Which back end and precision were taken, and why no faster one was."""
        taken = f"running {self.backend} {self.precision}: {self._runtime}"
        return "\n".join([taken, *(f"passed over {reason}" for reason in self.passed_over)])

    def caption(self, image: Photo, beam: int = 3, **options: Unpack[SearchKeywords]) -> Caption:
        """Caption a path, an open binary file, a file's bytes, a PIL image or an array."""
        search = search_options(beam, **options)
        with self._in_flight():
            return self._run([self.load_pixels(image)], search)[0]

    def caption_many(
        self, images: Iterable[Photo], beam: int = 3, **options: Unpack[SearchKeywords]
    ) -> Generator[Caption | PhotoError, None, None]:
        """Yield, in order, each photo's caption or the error that kept it from being read.

        `images` may be endless: it is read a few batches ahead, and those are decoded in threads.
        """
        if isinstance(images, str | bytes | os.PathLike) or hasattr(images, "read"):
            raise UsageError("caption_many takes a list or an iterator of photos; for one photo, call caption")
        return self._stream(iter(images), search_options(beam, **options))

    def load_pixels(self, image: Photo) -> list[Pixels]:
        return load_pixels(image, self._sizes)

    def caption_pixels(self, photos: Sequence[Sequence[Pixels]], options: SearchOptions) -> list[Caption]:
        with self._in_flight():
            return self._run(photos, options)

    def close(self) -> None:
        """Wait for the calls in flight, and free the model. Later calls raise, as does an unfinished `caption_many`."""
        with self._state:
            self._closing = True
            self._state.wait_for(lambda: not self._calls)
            runner, self._runner = self._runner, None
            if runner:
                runner.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _in_flight(self) -> Iterator[None]:
        with self._state:
            if self._closing:
                raise UsageError(_CLOSED)
            self._calls += 1
        try:
            yield
        finally:
            with self._state:
                self._calls -= 1
                self._state.notify_all()

    def _run(self, photos: Sequence[Sequence[Pixels]], options: SearchOptions) -> list[Caption]:
        with self._turn:
            return self.runner.caption(photos, options)

    def _stream(self, images: Iterator[Photo], search: SearchOptions) -> Generator[Caption | PhotoError, None, None]:
        at_once = 2 * self.runner.backend.max_batch  # A GPU uploads one batch while it works on the other.
        pool = ThreadPoolExecutor(min(cpu_threads() or usable_cores(), _MOST_THREADS), "captk-decode")

        def start(image: Photo) -> Future[list[Pixels] | PhotoError]:
            loading = pool.submit(self._try_load, image)
            if not isinstance(image, str | bytes | os.PathLike):
                loading.result()  # Once asked for the next, the caller may close this image or reuse its buffer.
            return loading

        try:
            ahead = [start(image) for image in islice(images, at_once)]
            while ahead:
                current, ahead = ahead, [start(image) for image in islice(images, at_once)]
                with self._in_flight():  # Not while `images` or the caller runs: either may wait for ever.
                    loaded = [loading.result() for loading in current]
                    captions = iter(self._run([photo for photo in loaded if isinstance(photo, list)], search))
                yield from (photo if isinstance(photo, PhotoError) else next(captions) for photo in loaded)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _try_load(self, image: Photo) -> list[Pixels] | PhotoError:
        try:
            return self.load_pixels(image)
        except PhotoError as error:
            return error
