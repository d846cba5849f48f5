"""From a checkpoint to a bundle that appears whole or not at all.

Read downwards: find the checkpoint, see whether the cache has its bundle, load the model, write the graphs.
"""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from captk.store.checkpoint import CALIBRATION, Checkpoint
from captk.store.locate import (
    SAMPLES,
    Model,
    cached_bundle_folder,
    checkpoint_name,
    find_checkpoint,
    find_folder,
    is_bundle,
)
from captk.store.model_card import write_bundle_card
from captk_engines.bundles.bundle import Bundle
from captk_engines.bundles.copying import is_whole
from captk_engines.cache import MODELS, cache_root, can_write, lock_of, made_once
from captk_engines.cuda.driver import present_gpu
from captk_engines.errors import CaptkError
from captk_engines.memory import give_back_memory, seldom_collecting
from captk_engines.progress import log
from captk_engines.storage import locked, remove_drafts, staged

if TYPE_CHECKING:
    from captk.models.model import CaptionModel
    from captk_export.writer import Unchecked


def whole_bundle(model: Model, remake: bool = False) -> Bundle:
    """The checkpoint's bundle in the cache, made again if any file of it is damaged."""
    bundle = _cached_bundle(find_checkpoint(model), usable=lambda folder: not remake and is_whole(folder))
    if present_gpu():  # The bundle may be from before the GPU worked.
        from captk_calibration.variants import suit_gpu

        suit_gpu(bundle.folder)
    return Bundle.open(bundle.folder)


def find_bundle(model: Model) -> Bundle:
    """The model's bundle. A checkpoint's is exported into the user's cache the first time."""
    folder = find_folder(model)
    return Bundle.open(folder) if is_bundle(folder) else _cached_bundle(Checkpoint.open(folder), usable=is_bundle)


def require_lasting(model: Model) -> None:
    """For a command whose result is the model's bundle, which a cache that cannot be written would not keep."""
    if not is_bundle(find_folder(model)) and not can_write(cache_root() / MODELS):
        raise CaptkError(f"cannot write to {cache_root()}, where the bundle goes; set CAPTK_CACHE to a writable folder")


def _cached_bundle(checkpoint: Checkpoint, usable: Callable[[Path], bool]) -> Bundle:
    def make(folder: Path) -> None:
        from captk.store.cache import remove_replaced  # Only an export pays for its imports.

        write_checkpoint(checkpoint, folder)
        remove_replaced(folder)

    return Bundle.open(made_once(cached_bundle_folder(checkpoint), make, usable))


def write_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    """Load the model, write its FP32 graphs, and add the variants that a CPU runs. Any bundle there is replaced."""
    if missing := next((name for name in ("torch", "onnx") if find_spec(name) is None), None):
        raise CaptkError(
            f"exporting needs {missing}, which the lean install lacks; run captk export --for cpu --out DIR where all "
            "of captk is installed, and pass that folder as --model"
        )
    if sys.stderr.isatty():  # Someone is watching the imports and the download. In a log, a failure stays one line.
        log.info(f"loading the encoders of {checkpoint_name(checkpoint)}")
    with seldom_collecting():
        from captk.models.model import CaptionModel
        from captk_calibration.record import read_calibration
        from captk_calibration.variants import add_variants
        from captk_export.writer import finish_bundle

        model = CaptionModel.load(checkpoint)
        with staged(folder) as draft:
            remove_drafts(folder)
            log.info(f"exporting to ONNX in {folder}, and checking against PyTorch")
            written = _write_graphs(model, draft, checkpoint)
            del model
            give_back_memory(generation=2)
            finish_bundle(written)
            give_back_memory()
            add_variants(draft, read_calibration(checkpoint.folder / CALIBRATION))
            write_bundle_card(Bundle.open(draft))
    give_back_memory()


def write_model(model: CaptionModel, folder: Path, checkpoint: Checkpoint | None = None) -> Bundle:
    """Write a model's FP32 bundle into the new folder `folder`. Without a checkpoint, its weights count as random."""
    from captk_export.writer import finish_bundle

    with seldom_collecting():
        return finish_bundle(_write_graphs(model, folder, checkpoint))


def _write_graphs(model: CaptionModel, folder: Path, checkpoint: Checkpoint | None) -> Unchecked:
    from captk_export.writer import Exportable, write_graphs

    recipe = model.recipe
    exportable = Exportable(
        encoder=model.encoder,
        step=model.step,
        sizes=model.encoder.sizes,
        memory_names=model.step.decoder.memory_names,
        naming_names=model.encoder.namer.naming_names if model.encoder.namer else (),
        finding_names=model.encoder.finding_names,
        state=model.step.start(1, 1),
        words=model.words,
        tags=model.tags,
        description=recipe.description if checkpoint else f"{recipe.description} (random weights)",
        checkpoint=checkpoint_name(checkpoint) if checkpoint else None,
        weights_sha256=checkpoint.record.weights_sha256 if checkpoint else None,
        resize_in_full=checkpoint is not None and checkpoint.record.format == 1,
    )
    return write_graphs(exportable, folder, SAMPLES)


def move_cached_bundle(folder: Path, checkpoint: Checkpoint) -> None:
    """Follow a checkpoint that was just given this bundle's ranges, and so has a new place in the cache."""
    if (target := cached_bundle_folder(checkpoint)) != folder:
        with locked(lock_of(target)), staged(target) as draft:
            folder.rename(draft)
