"""Fitting a `Namer` to a decoder, whose own weights stay as they are."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from captk.models.decoders.base import Decoder
from captk.models.naming.namer import AVOID, Namer
from captk.models.naming.slot import steered
from captk.store.vocabulary import BOUNDARY, UNKNOWN
from captk.training.device import training_device
from captk.training.likelihood import IGNORED, cross_entropy, predict
from captk.training.naming import english
from captk.training.naming.presence import fit_flag, fit_presence, fit_tags
from captk.training.naming.sentences import Rewriter
from captk.training.photos import FusedFeatures, TrainingPhoto
from captk.training.word_support import Support
from captk_engines.bundles.manifest import SLOT
from captk_engines.progress import log, progress

_EPOCHS, _BATCH, _RATE, _LEAST_STEPS = 4, 32, 3e-3, 300
_LEAST_ENGLISH = 0.25  # The share of words that are English articles and prepositions.
_SUBJECTS = 2  # Of a photo's names, the best so many are each taught as its subject.
_LEAST_USES = 3  # Of a word beside the slot, for it to be allowed there.


@dataclass(frozen=True)
class NamingExample:
    photo: TrainingPhoto
    row: int
    several: bool
    people: bool
    captions: list[list[str]]


def is_english(photos: Sequence[TrainingPhoto]) -> bool:
    """Whether the captions are English sentences."""
    words = [word for photo in photos for caption in photo.words for word in caption]
    return sum(word in english.OPEN_ENDS for word in words) >= _LEAST_ENGLISH * len(words)


def fit_namer(
    namer: Namer, decoder: Decoder, features: FusedFeatures, photos: Sequence[TrainingPhoto], support: Support
) -> None:
    device = training_device()
    namer.cpu()
    rewriter = Rewriter(namer.names, namer.vocabulary, namer.translation)
    pooled = features.pooled(photos)
    mentioned = [{row for words in photo.words for m in rewriter.mentions(words) for row in m.rows} for photo in photos]
    people = [2 * sum(map(rewriter.has_people, photo.words)) >= len(photo.words) for photo in photos]
    said = torch.tensor([row for rows in mentioned for row in rows], dtype=torch.long).bincount(
        minlength=len(namer.names)
    )
    said[[name.group == "person" for name in namer.names]] = sum(people)
    namer.voter.fit(namer.vector(pooled), said / len(photos))
    _fit_codes(namer)
    standardised = decoder.cpu().pooled_norm(pooled)
    fit_flag(namer.people, standardised, people)
    assert namer.presence
    no_animal = [all(namer.names[row].group != "animal" for row in rows) for rows in mentioned]
    fit_flag(namer.presence.no_animal, standardised, no_animal)
    fit_presence(namer, support, photos, standardised)
    fit_tags(namer, rewriter, photos, namer.vector(pooled))

    examples = [
        example
        for photo, own, has_people in zip(photos, pooled, people, strict=True)
        if not namer.translation
        for example in _examples(rewriter, photo, namer.voter.logits(namer.vector(own[None]))[0][0], has_people)
    ]
    uses = Counter(word for example in examples for words in example.captions for word in words)
    least = _LEAST_USES if len(examples) > 1000 else 1
    namer.usable.copy_(torch.tensor([uses[word] >= least for word in namer.vocabulary.words]))
    before = Counter(
        words[words.index(SLOT) - 1] for example in examples for words in example.captions if words[0] != SLOT
    )
    namer.leads.copy_(torch.tensor([before[word] >= least for word in namer.vocabulary.words]))
    namer.usable[BOUNDARY] = namer.usable[-1] = namer.leads[BOUNDARY] = 1
    namer.of_people.copy_(torch.tensor([word in english.PEOPLE for word in namer.vocabulary.words]))
    if examples:
        loss = _teach(namer.to(device), decoder.to(device), features, examples)
        log.info(f"names: taught on {sum(len(example.captions) for example in examples)} captions, loss {loss:.3f}")
    else:  # No word may stand beside a name, and it is always one thing.
        torch.nn.init.constant_(namer.several.get_parameter("2.bias"), -AVOID)
    namer.eval().requires_grad_(False)


def _fit_codes(namer: Namer) -> None:
    """The main directions of the names' vectors, each with a spread of 1."""
    left = torch.linalg.svd(namer.voter.table.T, full_matrices=False).U
    namer.codes[:, : left.shape[1]] = left[:, : namer.codes.shape[1]] * len(left) ** 0.5


def _examples(rewriter: Rewriter, photo: TrainingPhoto, logits: Tensor, people: bool) -> list[NamingExample]:
    """The names in the photo's captions that SigLIP sees most clearly, each with the captions that hold it."""
    captions: dict[tuple[int, bool], list[list[str]]] = {}
    for words in photo.words:
        for mention in rewriter.mentions(words):
            is_setting = mention.end - mention.start == 1 and words[mention.start] not in rewriter.things
            rewritten = rewriter.rewrite(words, mention)
            if rewritten and (people or english.PEOPLE.isdisjoint(rewritten)) and (not is_setting or mention.start < 3):
                row = max(mention.rows, key=lambda row: float(logits[row]))
                captions.setdefault((row, mention.several), []).append(rewritten)
    seen = {row: float(logits[row]) for row, _ in captions if logits[row] > logits.max() - 8}
    subjects = sorted(seen, key=seen.__getitem__)[-_SUBJECTS:]
    return [
        NamingExample(photo, row, several, people, own) for (row, several), own in captions.items() if row in subjects
    ]


def _teach(namer: Namer, decoder: Decoder, features: FusedFeatures, examples: Sequence[NamingExample]) -> float:
    with torch.no_grad():  # The slot starts as the unknown word, which is mostly a rare noun.
        namer.slot_in.copy_(decoder.vectors.weight[UNKNOWN])
        namer.slot_out.copy_(decoder.output.weight[UNKNOWN])
    wider, device = namer.with_slot(decoder).eval().requires_grad_(False), namer.bias.device
    tables = [wider.vectors.weight.requires_grad_(), wider.output.weight.requires_grad_()]
    own = [weight for weight in namer.parameters() if weight.requires_grad]
    groups = [{"params": own, "weight_decay": 0.05}, {"params": tables, "weight_decay": 0.0}]
    optimiser = torch.optim.AdamW(groups, fused=True)
    epochs = max(_EPOCHS, math.ceil(_LEAST_STEPS / math.ceil(len(examples) / _BATCH)))
    steps = [part.tolist() for _ in range(epochs) for part in torch.randperm(len(examples)).split(_BATCH)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=len(steps), pct_start=0.1)
    namer.train()
    losses = []
    for indices in progress(steps, "names", unit="step"):
        batch = [examples[index] for index in indices]
        pooled, grid = wider.standardise(*features.read([example.photo for example in batch], device))
        rows = torch.tensor([example.row for example in batch], device=device)
        flags = torch.tensor([[example.several, example.people, False] for example in batch], device=device).float()
        memory, bias = steered(wider.remember(pooled, grid), namer.steer(pooled, rows, *flags.split(1, 1)))
        found = predict(wider, memory, [[*map(namer.vocabulary.encode, example.captions)] for example in batch])
        owners = torch.tensor([index for index, example in enumerate(batch) for _ in example.captions], device=device)
        found.logits.add_(bias[:, 0].index_select(0, owners[found.caption]))
        # Nothing can be learnt from a word that is kept out.
        barred = bias[owners[found.caption], 0, found.targets.clamp(min=0)] < -AVOID / 2
        weights = ~barred / (found.targets != IGNORED).sum()
        loss = cross_entropy(found, weights)
        miscount = functional.binary_cross_entropy_with_logits(namer.count(pooled, rows), flags[:, :1])
        optimiser.zero_grad()
        (loss + miscount).backward()
        for table in tables:
            table.grad[:-1] = 0  # type: ignore[index]
        optimiser.step()
        schedule.step()
        losses.append(loss.detach())
    with torch.no_grad():
        namer.slot_in.copy_(tables[0][-1])
        namer.slot_out.copy_(tables[1][-1])
    return float(torch.stack(losses[-len(steps) // epochs :]).mean())
