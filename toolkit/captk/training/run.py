"""`train`: from photos and captions to a checkpoint."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import msgspec
import torch

from captk.data import Dataset
from captk.metrics.scores import few_photos_note
from captk.models.decoders.base import VECTOR_STD, Decoder
from captk.models.embeddings import word_vectors
from captk.models.encoders.adapter import merge_adapter
from captk.models.model import CaptionModel, build_decoder, build_namer, decoder_bytes, load_encoders
from captk.photos.choosing import list_photos
from captk.store.checkpoint import Checkpoint
from captk.store.locate import find_checkpoint
from captk.store.recipe import Recipe, load_recipe
from captk.store.vocabulary import Vocabulary
from captk.training.adaptation.run import starting_adapter, train_adapter
from captk.training.fit import Trainer, caption_photos
from captk.training.folder import SKIPPED, UNFINISHED, UNFINISHED_ADAPTER, claimed, finish, run_record
from captk.training.naming.fit import fit_namer, is_english
from captk.training.naming.judge import fit_judge
from captk.training.photos import FusedFeatures, TrainingPhoto, identify, without_copies
from captk.training.resume import Progress
from captk.training.splits import Data, Division, read_datasets
from captk_engines.progress import log

_TEACHER_COPIES = 2  # Beside five captions by people.
_STATISTICS_PHOTOS = 512


def train(
    data: Data,
    out: str | Path,
    recipe: str | Path | Recipe = "quick",
    *,
    images: str | Path | None = None,
    overwrite: bool = False,
) -> Checkpoint:
    """Train a decoder on one data set or several, and write its checkpoint to the folder `out`.

    The same call finishes a run that was killed.
    """
    out = Path(out)
    recipe = load_recipe(recipe)
    datasets = read_datasets(data, images)
    with claimed(out, overwrite):
        _train(datasets, out, recipe, overwrite)
    return Checkpoint.open(out)


def _train(datasets: Sequence[Dataset], out: Path, recipe: Recipe, overwrite: bool) -> None:
    division = Division.of(datasets, recipe.seed)
    encoders = load_encoders(recipe)
    adapter = starting_adapter(recipe, encoders[0])
    uncaptioned = division.not_kept_out(list_photos(recipe.adapt_photos)) if recipe.adapt_steps else {}
    named = read_datasets(recipe.named_photos, None)[0].examples if recipe.named_photos else ()
    labelled = without_copies(identify(named, division.skipped), division.tests)
    weights_in = [encoder.fingerprint for encoder in encoders], hashlib.sha256(adapter).hexdigest()
    run = division.identity(recipe, weights_in, sorted(uncaptioned))
    state = Progress(out / UNFINISHED, run, overwrite)
    adapting = Progress(out / UNFINISHED_ADAPTER, run, overwrite, keep_last=True)
    division.require_both()
    photos = division.photos

    # Everything that can be refused comes before the features, which take the longest.
    torch.manual_seed(recipe.seed)
    vocabulary = Vocabulary.from_captions([words for photo in photos for words in photo.words], recipe.min_count)
    vectors = word_vectors(recipe.embedding, vocabulary.words, recipe.embedding_width)
    vector_width = (recipe.embedding_width or recipe.width) if vectors is None else vectors.shape[1]
    decoder = build_decoder(recipe, encoders, vocabulary, vector_width)
    if vectors is not None:
        decoder.vectors.weight.data.copy_(vectors * VECTOR_STD)
        decoder.vectors.weight.requires_grad_(recipe.tune_embedding)
    if recipe.names and not (recipe.translation or is_english(photos)):
        log.warning("the model gets no names: they need captions that are English sentences, or a translation")
        recipe = msgspec.structs.replace(recipe, names=False)
    namer = build_namer(recipe, encoders, vocabulary, decoder)
    taught = _teacher_captions(recipe.teacher, photos) if recipe.teacher else {}

    if recipe.adapt_steps:
        paths = {photo.digest: photo.example.photo for photo in photos} | uncaptioned
        adapter = train_adapter(recipe, [paths[digest] for digest in sorted(paths)], adapter, adapting)
    merge_adapter(encoders[0], adapter)
    fingerprints = tuple(encoder.fingerprint for encoder in encoders)

    with closing(FusedFeatures(recipe, encoders, [*photos, *division.held_out, *labelled])) as features:
        del encoders
        division.drop_broken(features, out / SKIPPED)
        photos, held_out = division.photos, division.held_out
        log.info(f"training on {len(photos)} photos and {len(vocabulary.words)} words; {len(held_out)} photos held out")
        _fit_statistics(decoder, features, photos)
        trainer = Trainer(recipe, decoder, vocabulary, features, photos, held_out, taught)
        trainer.run(state)
        torch.manual_seed(recipe.seed)
        if namer:
            fit_namer(namer, decoder, features, photos, trainer.support)
            labelled = [photo for photo in labelled if photo.digest not in features.failed]
            fit_judge(namer, decoder, features, held_out, trainer.support, labelled)

    weights = decoder_bytes(decoder, namer)
    model = {"recipe": recipe, "fingerprints": fingerprints, "vector_width": vector_width, "vocabulary": vocabulary}
    record = run_record(division, state, weights, adapter, **model)
    finish(out, record, weights, adapter, division.skipped)
    log.info(f"kept epoch {state.best_epoch}, with held-out CIDEr {100 * state.epochs[state.best_epoch - 1].cider:.1f}")
    if note := few_photos_note(len(held_out)):
        log.warning(f"{note} Those are the held-out photos; a val split sets their number.")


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
