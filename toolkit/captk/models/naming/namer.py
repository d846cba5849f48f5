"""The encoder graph's side of naming: the phrases that a caption may hold, how to speak round them, and how sure."""

import copy
from collections.abc import Mapping, Sequence

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from captk.models.decoders.base import Decoder, Dropout
from captk.models.naming.colours import Colours
from captk.models.naming.confidence import DRAWING, Judge
from captk.models.naming.familiar import Familiar
from captk.models.naming.phrases import Phrases, offered_first
from captk.models.naming.presence import Presence
from captk.models.naming.slot import NAMING
from captk.models.naming.tags import SURE, Tagger
from captk.models.naming.taught import TaughtNames, Teaching
from captk.models.naming.voter import Vote, Voter, animal_penalty
from captk.models.top_k import look_up
from captk.store.names import Name, Translation, as_spoken
from captk.store.recipe import Recipe
from captk.store.vocabulary import BOUNDARY, UNKNOWN, Vocabulary
from captk_engines.bundles.manifest import FINDINGS, SLOT, WORD_CHANCES

_HIDDEN, _CODE = 256, 48
AVOID = 20.0  # Off a word's logit. It is still said if nothing else may be, as under a minimum length.
# Off the eagerness, where the decoder sees the name's last word and so says more without it. Much more would turn
# a joshua tree into "a large tree".
_SEEN = 1.5
_RIVAL = -5.0  # The doubt of a word for a thing that also got votes.
PEOPLE_SURE = 0.5  # A logit.
_TAUGHT_ODDS = 100.0  # A taught name that is seen is the first tag.


class Namer(nn.Module):
    """The decoder is left as it was trained. For a photo with a name, its memory and its logits are shifted instead."""

    codes: Tensor
    usable: Tensor
    of_people: Tensor
    leads: Tensor
    bare: Tensor
    echoes: Tensor

    def __init__(
        self,
        names: Sequence[Name],
        vectors: Mapping[str, Tensor],
        decoder: Decoder,
        vocabulary: Vocabulary,
        start: int,
        recipe: Recipe,
        judged: int,
        translation: Translation,
    ) -> None:
        """SigLIP's vector begins at `start` of the pooled features. The first `judged` words get a `Presence`."""
        super().__init__()
        self.names, self.vectors, self.start, self.translation = names, vectors, start, translation
        self.spoken = as_spoken(names, translation)
        self.recipe, self.judged, self.eagerness = recipe, judged, recipe.name_eagerness
        self.vocabulary = msgspec.structs.replace(vocabulary, words=(*vocabulary.words, SLOT))
        words, shape = len(self.vocabulary.words), decoder.shape
        self.voter, self.familiar = Voter(names, vectors), Familiar.among(vectors, words)
        self.phrases = Phrases(self.spoken, words - 1, translation)
        # The whole vocabulary of a bundle: the decoder's words, the slot, then the words of names.
        self.words = (*self.vocabulary.words, *self.phrases.words)
        teaching = Teaching.unpack(vectors)
        self.taught = TaughtNames(teaching, words - 1, translation, len(self.phrases.words)) if teaching else None
        self.words += tuple(self.taught.phrases.words) if self.taught else ()
        has_colours = "colours" in vectors and not translation
        self.colours = Colours(vectors["colours"], names, len(self.words)) if has_colours else None
        self.words += self.colours.words if self.colours else ()
        self.tagger = Tagger([*self.spoken, *(self.taught.names if self.taught else ())])
        self.person = next((row for row, name in enumerate(names) if name.one == "a person"), None)
        self.judge = Judge()
        self.presence = Presence(shape.pooled_width, judged) if judged else None
        self.naming_names = (*NAMING, "doubts") if judged else NAMING
        self.finding_names = (*FINDINGS, WORD_CHANCES) if judged else FINDINGS
        self.drop = Dropout(0.3)
        self.people = nn.Linear(shape.pooled_width, 1)
        self.several = nn.Sequential(nn.Linear(shape.pooled_width + _CODE, 64), nn.GELU(), nn.Linear(64, 1))
        self.hidden = nn.Linear(shape.pooled_width + _CODE + 2, _HIDDEN)
        self.shift = nn.Linear(_HIDDEN, shape.vector_width + 2 * decoder.output.in_features)
        nn.init.zeros_(self.shift.weight)
        self.bias = nn.Parameter(torch.zeros(words))
        self.slot_in = nn.Parameter(torch.zeros(shape.vector_width))
        self.slot_out = nn.Parameter(torch.zeros(decoder.output.in_features))
        self.register_buffer("usable", torch.ones(words))  # 1 for the words that may stand beside a name.
        self.register_buffer("of_people", torch.zeros(words))  # 1 for those that need someone in the photo.
        self.register_buffer("leads", torch.ones(words))  # 1 for those that a name may follow.
        self.register_buffer("codes", torch.zeros(len(names), _CODE))  # What each name means, in short.
        bare = torch.zeros(words).index_fill(0, torch.tensor([BOUNDARY, words - 1]), 1.0)
        self.register_buffer("bare", bare, persistent=False)
        ids = {word: id for id, word in enumerate(vocabulary.words)}
        echoes = torch.tensor([ids.get(name.one.split()[-1], -1) for name in names], dtype=torch.int32)
        self.register_buffer("echoes", echoes, persistent=False)

    def with_slot(self, decoder: Decoder) -> Decoder:
        """A copy of the decoder that has the slot as a word. Until it is steered, it never says it."""
        wider = copy.deepcopy(decoder)

        def extended(weight: Tensor, row: Tensor) -> nn.Parameter:
            return nn.Parameter(torch.cat([weight, row.to(weight)[None]]).detach(), requires_grad=False)

        wider.vectors.weight = extended(decoder.vectors.weight, self.slot_in)
        wider.output.weight = extended(decoder.output.weight, self.slot_out)
        wider.output.bias = extended(decoder.output.bias, torch.tensor(-2 * AVOID))
        return wider

    def vector(self, pooled: Tensor) -> Tensor:
        return functional.normalize(pooled[:, self.start : self.start + len(self.voter.mean)].float())

    def count(self, standardised: Tensor, row: Tensor) -> Tensor:
        """The logit that there are several of the thing."""
        return self.several(torch.cat([self.drop(standardised), functional.embedding(row, self.codes)], -1))

    def steer(self, standardised: Tensor, row: Tensor, several: Tensor, people: Tensor, fixed: Tensor) -> Tensor:
        """The flags are (batch, 1). A `fixed` phrase is the whole caption."""
        code = self.drop(functional.embedding(row, self.codes))
        hidden = functional.gelu(self.hidden(torch.cat([self.drop(standardised), code, several, people], -1)))
        usable = self.usable * (1 - self.of_people * (1 - people))
        ids = torch.arange(len(self.usable), dtype=torch.int32, device=row.device)
        usable = usable * (ids != look_up(self.echoes, row)[:, None])  # Not "a deck chair on a chair".
        usable = torch.where(fixed > 0, self.bare, usable)
        slot = torch.cat([torch.zeros_like(self.bare[1:]), torch.full_like(self.bare[:1], 2 * AVOID)])
        bias = self.bias + slot - AVOID * (1 - usable)
        return torch.cat([self.shift(self.drop(hidden)).float(), bias], -1)[:, None]

    def look(self, vector: Tensor, standardised: Tensor) -> tuple[Vote, Tensor, Tensor]:
        """The vote, the logit that the photo shows people, and the logit that it shows them and no animal."""
        people = alone = self.people(standardised).float()
        if self.presence:
            alone = torch.minimum(people, self.presence.no_animal(standardised).float())
        return self.voter(vector, alone), people, alone

    def forward(self, pooled: Tensor, standardised: Tensor) -> tuple[Tensor, ...]:
        """The tensors of `naming_names`, then those of `finding_names`."""
        vector = self.vector(pooled)
        vote, people, alone = self.look(vector, standardised)
        row, top, group = vote.row, vote.top, self.phrases.group_of(vote.row)
        someone = people > PEOPLE_SURE
        familiar, barred = self.familiar(vector - self.voter.mean) if self.familiar else (None, None)
        eagerness: float | Tensor = self.eagerness
        if self.presence:
            logits = self.presence(standardised)
            word = look_up(self.echoes, row)[:, None].long()
            word = torch.where((word < 0) | (word >= self.judged), UNKNOWN, word)
            eagerness = eagerness - _SEEN * (logits.gather(1, word) > 0).float()
        verdict = self.judge(vote, group, someone, eagerness, familiar)
        several = (self.count(standardised, row) > 0) & (look_up(self.phrases.counted, row)[:, None] > 0)
        names, lengths = self.phrases(row, several, verdict.style, verdict.named)
        if self.colours:  # With people there, the colour is often that of their clothes.
            clear = ~(someone | several) & (verdict.style != DRAWING) & (verdict.right[:, :1] > 0)
            phrase, length = self.colours(vector - self.voter.mean, row, clear, names[:, 0], lengths[:, 0])
            names, lengths = offered_first(phrase, length, names, lengths)
        # A translated name stands alone, so it needs no grammar.
        fixed, confidence = ((verdict.style > 0) | group.picture | bool(self.translation)).float(), verdict.confidence
        preference = torch.arange(verdict.right.shape[1], 0, -1, device=row.device).float()
        narrowest = ((verdict.right > SURE).float() * preference).argmax(1, keepdim=True)
        there = [(vote.lineage.gather(1, narrowest), verdict.right.gather(1, narrowest))]
        if self.person is not None:
            there.append((torch.full_like(row[:, None], self.person), people))
        if self.taught:
            seen = self.taught(vector - self.voter.mean, top[:, None], animal_penalty(alone), verdict.named)
            names, lengths = self.taught.offer(seen, verdict.style, names, lengths)
            row, several = torch.where(seen.found[:, 0], seen.kind, row), several & ~seen.found
            confidence = torch.where(seen.found, seen.confidence, confidence)
            there.append((len(self.names) + seen.which[:, None], seen.found.float() * _TAUGHT_ODDS))
        steering = self.steer(standardised, row, several.float(), someone.float(), fixed)
        if barred is not None:
            steering = torch.cat([steering, -AVOID * barred[:, None]], -1)
        doubts, chances = [], []
        if self.presence:
            look_alikes = verdict.named.float() * (1 - self.usable[: self.judged])
            there.append(self.presence.things(logits - 2 * AVOID * look_alikes))
            # What the thing looks like is no further thing: not "a jug in a vase".
            rivals = look_up(self.echoes, vote.rivals).clamp(min=UNKNOWN).long()
            own = self.presence.doubts(logits, len(self.usable))
            own = torch.where(verdict.named, own.scatter(1, rivals, _RIVAL), own)
            doubts.append(self.recipe.caution * own[:, None])
            chances.append(self.presence.chances(logits))
        tags = self.tagger(*(torch.cat(part, 1) for part in zip(*there, strict=True)))
        return names, lengths, steering, *doubts, confidence[:, 0], top, tags, *chances
