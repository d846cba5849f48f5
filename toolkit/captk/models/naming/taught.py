"""The names that a user has taught. They stand beside the voter, and change nothing for a photo that shows none."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from captk.models.naming.phrases import Phrases
from captk.models.top import look_up
from captk.store.names import Name

PER_LOGIT = 0.02  # The likeness that one of SigLIP's logits is worth.
_SHY = 2.0  # Logits by which a name without photos must lead further, where the decoder would speak alone.
_RIVALRY = 35.0  # From likeness to the log-odds of one taught name against another.
_SURE = 15.0  # From the margin over the bar to the log-odds that the thing is there.
_KEY = "taught."


class Subject(msgspec.Struct, frozen=True):
    phrase: str  # "Rex", "an Acme Rocket 3000". Empty for the photos that show none of the things.
    photos: tuple[str, ...] = ()  # Their hashes. None for a name that was taught alone.


class Recogniser(NamedTuple):
    """A name is seen where its likeness passes its bar.

    Likeness is the cosine between the photo and the name's prototype, once the directions in which all photos differ
    are damped. It is lessened by as much as a listed name fits the photo better than the name's profile does: to a
    taught ibis, a stork is as near as some ibises, but it is more of "a stork".
    """

    whitening: Tensor  # (width, width)
    prototypes: Tensor  # (names, width). Zeros for a name without photos.
    profiles: Tensor  # (names, width): with `offsets`, a logit that compares with the listed names'.
    offsets: Tensor  # (names,), as are the rest.
    bars: Tensor
    alone: Tensor  # 1 for a name without photos.
    animal: Tensor  # 1 for those of them that are animals, which give way to people as listed ones do.
    kinds: Tensor  # The listed name that each is most like. The decoder speaks as it would of that.

    def likeness(self, centred: Tensor, top: Tensor) -> Tensor:
        """(batch, names), from SigLIP's vector less the training photos' mean, and the best listed name's logit."""
        cosines = (functional.normalize((centred @ self.whitening).float()) @ self.prototypes.T).float()
        return cosines + PER_LOGIT * ((centred @ self.profiles.T).float() + self.offsets - top)

    def choose(self, likeness: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The likest name that passes its bar, whether any does, and the chance that it is right: each (batch, 1)."""
        margins = likeness - self.bars
        passing = margins > 0
        standing = likeness - 10 * (~passing).float()
        best, which = standing.max(1, keepdim=True)
        margin = margins.gather(1, which)
        rivals = (_RIVALRY * (standing - best)).exp().sum(1, keepdim=True)
        return which, margin > 0, (_SURE * margin).sigmoid() / rivals


class Teaching(NamedTuple):
    """All that a checkpoint keeps of what it was taught. With the examples, teaching it again fits every name anew."""

    subjects: list[Subject]
    examples: Tensor  # SigLIP's vector of each subject's photos in turn, or of its words if it has none.
    recogniser: Recogniser

    def pack(self) -> dict[str, Tensor]:
        """To go among a namer's `vectors`."""
        subjects = torch.frombuffer(bytearray(msgspec.json.encode(self.subjects)), dtype=torch.uint8)
        tensors = self.recogniser._asdict() | {"subjects": subjects, "examples": self.examples}
        return {_KEY + key: value for key, value in tensors.items()}

    @classmethod
    def unpack(cls, vectors: Mapping[str, Tensor]) -> Self | None:
        if _KEY + "subjects" not in vectors:
            return None
        subjects = msgspec.json.decode(vectors[_KEY + "subjects"].numpy().tobytes(), type=list[Subject])
        return cls(subjects, vectors[_KEY + "examples"], Recogniser(*(vectors[_KEY + f] for f in Recogniser._fields)))


class Sighting(NamedTuple):
    which: Tensor  # (batch,), as is `kind`.
    kind: Tensor
    found: Tensor  # (batch, 1), as is `confidence`.
    confidence: Tensor


class Taught(nn.Module):
    def __init__(self, teaching: Teaching, slot: int, after: int) -> None:
        super().__init__()
        names = [Name(subject.phrase, "", -1, "object", 0) for subject in teaching.subjects if subject.phrase]
        self.phrases = Phrases(names, slot, after)
        for key, values in teaching.recogniser._asdict().items():
            self.register_buffer(key, values, persistent=False)

    def forward(self, centred: Tensor, top: Tensor, wary: Tensor, named: Tensor) -> Sighting:
        """`named` is whether a listed name would be said. All but `centred` are (batch, 1)."""
        own = Recogniser(*(getattr(self, key) for key in Recogniser._fields))
        doubt = _SHY * (~named).float() * own.alone + wary * own.animal
        which, found, confidence = own.choose(own.likeness(centred, top) - PER_LOGIT * doubt)
        which = which[:, 0].to(torch.int32)
        return Sighting(which, look_up(own.kinds, which), found, confidence)

    def offer(self, seen: Sighting, style: Tensor, names: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The listed phrases with the taught one before them, so that banning it leaves what the model said before."""
        own, own_lengths = self.phrases(seen.which, torch.zeros_like(seen.found), style, seen.found)
        names = functional.pad(names, (0, own.shape[2] - names.shape[2]))
        return torch.cat([own[:, :1], names], 1), torch.cat([own_lengths[:, :1], lengths], 1)
