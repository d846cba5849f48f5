"""`Finder`: the vectors of photos and texts, and searches of files and folders."""

import os
import shutil
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Self

import numpy as np

from captk.captioner import Captioner
from captk.deploy.text_encoder import find_text_encoder, require_vectors
from captk.find.album import Album, Matches, require_top, unpack
from captk.find.index import INDEX_FILE, Index
from captk.find.indexing import IndexUpdate
from captk.photos.identity import stamp_of
from captk.photos.walk import Paths, as_names
from captk.pytorch_backends.routes import ROUTES
from captk.store.finding import index_folder, weights_in
from captk.store.locate import Model, find_folder, is_bundle
from captk.video.sources import is_live, shown
from captk_engines.bundles.bundle import Bundle
from captk_engines.cache import lock_of, writable
from captk_engines.decoding.text_encoder import TextRunner, Vectors
from captk_engines.decoding.tokens import TextTokenizer, require_words
from captk_engines.errors import CaptkError, UsageError
from captk_engines.images import Photo, PhotoError, check_file, load_pixels, printable
from captk_engines.progress import log
from captk_engines.routing.routes import AUTO, matching
from captk_engines.storage import locked

_CLOSED = "this Finder is closed; make another"


class Finder:
    """The photo and text encoders are each loaded when first needed. Threads may share one.

    The arguments are those of `Captioner.load`. Given a `Captioner` as the model, it uses that, and never closes it.
    """

    def __init__(self, model: Model | Captioner = None, backend: str = AUTO, precision: str = AUTO) -> None:
        matching(ROUTES, backend, precision)
        self._shared = self._captioner = model if isinstance(model, Captioner) else None
        self._model = (model.runner.bundle.folder if isinstance(model, Captioner) else find_folder(model)).absolute()
        self._route = backend, precision
        require_vectors(self._model)
        self._weights = model.runner.bundle.weights if isinstance(model, Captioner) else weights_in(self._model)
        self._tokenizer: TextTokenizer | None = None
        self._text: TextRunner | None = None
        self._photo_lock, self._text_lock, self._folder_lock = threading.Lock(), threading.Lock(), threading.Lock()
        self._closed = False

    def text_vectors(self, texts: Iterable[str]) -> Vectors:
        """(texts, width). Its product with a photo's vector is their similarity."""
        if isinstance(texts, str) or not (texts := list(texts)):
            raise UsageError("text_vectors takes a list of one text or more")
        for text in texts:
            require_words(text)
        with self._text_lock:
            if self._closed:
                raise UsageError(_CLOSED)
            if self._text is None or self._tokenizer is None:
                files = find_text_encoder(Bundle.open(self._model) if is_bundle(self._model) else None)
                self._tokenizer, self._text = files.tokenizer(), TextRunner(files, self._route[0])
            return self._text(self._tokenizer(texts))

    def photo_vectors(self, photos: Iterable[Photo]) -> Vectors:
        """(photos, width). Raises `PhotoError` at one that cannot be read. The index is not used."""
        vectors = []
        with closing(self._photo_model().caption_many(photos, read_ahead=True)) as captions:
            for caption in captions:
                if isinstance(caption, PhotoError):
                    raise caption
                vectors.append(caption.vector)
        if not vectors:
            raise UsageError("photo_vectors takes a list of one photo or more")
        return np.array(vectors)

    def known_vector(self, photo: Photo) -> np.ndarray:
        """A photo's vector: from the index if it is there, which spares loading the model."""
        if isinstance(photo, str | os.PathLike) and (stamp := stamp_of(os.fspath(photo))):
            with Index.open(self._index_folder()) as index:
                if (known := index.by_content(stamp.content)) and not known.times:
                    return unpack(known.vector)
        return self.photo_vectors([photo])[0]

    def album(self, paths: Paths, stop: threading.Event | None = None, *, films: bool = False) -> Album:
        """Index what is new or changed in these files and folders, forget what is gone, and hold the rest for searches.

        A film is taken if it is named, or with `films` if it is in one of the folders.
        Setting `stop` from another thread ends the indexing early, with the photos that are done so far.
        """
        return self._album(_listed(paths), films, lambda: None, stop)

    def find(self, text: str, paths: Paths, top: int = 10, *, films: bool = False) -> Matches:
        """The photos that `text` describes best, best first. For many searches, keep an `album`."""
        require_top(top)
        require_words(text)
        names = _listed(paths)
        with ThreadPoolExecutor(1, "captk-text") as pool:
            query = pool.submit(self.text_vectors, [text])
            album = self._album(names, films, query.result)
        return album.nearest(query.result()[0], top)

    def like(self, photo: Photo, paths: Paths, top: int = 10, *, films: bool = False) -> Matches:
        """The photos that are most like this one, which may be among them or not."""
        require_top(top)
        names = _listed(paths)
        if not isinstance(photo, str | os.PathLike):
            vector = self.photo_vectors([photo])[0]
            return self.album(names, films=films).nearest(vector, top, of_photo=True)
        require_on_disk(os.fspath(photo))
        if error := check_file(os.fspath(photo)):
            raise error
        return self._album(names, films, lambda: load_pixels(photo, [1])).like(photo, top)

    def close(self) -> None:
        with self._photo_lock, self._text_lock:
            if self._captioner and not self._shared:
                self._captioner.close()
            self._closed, self._captioner, self._text = True, None, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _photo_model(self) -> Captioner:
        with self._photo_lock:
            if self._closed:
                raise UsageError(_CLOSED)
            if self._captioner is None:
                captioner = Captioner.load(self._model, *self._route)
                if captioner.runner.bundle.weights != self._weights:  # Its vectors would go into the old index.
                    captioner.close()
                    raise CaptkError(f"model {self._model} was replaced while it was in use; start again")
                log.debug("%s", captioner.describe())
                self._captioner = captioner
            return self._captioner

    def _index_folder(self) -> Path:
        """The cache's or, where that cannot be written, its stand-in, which starts as a copy of it."""
        with self._folder_lock:
            own = index_folder(self._model, self._weights)
            (folder := writable(own)).mkdir(parents=True, exist_ok=True)
            if not (folder / INDEX_FILE).exists() and os.access(own / INDEX_FILE, os.R_OK):
                shutil.copyfile(own / INDEX_FILE, folder / INDEX_FILE)
            return folder

    def _album(
        self, paths: list[str], films: bool, check: Callable[[], object], stop: threading.Event | None = None
    ) -> Album:
        """`check` raises for a bad query, which should not wait for the indexing."""
        folder, stop = self._index_folder(), stop or threading.Event()
        with Index.open(folder) as index:
            update = IndexUpdate(index, album := Album(self))
            update.scan(paths, films)
            if not (update.new or album.paths or album.unreadable):
                raise CaptkError(album.problems[0])
            for problem in album.problems:
                log.warning(f"skipped: {problem}")
            if update.new:
                check()
                # A second command on the same album waits, and then finds the work done. One on another does not wait.
                key = Path(folder, "\n".join(sorted(map(os.path.realpath, paths))).lstrip(os.sep))
                with locked(lock_of(key)):
                    update.add(self._photo_model, stop)
            if not stop.is_set():
                update.forget()
        if not album.paths and not stop.is_set():
            raise CaptkError(f"no photo in {printable(paths[0])} could be read; captk caption says why")
        return album


def require_on_disk(*names: str) -> None:
    if url := next(filter(is_live, names), None):
        raise UsageError(f"{shown(url)} is a URL or a camera; only files on a disk can be searched")


def _listed(paths: Paths) -> list[str]:
    names = as_names(paths)
    if not names:
        raise UsageError("name the photos or folders to search")
    require_on_disk(*names)
    if not any(map(os.path.lexists, names)):
        raise CaptkError(f"{printable(names[0])} does not exist; check the path, and that its drive is connected")
    return names
