"""How far a photo's captions bear out a word. It is learnt from the captions alone, in any language.

People who describe one photo choose different words. So a word is also borne out by any other whose use by one person
makes it likely from the next: "surfer" bears out "surfboard", but "dog" no "frisbee".
"""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from captk.models.naming.presence import JUDGED_WORDS
from captk.store.vocabulary import CONTROL_TOKENS, Vocabulary
from captk.training.photos import TrainingPhoto

_UNRELATED, _RELATED = 0.25, 0.75  # How much likelier another word makes a word, as a share of what its own use does.
_SMOOTHING = 10.0  # Pairs of captions.
_NOUN_BORNE = 0.4  # The chance that one caption bears out a noun that is right, until the captions show otherwise.
_LEAST_BORNE = 0.3  # A word that people agree on less, such as "for", is not held to be visible.
_LEAST_LIFT = 1.2  # Nor is one whose log-odds rise less than this once another caption has it, such as "the".


class Support:
    def __init__(self, vocabulary: Vocabulary, photos: Sequence[TrainingPhoto], words: int = 0) -> None:
        """It covers the first `words` of the vocabulary."""
        self.vocabulary, self.words = vocabulary, words or min(len(vocabulary.words), JUDGED_WORDS)
        self.ids = cache(self._ids)  # Each epoch asks again.
        used = [self._used(photo) for photo in photos]
        together, pairs, uses = torch.zeros(self.words, self.words), torch.zeros(self.words), torch.zeros(self.words)
        for ids, held in used:
            counts = held.sum(0)
            together[ids[:, None], ids] += counts.outer(counts) - held.T @ held
            pairs[ids] += counts * (len(held) - 1)
            uses[ids] += counts
        usual = (uses + 0.5) / (sum(len(held) for _, held in used) + 1)
        likely = (together + _SMOOTHING * usual) / (pairs[:, None] + _SMOOTHING)
        agreed = likely.diagonal()
        gains = (likely - usual) / (agreed - usual).clamp(min=1e-3)
        related = ((gains - _UNRELATED) / (_RELATED - _UNRELATED)).clamp(0, 1) * (together > 1)
        # What everyone mentions, as people do a dog, is not there if nobody does.
        self._bears = (related * (1 - agreed.square())).fill_diagonal_(1)

        borne = torch.zeros(self.words)
        for ids, held in used:
            by_each = (held[:, :, None] * self._bears[ids[:, None], ids]).amax(1)
            borne[ids] += (held * (by_each.sum(0) - by_each)).sum(0)
        nouns = torch.zeros(len(vocabulary.words)).index_fill(0, torch.tensor(vocabulary.closing).long(), _NOUN_BORNE)
        self._borne = (borne + _SMOOTHING * nouns[: self.words]) / (pairs + _SMOOTHING)
        told = (agreed.clamp(max=0.95).logit() - usual.logit() > _LEAST_LIFT) | (pairs == 0)
        self.visible = told & (self._borne > _LEAST_BORNE)

    def _ids(self, photo: TrainingPhoto) -> Tensor:
        """Of a photo's words, after a 0."""
        encoded = {id for words in photo.words for id in self.vocabulary.encode(words)}
        return torch.tensor([0, *sorted(id for id in encoded if len(CONTROL_TOKENS) <= id < self.words)])

    def _used(self, photo: TrainingPhoto) -> tuple[Tensor, Tensor]:
        """Those ids, and (captions, ids) with 1 where a caption holds one."""
        ids, captions = self.ids(photo), [set(self.vocabulary.encode(words)) - {0} for words in photo.words]
        return ids, torch.tensor([[id in own for id in ids.tolist()] for own in captions]).float()

    def of(self, photos: Sequence[TrainingPhoto]) -> tuple[Tensor, Tensor]:
        """How far each word is borne out, and how far it would be if it were right. Both are (photos, words)."""
        borne = torch.stack([self._bears[self.ids(photo)].amax(0) for photo in photos])
        captions = torch.tensor([[len(photo.example.captions)] for photo in photos])
        # People's choices are not independent, so each further caption adds less.
        return borne, 1 - (1 - self._borne) ** captions**0.75

    def said(self, captions: Sequence[Sequence[int]]) -> Tensor:
        """(captions, words): 1 for the visible words that each holds. The captions are of one length."""
        held = torch.zeros(len(captions), self.words + 1).scatter(1, torch.tensor(captions).clamp(max=self.words), 1.0)
        return held[:, :-1] * self.visible
