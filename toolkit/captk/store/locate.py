"""What a MODEL argument names: a shipped model, or a checkpoint or a bundle, here or on the hub."""

import hashlib
from pathlib import Path

import msgspec

from captk.store.checkpoint import CALIBRATION, RECORD, Checkpoint
from captk.store.sharing import download_model, is_shared, shared_folder
from captk_engines.backends.base import Unavailable
from captk_engines.bundles.bundle import MANIFEST, Bundle
from captk_engines.cache import model_folder
from captk_engines.errors import CaptkError, UsageError

type Model = str | Path | None

SHIPPED = Path(__file__).parents[1] / "shipped"
SHIPPED_NAMES = ("default", "fast", "arabic")
SAMPLES = tuple(sorted((Path(__file__).parents[1] / "samples").glob("*.jpg")))
EXPORT_REVISION = 11  # Raise it when export changes, so that cached bundles are made again.


def find_folder(model: Model) -> Path:
    if isinstance(model, str) and model in SHIPPED_NAMES and any(Path(model, n).exists() for n in (MANIFEST, RECORD)):
        raise UsageError(f"{model} is both a shipped model and a folder here; write ./{model}, or rename the folder")
    if model is None or model in SHIPPED_NAMES:
        return SHIPPED / (model or SHIPPED_NAMES[0])
    if is_shared(model):
        return download_model(str(model))
    folder = Path(model)
    if folder.name in (MANIFEST, RECORD) and folder.is_file():
        return folder.parent
    if not (folder / MANIFEST).is_file() and not (folder / RECORD).is_file():
        cause = f"has neither {MANIFEST} nor {RECORD}" if folder.exists() else "does not exist"
        raise CaptkError(f"model {model} {cause}; name {', '.join(SHIPPED_NAMES)}, a folder or hf://OWNER/NAME")
    return folder


def is_bundle(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def existing_bundle(model: Model) -> Bundle | None:
    """The model's bundle, unless it is yet to be downloaded or exported."""
    if is_shared(model) and not shared_folder(str(model)).exists():
        return None
    folder = find_folder(model)
    if not is_bundle(folder):
        folder = cached_bundle_folder(Checkpoint.open(folder))
    return Bundle.open(folder) if is_bundle(folder) else None


def find_checkpoint(model: Model) -> Checkpoint:
    folder = find_folder(model)
    return checkpoint_of(Bundle.open(folder)) if is_bundle(folder) else Checkpoint.open(folder)


def checkpoint_name(checkpoint: Checkpoint) -> str:
    """How a manifest names its checkpoint."""
    return checkpoint.folder.name if checkpoint.folder.parent == SHIPPED else str(checkpoint.folder.resolve())


def source_of(bundle: Bundle) -> Path | None:
    """The folder of the checkpoint that it was exported from, if there still is one."""
    name = bundle.manifest.checkpoint
    folder = SHIPPED / name if name in SHIPPED_NAMES else Path(name or "")
    return folder if name and (folder / RECORD).is_file() else None


def checkpoint_of(bundle: Bundle) -> Checkpoint:
    name = bundle.manifest.checkpoint
    if folder := source_of(bundle):
        checkpoint = Checkpoint.open(folder)
        if checkpoint.record.weights_sha256 == bundle.manifest.weights_sha256:
            return checkpoint
    raise Unavailable(
        f"PyTorch needs the checkpoint that {bundle.folder} came from ({name or 'none'}), which is missing or has "
        "changed; name the checkpoint as the model"
    )


def cached_bundle_folder(checkpoint: Checkpoint) -> Path:
    """Where the user's cache keeps this checkpoint's bundle, whether or not it has been made.

    The name changes with all that the graphs are made from. Verdicts are not part of it.
    """
    identity = f"{EXPORT_REVISION} {checkpoint_name(checkpoint)}".encode(errors="surrogateescape")
    identity += (checkpoint.folder / RECORD).read_bytes() + _ranges_in(checkpoint.folder / CALIBRATION)
    return model_folder(checkpoint.record.weights_sha256) / f"bundle-{hashlib.sha256(identity).hexdigest()[:12]}"


def _ranges_in(calibration: Path) -> bytes:
    if not calibration.is_file():
        return b""
    content = calibration.read_bytes()
    try:
        fields = msgspec.json.decode(content, type=dict[str, msgspec.Raw])  # Not parsed further: every start does this.
    except msgspec.DecodeError:
        return content  # The export will say what is wrong with it.
    # An empty list is left out, as it is from files that are older than its field.
    return b"".join(value for name, value in fields.items() if name != "checks" and bytes(value) != b"[]")
