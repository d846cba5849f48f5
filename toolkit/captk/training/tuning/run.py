"""`fine_tune`: from a checkpoint and captioned photos to a new checkpoint."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import torch
from msgspec.structs import replace
from torch import Tensor

from captk.data import Dataset
from captk.metrics.scores import few_photos_note, score_captions
from captk.models.decoders.base import Decoder
from captk.models.model import decoder_bytes, load_parts, search_step
from captk.models.naming.familiar import with_familiar
from captk.models.naming.namer import Namer
from captk.store.checkpoint import CALIBRATION, Checkpoint, Record, Start
from captk.store.locate import Model, checkpoint_name, find_checkpoint, find_folder, is_bundle
from captk.store.recipe import Recipe, load_recipe
from captk.store.vocabulary import Vocabulary
from captk.training.device import training_device
from captk.training.fit import LIKELIHOOD, Trainer, caption_photos
from captk.training.folder import SKIPPED, UNFINISHED, claimed, finish, run_record
from captk.training.naming.judge import fit_judge
from captk.training.naming.presence import trust_wording
from captk.training.photos import FusedFeatures, TrainingPhoto
from captk.training.resume import Progress
from captk.training.splits import Data, Division, read_datasets
from captk.training.tuning.rehearsal import Rehearsal
from captk.training.tuning.widen import widen_decoder, widen_namer
from captk.training.word_support import Support
from captk_calibration.record import read_calibration
from captk_engines.backends.base import Unavailable
from captk_engines.bundles.bundle import Bundle
from captk_engines.decoding.words import text_of
from captk_engines.errors import CaptkError
from captk_engines.progress import log

# In place of those that the model was trained with.
_SETTINGS: dict[str, Any] = {
    "epochs": 4, "patience": 0, "batch": 24, "learning_rate": 1e-3, "schedule": "one-cycle", "weight_decay": 0.0,
    "label_smoothing": 0.0, "teacher": "", "self_critical_epochs": 3, "self_critical_rate": 4e-4,
}  # fmt: skip
_SELF_CRITICAL_REHEARSAL = 0.3  # Its weight there, where the loss on real captions is much smaller.
_KEPT_CHANGE = 0.75  # The share of the way from the first weights to the tuned ones at which the result lies.
_LEAST_KNOWN = 0.2  # Of the captions' text, the share that must be in the model's words.
_MOST_HELD_OUT = 200  # Of each data set. They choose nothing here, and their features take time.
_TEXTURE_PHOTOS = 256


def fine_tune(
    data: Data,
    out: str | Path,
    model: Model = None,
    *,
    images: str | Path | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> Checkpoint:
    """Teach `model` the wording of one data set or several, and write the result to the folder `out`.

    `model` itself is never changed. The same call finishes a run that was killed. The result's `record.start` has the
    held-out CIDEr before and after.
    """
    out = Path(out)
    try:
        start = find_checkpoint(model)
    except Unavailable as error:
        raise CaptkError(
            f"{model} is a bundle, and the checkpoint that it came from is missing or has changed; "
            "only a checkpoint can be fine-tuned"
        ) from error
    recipe = load_recipe(replace(start.record.recipe, **_SETTINGS), epochs=epochs, seed=seed)
    calibration = _calibration_of(model, start)
    datasets = read_datasets(data, images)
    with claimed(out, overwrite, start):
        record, weights, skipped = _tune(datasets, out, start, recipe, overwrite)
        finish(out, record, weights, start.adapter(), skipped, calibration)
    assert record.start
    log.info(
        f"held-out CIDEr on {record.held_out} photos: {100 * record.start.cider_before:.1f} before, "
        f"{100 * record.start.cider_after:.1f} after"
    )
    if note := few_photos_note(record.held_out):
        log.warning(f"{note} A val split sets their number.")
    elif record.start.cider_after < record.start.cider_before:
        log.warning(f"{record.start.model} did better on these photos as it was")
    return Checkpoint.open(out)


class _Tuner(Trainer):
    rehearsal: Rehearsal

    def _loss(self, stage: str, indices: list[int]) -> Tensor:
        weight = 1.0 if stage == LIKELIHOOD else _SELF_CRITICAL_REHEARSAL
        return super()._loss(stage, indices) + weight * self.rehearsal.loss(self.decoder)


def _tune(
    datasets: Sequence[Dataset], out: Path, start: Checkpoint, recipe: Recipe, overwrite: bool
) -> tuple[Record, bytes, list[str]]:
    division = Division.of(datasets, recipe.seed, _MOST_HELD_OUT)
    run = division.identity(recipe, start.record.weights_sha256)
    state = Progress(out / UNFINISHED, run, overwrite, keep_last=True)
    division.require_both()
    vocabulary = _vocabulary_for(start, division.photos)
    encoders, first, namer = load_parts(start)
    namer = namer and namer.eval().requires_grad_(False)

    with closing(FusedFeatures(recipe, encoders, [*division.photos, *division.held_out])) as features:
        del encoders
        division.drop_broken(features, out / SKIPPED)
        photos, held_out = division.photos, division.held_out
        new_words = len(vocabulary.words) - len(start.record.vocabulary.words)
        log.info(f"fine-tuning on {len(photos)} photos with {new_words} new words; {len(held_out)} photos held out")
        before = _cider(start.record.vocabulary, first, namer, features, held_out)

        torch.manual_seed(recipe.seed)
        decoder = widen_decoder(first, vocabulary)
        decoder.vectors.weight.requires_grad_(recipe.tune_embedding)
        untuned = {name: weight.detach().clone() for name, weight in decoder.named_parameters()}
        tuner = _Tuner(recipe, decoder, vocabulary, features, photos, held_out, {})
        sample = photos[:: -(-len(photos) // _TEXTURE_PHOTOS)]
        tuner.rehearsal = Rehearsal(first, namer, tuner.captions, *features.read(sample, training_device()))
        tuner.run(state)
        for name, weight in decoder.cpu().requires_grad_(False).named_parameters():
            weight.lerp_(untuned[name], 1 - _KEPT_CHANGE)
        if namer:
            pooled = features.pooled(photos)
            vectors = _familiar(namer.cpu(), vocabulary, pooled, photos)
            namer = widen_namer(namer, decoder, vocabulary, vectors)
            support = Support(vocabulary, photos, namer.judged)
            if namer.presence:
                trust_wording(namer.presence, support, photos, decoder.pooled_norm(pooled))
            fit_judge(namer, decoder, features, held_out, support)
        after = _cider(vocabulary, decoder, namer, features, held_out)

    weights = decoder_bytes(decoder, namer)
    origin = Start(checkpoint_name(start), start.record.weights_sha256, before, after)
    kept = {"fingerprints": start.record.fingerprints, "vector_width": start.record.vector_width}
    record = run_record(
        division, state, weights, start.adapter(), recipe=recipe, vocabulary=vocabulary, start=origin, **kept
    )
    return record, weights, division.skipped


def _vocabulary_for(start: Checkpoint, photos: Sequence[TrainingPhoto]) -> Vocabulary:
    vocabulary = start.record.vocabulary
    captions, known = [vocabulary.respelt(words) for photo in photos for words in photo.words], set(vocabulary.words)
    share = sum(word in known for words in captions for word in words) / sum(map(len, captions))
    if share < _LEAST_KNOWN:
        raise CaptkError(
            f"{checkpoint_name(start)} knows only {share:.0%} of the words in these captions; "
            "for another language train without --from, and for names alone use captk teach"
        )
    return vocabulary.extended(captions, start.record.recipe.min_count)


def _familiar(
    namer: Namer, vocabulary: Vocabulary, pooled: Tensor, photos: Sequence[TrainingPhoto]
) -> dict[str, Tensor]:
    """The namer's `vectors`, with what `Familiar` needs of these photos."""
    first_new = len(namer.vocabulary.words) - 1
    uses: dict[int, list[int]] = {}
    for index, photo in enumerate(photos):
        for id in sorted({id for words in photo.words for id in vocabulary.encode(words) if id >= first_new}):
            uses.setdefault(id, []).append(index)
    return with_familiar(namer.vectors, namer.vector(pooled) - namer.voter.mean, uses)


def _cider(
    vocabulary: Vocabulary,
    decoder: Decoder,
    namer: Namer | None,
    features: FusedFeatures,
    photos: Sequence[TrainingPhoto],
) -> float:
    """Of the whole model, with its names."""
    words = namer.words if namer else vocabulary.words
    said = caption_photos(search_step(decoder, vocabulary, namer), features, photos, namer)
    texts = [text_of(ids, words) for ids in said]
    return score_captions(texts, [photo.example.captions for photo in photos]).cider


def _calibration_of(model: Model, start: Checkpoint) -> bytes:
    """The ranges hold for the encoders, which stay as they are. That a variant passed was found with another decoder.

    So those verdicts are left behind, and the first export compares each variant afresh. One that failed stays failed.
    """
    path, folder = start.folder / CALIBRATION, find_folder(model)
    if is_bundle(folder) and (name := (bundle := Bundle.open(folder)).manifest.calibration):
        path = bundle.file(name)
    if (calibration := read_calibration(path)) is None:
        return b""
    checks = calibration.checks.items()
    failures = {variant: failed for variant, own in checks if (failed := tuple(c for c in own if not c.passed))}
    return msgspec.json.encode(replace(calibration, checks=failures))
