"""The two stages of training: likelihood of the given captions, then self-critical tuning on CIDEr."""

import math
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import batched

import torch
from torch import Tensor

from captk.metrics import CiderD, score_captions
from captk.models.decoders.base import Decoder, Memory
from captk.models.model import from_features
from captk.models.naming.namer import Namer
from captk.models.search import SearchStep
from captk.store.checkpoint import Epoch
from captk.store.recipe import Recipe
from captk.store.vocabulary import BOUNDARY, CONTROL_TOKENS, Vocabulary
from captk.training.device import autocast, training_device
from captk.training.likelihood import IGNORED, cross_entropy, predict
from captk.training.photos import FusedFeatures, TrainingPhoto
from captk.training.resume import Progress
from captk.training.word_support import Support
from captk_engines.progress import log, progress

LIKELIHOOD, SELF_CRITICAL = "likelihood", "self-critical"
_CANDIDATES = 5  # Beams compared in a self-critical step.
_LEAST_STEPS = 25  # An epoch's, so that a small data set still gets enough updates.
_END = CONTROL_TOKENS[BOUNDARY]


def caption_photos(
    step: SearchStep, features: FusedFeatures, photos: Sequence[TrainingPhoto], namer: Namer | None = None
) -> list[list[int]]:
    """Each photo's best caption at beam 3, from its cached features."""
    device, decoder, captions = training_device(), step.decoder, []
    step.to(device).eval()
    with torch.no_grad(), autocast(device):
        for batch in batched(photos, 64, strict=False):
            outputs = from_features(decoder, namer and namer.to(device), *features.read(batch, device))
            memory = outputs[: len(outputs) - len(namer.finding_names if namer else ())]
            captions += step.search(memory, beam=3, words=len(namer.words) if namer else 0)[:, 0].tolist()
    return captions


class Trainer:
    def __init__(
        self,
        recipe: Recipe,
        decoder: Decoder,
        vocabulary: Vocabulary,
        features: FusedFeatures,
        photos: Sequence[TrainingPhoto],
        held_out: Sequence[TrainingPhoto],
        taught: Mapping[str, list[list[str]]],
    ) -> None:
        """`taught` holds further captions, by the photo's hash, that count for likelihood but not as references."""
        self.recipe, self.vocabulary, self.features = recipe, vocabulary, features
        self.photos, self.held_out = photos, held_out
        self.device = training_device()
        self.decoder = decoder.to(self.device)
        self.step = SearchStep(decoder, vocabulary).to(self.device)
        self.captions = [
            [vocabulary.encode(words) for words in photo.words + taught.get(photo.digest, [])] for photo in photos
        ]
        self.batch = min(recipe.batch, max(2, len(photos) // _LEAST_STEPS))

    @cached_property
    def support(self) -> Support:
        return Support(self.vocabulary, self.photos)

    def run(self, state: Progress) -> None:
        """Go on from `state`, saving it after each epoch. The decoder ends with the best epoch's weights."""
        if state.epochs:
            log.info(f"resuming after epoch {len(state.epochs)}")
        self._run_stage(state, LIKELIHOOD, self.recipe.epochs)
        if self.recipe.self_critical_epochs:
            # With the end as a word, a caption that stops mid-phrase loses reward rather than gaining it.
            self.reward = CiderD(
                [[[*self.vocabulary.respelt(words), _END] for words in photo.words] for photo in self.photos]
            )
            state.keep_last |= bool(self.recipe.invention_penalty)  # CIDEr would choose an epoch that still guesses.
            self._run_stage(state, SELF_CRITICAL, self.recipe.self_critical_epochs)

    def _run_stage(self, state: Progress, stage: str, epochs: int) -> None:
        weights = [weight for weight in self.decoder.parameters() if weight.requires_grad]
        groups = [
            {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": self.recipe.weight_decay},
            {"params": [weight for weight in weights if weight.ndim == 1], "weight_decay": 0.0},
        ]
        optimiser = torch.optim.AdamW(groups, fused=True)
        finished = sum(epoch.stage == stage for epoch in state.epochs)
        if finished:
            if state.epochs[-1].stage != stage:
                return
            state.restore(self.decoder, optimiser)
        for number in range(finished, epochs):
            if 0 < self.recipe.patience <= min(number, len(state.epochs) - state.best_epoch):
                log.info(f"stopping early: no better CIDEr in {self.recipe.patience} epochs")
                break
            started = time.perf_counter()
            torch.manual_seed(self.recipe.seed * 10_000 + len(state.epochs) + 1)  # A resumed run repeats exactly.
            loss = self._run_epoch(optimiser, stage, number, epochs)
            said = caption_photos(self.step, self.features, self.held_out)
            texts = [self.vocabulary.text(ids) for ids in said]
            scores = score_captions(texts, [photo.example.captions for photo in self.held_out])
            seconds = time.perf_counter() - started + (state.epochs[-1].seconds if state.epochs else 0)
            state.record(Epoch(stage, loss, scores.cider, scores.bleu4, seconds), self.decoder, optimiser)
            log.info(
                f"{stage} epoch {number + 1}/{epochs}: loss {loss:.3f}, held-out CIDEr {100 * scores.cider:.1f}, "
                f"BLEU-4 {100 * scores.bleu4:.1f}, {seconds:.0f} s"
            )
        self.decoder.load_state_dict(state.best)

    def _run_epoch(self, optimiser: torch.optim.Optimizer, stage: str, number: int, epochs: int) -> float:
        steps = torch.randperm(len(self.photos)).split(self.batch)
        losses = []
        for position, indices in enumerate(progress(steps, f"{stage} epoch {number + 1}", unit="step")):
            for group in optimiser.param_groups:
                group["lr"] = self._rate(stage, (number + (position + 0.5) / len(steps)) / epochs)
            with autocast(self.device):
                loss = self._loss(stage, indices.tolist())
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.decoder.parameters(), 1.0, foreach=True)
            optimiser.step()
            losses.append(loss.detach())
        return float(torch.stack(losses).mean())

    def _rate(self, stage: str, done: float) -> float:
        peak = self.recipe.learning_rate if stage == LIKELIHOOD else self.recipe.self_critical_rate
        if self.recipe.schedule == "constant":
            return peak
        return peak * min(done / 0.08, 0.5 + 0.5 * math.cos(math.pi * done))

    def _memory(self, indices: list[int], encoder_dropout: float) -> Memory:
        features = self.decoder.standardise(*self.features.read([self.photos[i] for i in indices], self.device))
        return self.decoder.remember(*self.features.drop_encoders(*features, encoder_dropout))

    def _loss(self, stage: str, indices: list[int]) -> Tensor:
        return self._likelihood(indices) if stage == LIKELIHOOD else self._self_critical(indices)

    def _likelihood(self, indices: list[int]) -> Tensor:
        self.decoder.train()
        memory = self._memory(indices, self.recipe.encoder_dropout)
        predictions = predict(self.decoder, memory, [self.captions[i] for i in indices])
        return cross_entropy(predictions, 1 / (predictions.targets != IGNORED).sum(), self.recipe.label_smoothing)

    def _self_critical(self, indices: list[int]) -> Tensor:
        """Make each beam more likely by as much as its CIDEr, less any penalty, beats the mean of its photo's beams."""
        self.decoder.train()
        memory = self._memory(indices, 0.0)
        self.decoder.eval()
        beams = self.step.search(memory, _CANDIDATES, wanted=_CANDIDATES).tolist()
        said = [[self.vocabulary.decode(ids) for ids in own] for own in beams]
        rewards = torch.tensor(
            [[self.reward.score(i, [*words, _END]) for words in own] for i, own in zip(indices, said, strict=True)]
        )
        if self.recipe.invention_penalty:
            borne, if_right = self.support.of([self.photos[i] for i in indices])
            held = self.support.said([ids for own in beams for ids in own]).unflatten(0, rewards.shape)
            rewards -= self.recipe.invention_penalty * (held * ((1 - borne) * if_right)[:, None]).sum(-1)
        advantages = (rewards - rewards.mean(1, keepdim=True)).flatten().to(self.device)
        predictions = predict(self.decoder, memory, [[self.vocabulary.encode(words) for words in own] for own in said])
        return cross_entropy(predictions, advantages[predictions.caption] / len(advantages))
