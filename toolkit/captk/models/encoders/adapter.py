"""An adapter: a small change to SigLIP's weights, with which it sees at a small size what it sees at its own.

Each weight matrix gains a low-rank product, and each other weight a plain difference. Some layers may be left out.
The change is merged into the weights on loading, so the encoder costs nothing more to run.
"""

import hashlib
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from captk.models.encoders.base import Encoder
from captk.models.encoders.siglip import is_siglip
from captk_engines.errors import CaptkError


class Adapter(nn.Module):
    """Its weights go by the names of those that they change, once the layers are cut, with colons for dots."""

    layers: Tensor  # Those that are kept.

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in sorted(tensors.items()):
            if tensor.is_floating_point():
                self.register_parameter(name, nn.Parameter(tensor.float()))
            else:
                self.register_buffer(name, tensor)

    @classmethod
    def blank(cls, encoder: Encoder, layers: Sequence[int], rank: int) -> Self:
        """One that changes no weight yet."""
        tensors = {"layers": torch.tensor(layers)}
        with only_layers(encoder, layers):
            for name, weight in encoder.model.named_parameters():
                key, inputs = name.replace(".", ":"), weight[0].numel()
                if name.endswith("weight") and weight.ndim > 1:
                    tensors[f"{key}:up"] = torch.zeros(len(weight), rank)
                    tensors[f"{key}:down"] = torch.randn(rank, inputs) * inputs**-0.5
                else:
                    tensors[key] = torch.zeros(weight.shape)
        return cls(tensors)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(load(content))

    def to_bytes(self) -> bytes:
        state = self.state_dict().items()
        return save({name: (value.half() if value.is_floating_point() else value).cpu() for name, value in state})

    def factors(self, name: str) -> tuple[Tensor, Tensor]:
        """The two matrices whose product is added to the weight `name`."""
        key = name.replace(".", ":")
        return self.get_parameter(f"{key}:up"), self.get_parameter(f"{key}:down")

    def changed_weights(self, model: nn.Module, left_out: Container[str] = ()) -> dict[str, Tensor]:
        """The weights of `model`, whose layers are already cut, with their changes."""
        own, changed = dict(self.named_parameters()), {}
        for name, weight in model.named_parameters():
            if name not in left_out:
                key = name.replace(".", ":")
                changed[name] = weight + (own[key] if key in own else torch.mm(*self.factors(name))).view_as(weight)
        return changed


def layer_stack(encoder: Encoder) -> Any:
    """The module whose `layers` are the transformer's."""
    if not is_siglip(encoder.model):
        raise CaptkError("only SigLIP can be adapted; put siglip-b first among the encoders, or leave the adapter out")
    return encoder.model.encoder


def keep_layers(encoder: Encoder, layers: Sequence[int]) -> None:
    stack = layer_stack(encoder)
    stack.layers = nn.ModuleList(stack.layers[index] for index in layers)


@contextmanager
def only_layers(encoder: Encoder, layers: Sequence[int]) -> Iterator[None]:
    whole = layer_stack(encoder).layers
    keep_layers(encoder, layers)
    try:
        yield
    finally:
        layer_stack(encoder).layers = whole


@torch.no_grad()
def merge_adapter(encoder: Encoder, content: bytes) -> None:
    """Change `encoder` for good by the adapter whose file holds `content`, if there is any."""
    if not content:
        return
    adapter = Adapter.from_bytes(content)
    # The merged weights would not do for this: their rounding differs between machines.
    encoder.fingerprint = hashlib.sha256(encoder.fingerprint.encode() + content).hexdigest()
    keep_layers(encoder, adapter.layers.tolist())
    encoder.model.load_state_dict(adapter.changed_weights(encoder.model), strict=False)
