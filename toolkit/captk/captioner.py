"""`Captioner`: a loaded model that turns photos into text."""

import os
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, Self

from captk.deploy.export import find_bundle
from captk.pytorch_backends.routes import ROUTES
from captk.store.locate import Model
from captk_engines.decode import Caption, Runner
from captk_engines.errors import UsageError
from captk_engines.images import Photo, PhotoError, Pixels, load_pixels
from captk_engines.machine import cpu_threads
from captk_engines.search_options import SearchOptions
from captk_engines.selection import AUTO, matching, select

_MOST_THREADS = 16


def search_options(beam: int = 3, banned: str | Iterable[str] = (), **options: Any) -> SearchOptions:
    """One banned word may come as a string, which would otherwise pass for a list of letters."""
    return SearchOptions(beam, banned=(banned,) if isinstance(banned, str) else tuple(banned), **options)


class Captioner:
    """Threads may share one: they load their photos side by side, and take turns on the model."""

    def __init__(self, runner: Runner, passed_over: Sequence[str] = ()) -> None:
        self.runner = runner
        self.passed_over = tuple(passed_over)  # Why each faster back end was not taken.
        self._lock = threading.Lock()

    @classmethod
    def load(cls, model: Model = None, backend: str = AUTO, precision: str = AUTO) -> Self:
        """`model` is "default", "fast", a checkpoint or a bundle. A back end that is named runs or raises."""
        matching(ROUTES, backend, precision)  # A misspelt name should not wait for an export.
        return cls(*select(find_bundle(model), backend, precision, ROUTES))

    @property
    def backend(self) -> str:
        return self.runner.backend.name

    @property
    def precision(self) -> str:
        return self.runner.variant.precision

    def describe(self) -> str:
        """Which back end and precision were taken, and why no faster one was."""
        taken = f"running {self.backend} {self.precision}: {self.runner.backend.runtime}"
        return "\n".join([taken, *(f"passed over {reason}" for reason in self.passed_over)])

    def caption(self, image: Photo, beam: int = 3, **options: Any) -> Caption:
        """Caption a path, a file's bytes, a PIL image or an array. `options` are those of `SearchOptions`."""
        search = search_options(beam, **options)
        return self.caption_pixels([self.load_pixels(image)], search)[0]

    def caption_many(
        self, images: Iterable[Photo], beam: int = 3, **options: Any
    ) -> Generator[Caption | PhotoError, None, None]:
        """Yield, in order, each photo's caption or the error that kept it from being read.

        `images` may be endless: it is read a few batches ahead, and those are decoded in threads.
        """
        if isinstance(images, str | bytes | os.PathLike):
            raise UsageError("caption_many takes a list or an iterator of photos; for one photo, call caption")
        return self._stream(iter(images), search_options(beam, **options))

    def load_pixels(self, image: Photo) -> list[Pixels]:
        return load_pixels(image, self.runner.bundle.manifest.sizes)

    def caption_pixels(self, photos: Sequence[Sequence[Pixels]], options: SearchOptions) -> list[Caption]:
        with self._lock:
            return self.runner.caption(photos, options)

    def close(self) -> None:
        self.runner.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _stream(self, images: Iterator[Photo], search: SearchOptions) -> Generator[Caption | PhotoError, None, None]:
        at_once = 2 * self.runner.backend.max_batch  # A GPU uploads one batch while it works on the other.
        pool = ThreadPoolExecutor(min(cpu_threads() or os.cpu_count() or 1, _MOST_THREADS), "captk-decode")

        def start(image: Photo) -> Future[list[Pixels] | PhotoError]:
            loading = pool.submit(self._try_load, image)
            if not isinstance(image, str | bytes | os.PathLike):
                loading.result()  # Once asked for the next, the caller may close this image or reuse its buffer.
            return loading

        try:
            ahead = [start(image) for image in islice(images, at_once)]
            while ahead:
                current, ahead = ahead, [start(image) for image in islice(images, at_once)]
                loaded = [loading.result() for loading in current]
                captions = iter(self.caption_pixels([photo for photo in loaded if isinstance(photo, list)], search))
                yield from (photo if isinstance(photo, PhotoError) else next(captions) for photo in loaded)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _try_load(self, image: Photo) -> list[Pixels] | PhotoError:
        try:
            return self.load_pixels(image)
        except PhotoError as error:
            return error
