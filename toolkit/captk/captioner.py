"""`Captioner`: a loaded model that turns photos into text."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Self

from captk.locate import Model, find_bundle
from captk.routes import ROUTES
from captk_engines.decode import Caption, Runner
from captk_engines.images import Photo, PhotoError, Pixels, load_pixels
from captk_engines.search_options import SearchOptions
from captk_engines.selection import AUTO, matching, select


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

    def caption(self, image: Photo, beam: int = 3, **options: Any) -> Caption:
        """Caption a path, a file's bytes, a PIL image or an array. `options` are those of `SearchOptions`."""
        return self.caption_pixels([self.load_pixels(image)], SearchOptions(beam, **options))[0]

    def caption_many(self, images: Iterable[Photo], beam: int = 3, **options: Any) -> Iterator[Caption | PhotoError]:
        """Yield, in order, each photo's caption or the error that kept it from being read."""
        search, remaining = SearchOptions(beam, **options), iter(images)
        while batch := [self._try_load(image) for image in islice(remaining, self.runner.backend.max_batch)]:
            captions = iter(self.caption_pixels([photo for photo in batch if isinstance(photo, list)], search))
            yield from (photo if isinstance(photo, PhotoError) else next(captions) for photo in batch)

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

    def _try_load(self, image: Photo) -> list[Pixels] | PhotoError:
        try:
            return self.load_pixels(image)
        except PhotoError as error:
            return error
