"""Fitting when a name is used, and the confidence, to photos that the model was not trained on."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from captk.models.decoders.base import Decoder
from captk.models.model import search_step
from captk.models.naming.confidence import SPREADS, evidence_of
from captk.models.naming.namer import PEOPLE_SURE, Namer
from captk.store.names import lineage
from captk.training.fit import caption_photos
from captk.training.naming.presence import mention_loss, minimise
from captk.training.naming.sentences import Rewriter
from captk.training.photos import FusedFeatures, TrainingPhoto
from captk.training.word_support import Support
from captk_engines.decoding.words import words_of

_PULL = 10.0  # The loss, beside each photo's, of moving a logit by 1 from where it was. Few photos so change little.
_NAME_BORNE = torch.tensor(0.85)  # The chance that a photo's captions hold a name that is right.
_NEVER = -100.0  # An eagerness.
_MOST_PHOTOS = 3000


def fit_judge(
    namer: Namer,
    decoder: Decoder,
    features: FusedFeatures,
    described: Sequence[TrainingPhoto],
    support: Support,
    labelled: Sequence[TrainingPhoto] = (),
) -> None:
    """The caption of a `labelled` photo is only its subject's English name, so it tells nothing of other words."""
    described, namer.eagerness = described[:: -(-len(described) // _MOST_PHOTOS)], _NEVER
    photos = [*described, *labelled]
    unnamed = caption_photos(search_step(decoder, support.vocabulary, namer), features, photos, namer)
    namer.eagerness = namer.recipe.name_eagerness
    pooled = features.pooled(photos)
    standardised, presence = decoder.cpu().pooled_norm(pooled), namer.cpu().presence
    vote, people, _ = namer.look(namer.vector(pooled), standardised)
    group = namer.phrases.group_of(vote.row)
    evidence = evidence_of(vote, group, people > PEOPLE_SURE)
    rewriter, english = (Rewriter(namer.names, namer.vocabulary, words) for words in (namer.translation, {}))
    is_described, rows = torch.arange(len(photos)) < len(described), vote.row.tolist()
    labels = [
        _name_borne(rewriter if own else english, namer, row, photo)
        for own, row, photo in zip(is_described, rows, photos, strict=True)
    ]
    known = torch.tensor([label is not None for label in labels]) & ~(group.person | group.picture)[:, 0]
    if namer.familiar:  # These get no name, whatever the weights.
        known &= ~namer.familiar(namer.vector(pooled) - namer.voter.mean)[0][:, 0]
    right = torch.tensor([float(bool(label)) for label in labels])
    heads = [_head(namer, row) for row in rows]
    adds = torch.tensor([all(namer.words[id] != head for id in ids) for head, ids in zip(heads, unnamed, strict=True)])
    said, (borne, if_right) = support.said(unnamed), support.of(photos)
    if presence:
        said, logits = said * presence.visible, presence(standardised)
    else:  # An older model's confidence is in the subject alone, which is the first noun.
        nouns = set(support.vocabulary.closing)
        said = support.said([[next((id for id in ids if id in nouns), 0)] for ids in unnamed])
    all_borne, all_if_right = (borne**said).prod(1), (if_right**said).prod(1)
    for index, photo in enumerate(labelled, len(described)):
        things = {row for mention in rewriter.mentions(words_of(unnamed[index], namer.words)) for row in mention.rows}
        all_borne[index] = any(_name_borne(english, namer, row, photo) for row in things)
        all_if_right[index] = _NAME_BORNE
    gains, spoils = right * adds * (1 - all_borne), (1 - right) * all_borne  # What saying the name does.

    spread = torch.tensor(list(SPREADS.values()))
    centre = torch.cat([evidence[:, :-1].mean(0), torch.zeros(1)])
    to_weights = torch.diag(1 / spread)  # From changes that are measured in the evidence's usual spread.
    to_weights[:, -1] -= centre / spread
    changes, word_change = torch.zeros_like(namer.judge.weights).requires_grad_(), torch.zeros(2, requires_grad=True)

    def loss() -> Tensor:
        use, name, own = (namer.judge.weights + changes @ to_weights) @ evidence.T
        of_names = -gains * functional.logsigmoid(use) - spoils * functional.logsigmoid(-use)
        of_names = of_names + mention_loss(functional.logsigmoid(name), right, _NAME_BORNE)
        total = of_names[known].sum() + _PULL * (changes.square().sum() + word_change.square().sum())
        whole = functional.logsigmoid(own)
        if presence:
            slope, shift = presence.said + word_change
            words = functional.logsigmoid(slope * logits + shift)
            total = total + (said * mention_loss(words, borne, if_right))[is_described].sum()
            whole = whole + (said * words).sum(1)
        return total + mention_loss(whole, all_borne, all_if_right)[is_described | known].sum()

    minimise([changes, word_change], loss)
    namer.judge.weights += changes.detach() @ to_weights
    if presence:
        presence.said += word_change.detach()


def _head(namer: Namer, row: int) -> str:
    """The word by which a caption would mention the thing. In English it is the last of the name."""
    return namer.spoken[row].one if namer.translation else namer.names[row].one.split()[-1]


def _name_borne(rewriter: Rewriter, namer: Namer, row: int, photo: TrainingPhoto) -> bool | None:
    """None if the captions hold only a broader word, such as "bird" for a heron."""
    mentioned = {one for words in photo.words for mention in rewriter.mentions(words) for one in mention.rows}
    if any(row in lineage(namer.names, one) for one in mentioned):
        return True
    if any(_head(namer, row) in words for words in photo.words):
        return True
    return None if mentioned.intersection(lineage(namer.names, row)) else False
