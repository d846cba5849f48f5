"""Which name fits a photo: the best scores vote for their names, and for all that those are kinds of."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from captk.models.top_k import look_up, top_values
from captk.store.names import Name, lineage

SCENES = 128  # Centres of the training photos, by which a photo is known to be like them or not.
STYLES = ("drawing", "cut-out")
SCALE = 105.0  # From a cosine to a logit. SigLIP's own is 117, which is a little too sure among so many names.
_MOST_PHOTOS = 8000  # That statistics are taken from, roughly.
_VOTES, _GENERATIONS = 16, 5
_BREADTH = 0.3  # A word that covers n names needs n ** 0.3 times the votes of one that covers only itself.
HUBS = 0.4  # This share of a name's mean score over the training photos is taken off: some names fit everything.
_DOUBTFUL = 0.15  # A name with a smaller share of the votes gives way to any broader one that has more.


class Evidence(NamedTuple):
    """What tells whether a name is right, and whether the decoder would do without it. Each is (batch, 1)."""

    score: Tensor  # The best name's logit.
    share: Tensor  # The log-odds of the chosen name's share of the votes.
    excess: Tensor  # By how much the voters' logits pass those that they reach on the training photos.
    lead: Tensor  # By how much the best logit passes the last voter's.
    known: Tensor  # The log of the share of training photos whose captions hold a name, averaged over the votes.
    near: Tensor  # The cosine with the nearest scene.
    usual: Tensor  # The product with the mean training photo.


class Vote(NamedTuple):
    row: Tensor  # (batch,)
    styles: Tensor  # (batch, styles): by how many logits each fits better than a photo does.
    evidence: Evidence
    top: Tensor  # (batch,): the best logit before any is ruled out, which unlike the rest changes smoothly.
    lineage: Tensor  # (batch, generations): the row, then all that it is a kind of.
    shares: Tensor  # (batch, generations): the log-odds of each one's share of the votes.
    rivals: Tensor  # (batch, n): every row that got a vote.


def animal_penalty(people: Tensor) -> Tensor:
    """Lest a person be called an animal, animals lose score as soon as one may be there, and are out once one is."""
    return 2 * (people + 1.5).relu() + 30 * (people - 2).clamp(0, 1)


class Voter(nn.Module):
    table: Tensor
    prior: Tensor
    animal: Tensor
    lineages: Tensor
    specific: Tensor
    mean: Tensor
    said: Tensor
    ceiling: Tensor

    def __init__(self, names: Sequence[Name], vectors: Mapping[str, Tensor]) -> None:
        super().__init__()
        lineages = [lineage(names, row) for row in range(len(names))]
        covered = Counter(row for line in lineages for row in line)
        # Rows that repeat their parent's phrase are further prompts for it, and make it no broader.
        covered.subtract(name.parent for name in names if name.group in ("person", "picture"))
        kept = [line if len(line) <= _GENERATIONS else [*line[: _GENERATIONS - 1], line[-1]] for line in lineages]

        def derived(key: str, values: Tensor) -> None:
            self.register_buffer(key, values, persistent=False)

        derived("table", (vectors["levels"] * vectors["scales"] * SCALE).T.contiguous())
        derived("animal", torch.tensor([name.group == "animal" for name in names]).float())
        derived("lineages", torch.tensor([(line + line[-1:] * _GENERATIONS)[:_GENERATIONS] for line in kept]).int())
        derived("specific", torch.tensor([covered[row] ** -_BREADTH for row in range(len(names))]))
        directions = torch.cat([vectors["basis"].float(), SCALE * vectors["centre"][None], SCALE * vectors["styles"]])
        self.project, self.scenes = nn.Linear(*directions.T.shape), nn.Linear(directions.shape[1], SCENES)
        self.project.load_state_dict({"weight": directions, "bias": torch.zeros(len(directions))})
        self.register_buffer("prior", torch.tensor([name.prior for name in names]))
        self.register_buffer("mean", torch.zeros(directions.shape[1]))
        self.register_buffer("said", torch.zeros(len(names)))
        self.register_buffer("ceiling", torch.zeros(len(names)))
        self.requires_grad_(False)

    def fit(self, vectors: Tensor, said: Tensor) -> None:
        """From the training photos' unit vectors, and the share of those photos whose captions hold each name."""
        self.mean.copy_(vectors.mean(0))
        self.said.copy_((said + 5e-4).log())
        self.prior -= HUBS * self.logits(self.mean[None], prior=False)[0][0]
        self.prior -= self.prior.median()
        sample = vectors[:: max(1, len(vectors) // _MOST_PHOTOS)]
        logits, common, _ = self.logits(sample)
        self.ceiling.copy_((logits + common).topk(1 + len(sample) // 1000, 0).values[-1])
        apart = functional.normalize(sample - self.mean)
        centres = apart[torch.arange(SCENES) * len(apart) // SCENES]
        for _ in range(20):  # k-means, on the sphere.
            centres = functional.normalize(centres.index_add(0, (apart @ centres.T).argmax(1), apart))
        self.scenes.load_state_dict({"weight": centres, "bias": torch.zeros(SCENES)})

    def logits(self, vector: Tensor, prior: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        """The centred name logits (batch, names), the offset removed (batch, 1), and the styles' (batch, 2)."""
        reduced, common, styles = self.project(vector).split([len(self.table), 1, len(STYLES)], -1)
        logits = (reduced @ self.table).float()
        return logits + self.prior if prior else logits, common.float(), styles.float()

    def directions(self) -> tuple[Tensor, Tensor]:
        """`vector @ (basis.T @ table + common[:, None]) + prior` is each name's whole logit: the basis, and common."""
        return self.project.weight[: len(self.table)], self.project.weight[len(self.table)]

    def forward(self, vector: Tensor, people: Tensor) -> Vote:
        """`people` (batch, 1) is the logit that a photo shows any."""
        penalty = animal_penalty(people)
        logits, common, styles = self.logits(vector)
        best, rows = top_values(logits - penalty * self.animal, min(_VOTES, len(self.prior)))
        votes = best.softmax(-1)
        lineages = functional.embedding(rows, self.lineages)  # (batch, votes, generations)
        standing = lineages.flatten(1)
        backs = (standing[:, :, None, None] == lineages[:, None]).float().amax(-1)  # (batch, standing, votes)
        shares = (backs * votes[:, None]).sum(-1)
        merits = shares * look_up(self.specific, standing) + (shares > _DOUBTFUL).float()
        place = merits.argmax(1, keepdim=True)
        row = standing.gather(1, place)[:, 0]
        line = functional.embedding(row, self.lineages)
        shares = ((line[:, :, None] == standing[:, None]).float() * shares[:, None]).amax(2)
        shares = ((shares + 0.01) / (1.01 - shares)).log()
        evidence = Evidence(
            score=best[:, :1] + common,
            share=shares[:, :1],
            excess=(votes * (best + common - look_up(self.ceiling, rows))).sum(1, keepdim=True),
            lead=best[:, :1] - best[:, -1:],
            known=(votes * look_up(self.said, rows)).sum(1, keepdim=True),
            near=self.scenes(functional.normalize(vector - self.mean)).float().amax(1, keepdim=True),
            usual=(vector * self.mean).float().sum(1, keepdim=True),
        )
        return Vote(row, styles, evidence, logits.amax(1) + common[:, 0], line, shares, standing)
