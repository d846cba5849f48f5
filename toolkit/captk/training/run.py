"""`train`: from photos and captions to a checkpoint."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import torch
from filelock import FileLock, Timeout

from captk.data import Dataset, read_dataset
from captk.metrics.scores import few_photos_note
from captk.models.decoders.base import VECTOR_STD, Decoder
from captk.models.embeddings import word_vectors
from captk.models.encoders import load_encoder
from captk.models.model import CaptionModel, build_decoder, build_namer, decoder_bytes
from captk.store.checkpoint import RECORD, WEIGHTS, Checkpoint, Record
from captk.store.locate import CALIBRATION, find_checkpoint
from captk.store.recipe import Recipe, load_recipe
from captk.store.vocabulary import Vocabulary
from captk.training.curves import plot_curves
from captk.training.fit import Trainer, caption_photos
from captk.training.naming.fit import fit_namer
from captk.training.photos import FusedFeatures, TrainingPhoto, identify
from captk.training.resume import Progress
from captk_engines.bundle import MANIFEST
from captk_engines.errors import CaptkError
from captk_engines.progress import log
from captk_engines.storage import remove_drafts, staged, write_json, write_whole

CURVES = "curves.png"
UNFINISHED = "unfinished.safetensors"
SKIPPED = "skipped.txt"
_TEACHER_COPIES = 2  # Beside five captions by people.
_STATISTICS_PHOTOS = 512


def train(
    data: str | Path | Dataset,
    out: str | Path,
    recipe: str | Path | Recipe = "quick",
    *,
    images: str | Path | None = None,
    overwrite: bool = False,
) -> Checkpoint:
    """Train a decoder and write its checkpoint to the folder `out`. The same call finishes a run that was killed."""
    out = Path(out)
    recipe = load_recipe(recipe)
    dataset = data if isinstance(data, Dataset) else read_dataset(Path(data), Path(images) if images else None)
    dataset.require_photos()
    with _claimed(out, overwrite):
        _train(dataset, out, recipe, overwrite)
    return Checkpoint.open(out)


@contextmanager
def _claimed(out: Path, overwrite: bool) -> Iterator[None]:
    if out.is_file():
        raise CaptkError(f"{out} is a file; --out names a folder")
    out.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(out / ".lock", timeout=0):
            if (out / MANIFEST).exists():
                raise CaptkError(f"{out} holds a {MANIFEST}, so it would be taken for a bundle; choose another --out")
            if (out / RECORD).exists() and not overwrite:
                raise CaptkError(f"{out} already holds a checkpoint; choose another --out, or pass --overwrite")
            if not (out / RECORD).exists() and not (out / UNFINISHED).exists():
                for name in (WEIGHTS, CALIBRATION, CURVES, SKIPPED):
                    if (out / name).exists():
                        raise CaptkError(f"{out} holds a {name} that is not a checkpoint's; choose another --out")
            remove_drafts(out / UNFINISHED)
            yield
    except Timeout as error:
        raise CaptkError(f"another run is training into {out}; wait for it, or choose another --out") from error


def _train(dataset: Dataset, out: Path, recipe: Recipe, overwrite: bool) -> None:
    skipped: list[str] = []
    photos, held_out = (identify(examples, skipped) for examples in dataset.for_training(recipe.seed))
    encoders = [load_encoder(name) for name in recipe.encoders]
    fingerprints = tuple(encoder.fingerprint for encoder in encoders)
    content = [[(photo.digest, photo.example.captions) for photo in part] for part in (photos, held_out)]
    run = hashlib.sha256(msgspec.json.encode([recipe, fingerprints, content])).hexdigest()
    state = Progress(out / UNFINISHED, run, overwrite)
    _require_both(photos, held_out, skipped)

    # Everything that can be refused comes before the features, which take the longest.
    torch.manual_seed(recipe.seed)
    vocabulary = Vocabulary.from_captions([words for photo in photos for words in photo.words], recipe.min_count)
    vectors = word_vectors(recipe.embedding, vocabulary.words, recipe.embedding_width)
    vector_width = (recipe.embedding_width or recipe.width) if vectors is None else vectors.shape[1]
    decoder = build_decoder(recipe, encoders, vocabulary, vector_width)
    if vectors is not None:
        decoder.vectors.weight.data.copy_(vectors * VECTOR_STD)
        decoder.vectors.weight.requires_grad_(recipe.tune_embedding)
    namer = build_namer(recipe, encoders, vocabulary, decoder)
    taught = _teacher_captions(recipe.teacher, photos) if recipe.teacher else {}

    with closing(FusedFeatures(recipe, encoders, [*photos, *held_out])) as features:
        del encoders
        skipped += features.failed.values()
        photos, held_out = ([p for p in part if p.digest not in features.failed] for part in (photos, held_out))
        if skipped:
            log.warning(
                f"skipped {len(skipped)} photos, which {out / SKIPPED} will list:\n  " + "\n  ".join(skipped[:10])
            )
        _require_both(photos, held_out, skipped)
        log.info(f"training on {len(photos)} photos and {len(vocabulary.words)} words; {len(held_out)} photos held out")
        if state.epochs:
            log.info(f"resuming after epoch {len(state.epochs)}")
        _fit_statistics(decoder, features, photos)
        Trainer(recipe, decoder, vocabulary, features, photos, held_out, taught).run(state)
        torch.manual_seed(recipe.seed)
        if namer and not fit_namer(namer, decoder, features, photos):
            log.warning("the model gets no names: they need captions that are English sentences about everyday things")
            namer, recipe = None, msgspec.structs.replace(recipe, names=False)

    weights = decoder_bytes(decoder, namer)
    record = Record(
        recipe=recipe,
        fingerprints=fingerprints,
        vector_width=vector_width,
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        photos=len(photos),
        held_out=len(held_out),
        epochs=tuple(state.epochs),
        best_epoch=state.best_epoch,
        vocabulary=vocabulary,
    )
    with staged(out / CURVES) as draft:
        plot_curves(state.epochs, state.best_epoch, draft)
    (out / CALIBRATION).unlink(missing_ok=True)  # That of the checkpoint which this one replaces.
    (out / SKIPPED).unlink(missing_ok=True)
    if skipped:
        write_whole(out / SKIPPED, "".join(f"{line}\n" for line in skipped).encode(errors="backslashreplace"))
    write_whole(out / WEIGHTS, weights)
    write_json(out / RECORD, record)
    state.path.unlink()
    log.info(f"kept epoch {state.best_epoch}, with held-out CIDEr {100 * state.epochs[state.best_epoch - 1].cider:.1f}")
    if note := few_photos_note(len(held_out)):
        log.warning(f"{note} Those are the held-out photos; a val split sets their number.")


def _require_both(photos: Sequence[TrainingPhoto], held_out: Sequence[TrainingPhoto], skipped: Sequence[str]) -> None:
    if not photos or not held_out:
        part = "to hold out" if photos else "to train on"
        cause = f" ({len(skipped)} were skipped; {skipped[0]})" if skipped else ""
        raise CaptkError(f"no usable photo is left {part}{cause}; mend the photos or add more")


def _fit_statistics(decoder: Decoder, features: FusedFeatures, photos: Sequence[TrainingPhoto]) -> None:
    sample = photos[:: max(1, len(photos) // _STATISTICS_PHOTOS)]
    pooled, grid = features.read(sample, torch.device("cpu"))
    decoder.pooled_norm.fit(pooled)
    if grid.numel():
        decoder.grid_norm.fit(grid)


def _teacher_captions(name: str, photos: Sequence[TrainingPhoto]) -> dict[str, list[list[str]]]:
    teacher = CaptionModel.load(find_checkpoint(name))
    with closing(FusedFeatures(teacher.recipe, list(teacher.encoder.encoders), photos)) as features:  # type: ignore[arg-type]
        photos = [photo for photo in photos if photo.digest not in features.failed]
        said = caption_photos(teacher.step, features, photos, teacher.encoder.namer)
    return {photo.digest: [teacher.decode(ids)] * _TEACHER_COPIES for photo, ids in zip(photos, said, strict=True)}
