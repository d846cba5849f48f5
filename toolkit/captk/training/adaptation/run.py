"""From a recipe and photos to the recipe's adapter."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from captk.models.encoders import load_encoder
from captk.models.encoders.adapter import Adapter, keep_layers, layer_stack
from captk.models.encoders.base import Encoder
from captk.store.checkpoint import Epoch
from captk.store.encoder_names import EncoderName
from captk.store.locate import find_checkpoint
from captk.store.names import NAMING_ENCODER, SHIPPED_VECTORS
from captk.store.recipe import Recipe
from captk.training.adaptation.student import attach, choose_layers, distillation_loss, see
from captk.training.adaptation.views import Views
from captk.training.device import autocast, has_fast_bf16, training_device
from captk.training.resume import Progress
from captk_engines.cache import cache_dir
from captk_engines.errors import CaptkError, UsageError
from captk_engines.progress import log, progress

_ROUND = 100  # Steps between two saves.
_WARM_UP = 0.05  # The share of the steps over which the rate rises. It then falls in a straight line to 0.
_CHOOSING_PHOTOS = 32


def starting_adapter(recipe: Recipe, encoder: Encoder) -> bytes:
    """The file of the adapter that `recipe` names, or nothing. Refuses what does not suit its first `encoder`."""
    if not (recipe.adapter or recipe.adapt_steps):
        return b""
    if recipe.adapt_layers > (layers := len(layer_stack(encoder).layers)):
        raise UsageError(f"adapt_layers is {recipe.adapt_layers}, but {recipe.encoders[0]} has {layers}; give fewer")
    if not recipe.adapter:
        return b""
    source = find_checkpoint(recipe.adapter)
    if not source.record.recipe.is_adapted:
        raise CaptkError(f"{recipe.adapter} has no adapter; name a model that has, or train one with adapt_steps")
    if EncoderName.parse(own := source.record.recipe.encoders[0]) != EncoderName.parse(recipe.encoders[0]):
        raise CaptkError(f"the adapter of {recipe.adapter} is for {own}; put that first among the encoders")
    return source.adapter()


def train_adapter(recipe: Recipe, photos: Sequence[Path], start: bytes, state: Progress) -> bytes:
    """Go on from the adapter `start`, or from none, and return the result's file. `state` is saved as it goes."""
    device, name = training_device(), EncoderName.parse(recipe.encoders[0])
    torch.manual_seed(recipe.seed)
    student = load_encoder(recipe.encoders[0]).to(device)
    teacher = load_encoder(name.source).to(device, torch.bfloat16 if has_fast_bf16(device) else torch.float32)
    names = _name_vectors().to(device) if name.source == NAMING_ENCODER else None
    with tempfile.TemporaryFile(dir=cache_dir("features")) as scratch:
        order = torch.randperm(len(photos))[: recipe.adapt_steps * recipe.adapt_batch]
        views = Views([photos[index] for index in order], teacher.size, scratch)
        adapter = Adapter.from_bytes(start) if start else _blank_adapter(recipe, student, teacher, views, device)
        optimiser = torch.optim.AdamW(adapter.to(device).parameters(), betas=(0.9, 0.95), weight_decay=0, fused=True)
        if state.epochs:
            log.info(f"resuming the adapter after step {len(state.epochs) * _ROUND}")
            state.restore(adapter, optimiser)
        keep_layers(student, layers := adapter.layers.tolist())
        changed_weights = attach(adapter, student)
        log.info(f"adapting {len(layers)} layers of {recipe.encoders[0]} on {len(views)} photos")

        def step(number: int) -> Tensor:
            done = (number + 0.5) / recipe.adapt_steps
            optimiser.param_groups[0]["lr"] = recipe.adapt_rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            batch = views.draw(range(number * recipe.adapt_batch, (number + 1) * recipe.adapt_batch), device)
            with torch.no_grad():
                wanted = see(teacher, batch)
            with autocast(device):
                found = see(student, batch, changed_weights())
            loss = distillation_loss(found, wanted, names)
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(adapter.parameters(), 1.0, foreach=True)
            optimiser.step()
            return loss.detach()

        for first in range(len(state.epochs) * _ROUND, recipe.adapt_steps, _ROUND):
            started, steps = time.perf_counter(), range(first, min(first + _ROUND, recipe.adapt_steps))
            torch.manual_seed(recipe.seed * 10_000 + first + 1)  # A resumed run repeats exactly.
            loss = float(torch.stack([step(number) for number in progress(steps, "adapting", unit="step")]).mean())
            seconds = time.perf_counter() - started + (state.epochs[-1].seconds if state.epochs else 0)
            state.record(Epoch("adaptation", loss, 0, 0, seconds), adapter, optimiser)
            log.info(f"adapter step {steps.stop}/{recipe.adapt_steps}: loss {loss:.4f}, {seconds:.0f} s")
    return adapter.to_bytes()


def _blank_adapter(recipe: Recipe, student: Encoder, teacher: Encoder, views: Views, device: torch.device) -> Adapter:
    layers = list(range(len(layer_stack(student).layers)))
    if 0 < recipe.adapt_layers < len(layers):
        sample = views.draw(range(_CHOOSING_PHOTOS), device)
        layers = choose_layers(student, recipe.adapt_layers, sample, see(teacher, sample))
    return Adapter.blank(student, layers, recipe.adapt_rank)


def _name_vectors() -> Tensor:
    """(width, names), less what they have in common."""
    vectors = load_file(SHIPPED_VECTORS)
    return ((vectors["levels"] * vectors["scales"]) @ vectors["basis"].float()).T.contiguous()
