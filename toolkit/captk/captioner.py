"""`Captioner`: a loaded model that turns photos into text."""

import os
import threading
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import batched
from typing import Any, Self, TypedDict, Unpack

from captk.deploy.bundles import find_bundle
from captk.pytorch_backends.routes import ROUTES
from captk.store.locate import Model
from captk_engines.decoding.decode import Caption, Runner
from captk_engines.decoding.search_options import SearchOptions
from captk_engines.errors import UsageError
from captk_engines.images import Photo, PhotoError, Pixels, load_ahead, load_pixels
from captk_engines.routing.routes import AUTO, matching
from captk_engines.routing.selection import select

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
        self._runtime, self._manifest = runner.backend.runtime, runner.bundle.manifest
        self._turn = threading.Lock()  # On the model.
        self._state = threading.Condition()  # Guards the two below.
        self._calls = 0
        self._closing = False

    @classmethod
    def load(cls, model: Model = None, backend: str = AUTO, precision: str = AUTO) -> Self:
        """`model` is a shipped model's name, a checkpoint or a bundle. A back end that is named runs or raises."""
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
        self,
        images: Iterable[Photo],
        beam: int = 3,
        *,
        read_ahead: bool | None = None,
        **options: Unpack[SearchKeywords],
    ) -> Generator[Caption | PhotoError]:
        """Yield, in order, each photo's caption or the error that kept it from being read.

        `images` may be endless, and is used only from the calling thread. If it raises, the photos that it gave are
        captioned first. Reading ahead lets batches form, but no result can be given while `images` is waited for. So by
        default a list is read ahead and an iterator is not. For one that never waits, `read_ahead=True` is faster.
        """
        if isinstance(images, str | bytes | os.PathLike) or hasattr(images, "read"):
            raise UsageError("caption_many takes a list or an iterator of photos; for one photo, call caption")
        ahead = isinstance(images, Collection) if read_ahead is None else read_ahead
        return self._stream(images, ahead, search_options(beam, **options))

    def load_pixels(self, image: Photo) -> list[Pixels]:
        return load_pixels(image, self._manifest.sizes, self._manifest.reduces)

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

    def _stream(self, images: Iterable[Photo], ahead: bool, search: SearchOptions) -> Generator[Caption | PhotoError]:
        errors: list[Exception] = []

        def until_error() -> Iterator[Photo]:
            try:
                for image in images:  # noqa: UP028 (`yield from` would close the caller's generator)
                    yield image
            except Exception as error:
                errors.append(error)

        at_once = 2 * self.runner.backend.max_batch  # A GPU uploads one batch while it works on the other.
        source = images if isinstance(images, list | tuple) else until_error()
        with closing(load_ahead(source, self.load_pixels, at_once if ahead else 0)) as photos:
            for loaded in batched(photos, at_once if ahead else 1, strict=False):
                captions = iter(self.caption_pixels([photo for photo in loaded if isinstance(photo, list)], search))
                yield from (photo if isinstance(photo, PhotoError) else next(captions) for photo in loaded)
        if errors:
            raise errors[0]
