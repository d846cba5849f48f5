"""The names that a user has taught. They stand beside the voter, and change nothing for a photo that shows none."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from captk.models.naming.phrases import Phrases, offered_first
from captk.models.top_k import look_up
from captk.store.names import Name, Translation

PER_LOGIT = 0.02  # The similarity that one of SigLIP's logits is worth.
_SHY = 2.0  # Logits by which a name without photos must lead further, where the decoder would speak alone.
_RIVALRY = 35.0  # From similarity to the log-odds of one taught name against another.
_SURE = 15.0  # From the margin over the threshold to the log-odds that the thing is there.
_KEY = "taught."
_STORED_AS = {"thresholds": "bars", "phrases": "subjects"}  # In the weights file. Other fields go by their own names.


class TaughtPhrase(msgspec.Struct, frozen=True):
    phrase: str  # "Rex", "an Acme Rocket 3000". Empty for the photos that show none of the things.
    photos: tuple[str, ...] = ()  # Their hashes. None for a name that was taught alone.


class Recogniser(NamedTuple):
    """A name is seen where its similarity passes its threshold.

    Similarity is the cosine between the photo and the name's prototype, once the directions in which all photos differ
    are damped. It is lessened by as much as a listed name fits the photo better than the name's profile does: to a
    taught ibis, a stork is as near as some ibises, but it is more of "a stork".
    """

    whitening: Tensor  # (width, width)
    prototypes: Tensor  # (names, width). Zeros for a name without photos.
    profiles: Tensor  # (names, width): with `offsets`, a logit that compares with the listed names'.
    offsets: Tensor  # (names,), as are the rest.
    thresholds: Tensor
    alone: Tensor  # 1 for a name without photos.
    animal: Tensor  # 1 for those of them that are animals, which give way to people as listed ones do.
    kinds: Tensor  # The listed name that each is most like. The decoder speaks as it would of that.

    def similarity(self, centred: Tensor, top: Tensor) -> Tensor:
        """(batch, names), from SigLIP's vector less the training photos' mean, and the best listed name's logit."""
        cosines = (functional.normalize((centred @ self.whitening).float()) @ self.prototypes.T).float()
        return cosines + PER_LOGIT * ((centred @ self.profiles.T).float() + self.offsets - top)

    def choose(self, similarity: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The best name that passes its threshold, whether any does, and the chance that it is right."""
        margins = similarity - self.thresholds
        passing = margins > 0
        standing = similarity - 10 * (~passing).float()
        best, which = standing.max(1, keepdim=True)
        margin = margins.gather(1, which)
        rivals = (_RIVALRY * (standing - best)).exp().sum(1, keepdim=True)
        return which, margin > 0, (_SURE * margin).sigmoid() / rivals


class Teaching(NamedTuple):
    """All that a checkpoint keeps of what it was taught. With the examples, teaching it again fits every name anew."""

    phrases: list[TaughtPhrase]
    examples: Tensor  # SigLIP's vector of each phrase's photos in turn, or of its words if it has none.
    recogniser: Recogniser

    def pack(self) -> dict[str, Tensor]:
        """To go among a namer's `vectors`."""
        phrases = torch.frombuffer(bytearray(msgspec.json.encode(self.phrases)), dtype=torch.uint8)
        tensors = self.recogniser._asdict() | {"phrases": phrases, "examples": self.examples}
        return {_key(field): value for field, value in tensors.items()}

    @classmethod
    def unpack(cls, vectors: Mapping[str, Tensor]) -> Self | None:
        if _key("phrases") not in vectors:
            return None
        phrases = msgspec.json.decode(vectors[_key("phrases")].numpy().tobytes(), type=list[TaughtPhrase])
        return cls(phrases, vectors[_key("examples")], Recogniser(*(vectors[_key(f)] for f in Recogniser._fields)))


def _key(field: str) -> str:
    return _KEY + _STORED_AS.get(field, field)


class Sighting(NamedTuple):
    which: Tensor  # (batch,), as is `kind`.
    kind: Tensor
    found: Tensor  # (batch, 1), as is `confidence`.
    confidence: Tensor


class TaughtNames(nn.Module):
    def __init__(self, teaching: Teaching, slot: int, translation: Translation, after: int) -> None:
        super().__init__()
        self.names = [Name(taught.phrase, "", -1, "object", 0) for taught in teaching.phrases if taught.phrase]
        self.phrases = Phrases(self.names, slot, translation, after)
        for key, values in teaching.recogniser._asdict().items():
            self.register_buffer(key, values, persistent=False)

    def forward(self, centred: Tensor, top: Tensor, penalty: Tensor, named: Tensor) -> Sighting:
        """`named` is whether a listed name would be said. All but `centred` are (batch, 1)."""
        own = Recogniser(*(getattr(self, key) for key in Recogniser._fields))
        doubt = _SHY * (~named).float() * own.alone + penalty * own.animal
        which, found, confidence = own.choose(own.similarity(centred, top) - PER_LOGIT * doubt)
        which = which[:, 0].to(torch.int32)
        return Sighting(which, look_up(own.kinds, which), found, confidence)

    def offer(self, seen: Sighting, style: Tensor, names: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The listed phrases with the taught one before them, so that banning it leaves what the model said before."""
        own, own_lengths = self.phrases(seen.which, torch.zeros_like(seen.found), style, seen.found)
        return offered_first(own[:, :1], own_lengths[:, :1], names, lengths)
