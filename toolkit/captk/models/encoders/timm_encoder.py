"""Encoders from timm."""

import sys
from typing import Any

import timm
import torch
from safetensors.torch import load_file
from torch import Tensor

from captk.models.encoders.base import Encoder
from captk.models.hub import timm_weights
from captk.store.encoder_names import EncoderName
from captk_engines.errors import CaptkError


class TimmEncoder(Encoder):
    model: Any

    def run_model(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.model.forward_features(images)
        pooled = self.model.forward_head(features, pre_logits=True)
        if features.ndim == 4:
            channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
            features = features.flatten(1, 2) if channels_last else features.flatten(2).transpose(1, 2)
        return pooled, features


def load(model_id: str, name: EncoderName, pretrained: bool) -> TimmEncoder:
    """`model_id` is what `timm.create_model` takes."""
    with torch.device("meta"):
        config = timm.create_model(model_id).pretrained_cfg
    options: dict[str, Any] = {"img_size": name.size} if name.size and config.get("fixed_input_size") else {}
    if pretrained and not name.weights:
        options["pretrained_cfg_overlay"] = timm_weights(config)
    model = timm.create_model(model_id, pretrained=pretrained and not name.weights, num_classes=0, **options)
    if pretrained and name.weights:
        _load_weights(model, name.weights)
    return TimmEncoder(model, name.size or config["input_size"][-1], config["mean"], config["std"])


def _load_weights(model: Any, weights: str) -> None:
    if weights.startswith("https://"):
        state = torch.hub.load_state_dict_from_url(weights, map_location="cpu", weights_only=True)
    elif weights.endswith(".safetensors"):
        state = load_file(weights)
    else:
        state = torch.load(weights, map_location="cpu", weights_only=True)
    # Each timm family knows how its authors named their weights.
    translate = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None)
    missing = model.load_state_dict(translate(state, model) if translate else state, strict=False).missing_keys
    if missing:
        raise CaptkError(f"{weights} lacks {len(missing)} of the model's weights, such as {missing[0]}")
