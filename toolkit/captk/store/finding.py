"""Where `captk find` keeps things in the user's cache: one text encoder for all models, and an index for each."""

from contextlib import suppress
from pathlib import Path

from captk.store.checkpoint import Checkpoint
from captk.store.locate import is_bundle
from captk.store.names import NAMING_ENCODER
from captk_engines.bundles.bundle import Bundle
from captk_engines.cache import cache_root, hashed_name, model_folder

INDEX = "index"
_TEXT_REVISION = 2  # Raise it when the text encoder's export changes.


def text_folder() -> Path:
    """Whether or not it has been made."""
    return cache_root() / "text" / f"{NAMING_ENCODER.rpartition('/')[2]}-{_TEXT_REVISION}"


def index_folder(model: Path, weights: str | None = None) -> Path:
    """A model goes by its weights, so a checkpoint and its bundles share an index, which outlasts a new export.

    `weights` are those that the model had when it was opened, if that was earlier.
    """
    folder = model_folder(weights or weights_in(model), model) / INDEX
    with suppress(OSError):
        (cache_root() / "indexes" / folder.parent.name).rename(folder)  # Where an earlier captk left it.
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)  # It tells what is in the user's photos.
    return folder


def weights_in(model: Path) -> str:
    return Bundle.open(model).weights if is_bundle(model) else hashed_name(Checkpoint.open(model).record.weights_sha256)
