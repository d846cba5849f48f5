"""Encoders from transformers, among them the vision halves of CLIP-like models."""

import inspect
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AutoConfig, AutoModel
from transformers.utils import logging as transformers_logging

from captk.models.encoders.base import Encoder
from captk.models.hub import load_transformers_model, model_folder, read_config
from captk.store.encoder_names import EncoderName
from captk_engines.errors import CaptkError


class TransformersEncoder(Encoder):
    model: Any

    def __init__(self, model: Any, size: int, mean: list[float], std: list[float]) -> None:
        super().__init__(model, size, mean, std)
        resizable = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizable else {}
        if hasattr(getattr(model, "embeddings", None), "interpolate_pos_encoding"):
            self._resample_positions_once()

    def run_model(self, images: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(pixel_values=images, **self.options)
        tokens = output.last_hidden_state
        if tokens.ndim == 4:
            tokens = tokens.flatten(2).transpose(1, 2)
        if getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1), tokens
        has_class_token = hasattr(getattr(self.model, "embeddings", None), "cls_token")
        return tokens[:, 0] if has_class_token else tokens.mean(1), tokens

    def _resample_positions_once(self) -> None:
        """transformers resamples the position table on every call, which would put a Resize into the graph."""
        embeddings = self.model.embeddings
        resample = embeddings.interpolate_pos_encoding
        if self.model.config.model_type == "siglip_vision_model":
            resample = self._nearest_positions

        def remember(tokens: Tensor, height: int, width: int) -> Tensor:
            embeddings.register_buffer("fixed_positions", resample(tokens, height, width).detach(), persistent=False)
            return embeddings.fixed_positions

        embeddings.interpolate_pos_encoding = remember
        _ = self.shape  # One forward pass.
        # A copy of the model gets a method bound to its own table. A closure would keep returning this one.
        embeddings.interpolate_pos_encoding = MethodType(lambda own, *_: own.fixed_positions, embeddings)

    def _nearest_positions(self, tokens: Tensor, height: int, width: int) -> Tensor:
        """A few of SigLIP's positions are ten times as long as the rest. Blending would smear them over the grid."""
        config = self.model.config
        own = config.image_size // config.patch_size
        table = self.model.embeddings.position_embedding.weight.T.reshape(1, -1, own, own)
        return functional.interpolate(table, height // config.patch_size, mode="nearest-exact").flatten(2).mT


def load(name: EncoderName, pretrained: bool) -> TransformersEncoder:
    if name.weights:
        raise CaptkError(f"{name.source} takes no weights file; name a folder written by save_pretrained in its place")
    transformers_logging.set_verbosity_error()  # It warns about the text half's settings.
    config = AutoConfig.from_pretrained(model_folder(name.source, weights=False))
    config = getattr(config, "vision_config", config)
    if pretrained:
        model = load_transformers_model(name.source, config=config)
    else:
        model = AutoModel.from_config(config, dtype=torch.float32)
    if model.main_input_name != "pixel_values":
        raise CaptkError(f"{name.source} is not a vision model; name an encoder, such as dinov2-s")
    processor = read_config(name.source, "preprocessor_config.json")
    size = processor.get("crop_size") or processor["size"]
    if isinstance(size, dict):
        size = size.get("height") or size["shortest_edge"]
    return TransformersEncoder(model, name.size or size, processor["image_mean"], processor["image_std"])
