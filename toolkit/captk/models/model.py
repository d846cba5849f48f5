"""A whole captioner: fused encoders, a decoder and its vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from captk.models.decoders import DECODERS
from captk.models.decoders.base import Decoder, DecoderShape, Memory
from captk.models.embeddings import ALIASES, GLOVE, LEARNED
from captk.models.encoders import load_encoder
from captk.models.encoders.base import Encoder
from captk.models.search import SearchStep
from captk.store.checkpoint import WEIGHTS, Checkpoint
from captk.store.recipe import Recipe
from captk.store.vocabulary import CONTROL_TOKENS, Vocabulary
from captk_engines.errors import CaptkError
from captk_engines.storage import sha256_of

RANDOM_VOCABULARY = 10_000  # About what all of COCO gives.


class EncoderGraph(nn.Module):
    """Everything that is done once a photo: from uint8 pixels, one tensor for each of `sizes`, to the memory."""

    def __init__(self, encoders: Sequence[Encoder], decoder: Decoder, recipe: Recipe) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)
        self.decoder = decoder
        self.grey = recipe.grey
        self.sizes = sorted({encoder.size for encoder in encoders})
        poolings = [encoder.grid_pooling(recipe.grid_side) for encoder in encoders] if recipe.grid_side else []
        self.poolings = nn.ParameterList(nn.Parameter(pooling, requires_grad=False) for pooling in poolings)

    def forward(self, *pixels: Tensor) -> Memory:
        by_size = dict(zip(self.sizes, pixels, strict=True))
        outputs = [encoder(by_size[encoder.size], self.grey) for encoder in self.encoders]  # type: ignore[index]
        pooled = torch.cat([pooled for pooled, _ in outputs], -1)
        grids = [pooling @ tokens for pooling, (_, tokens) in zip(self.poolings, outputs, strict=False)]
        grid = torch.cat(grids, -1) if grids else pooled[:, None, :0]
        return self.decoder.remember(*self.decoder.standardise(pooled, grid))


@dataclass(frozen=True)
class CaptionModel:
    recipe: Recipe
    vocabulary: Vocabulary
    encoder: EncoderGraph
    step: SearchStep

    @classmethod
    def assemble(
        cls, recipe: Recipe, vocabulary: Vocabulary, encoders: Sequence[Encoder], decoder: Decoder
    ) -> "CaptionModel":
        decoder.requires_grad_(False)
        graph = EncoderGraph(encoders, decoder, recipe)
        return cls(recipe, vocabulary, graph.eval(), SearchStep(decoder, vocabulary).eval())

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> "CaptionModel":
        record, weights = checkpoint.record, checkpoint.folder / WEIGHTS
        if not weights.is_file() or sha256_of(weights) != record.weights_sha256:
            raise CaptkError(f"{weights} is missing or damaged; copy the checkpoint again")
        encoders = [load_encoder(name) for name in record.recipe.encoders]
        for name, encoder, fingerprint in zip(record.recipe.encoders, encoders, record.fingerprints, strict=True):
            if encoder.fingerprint != fingerprint:
                raise CaptkError(
                    f"the weights of encoder {name} are not those that {checkpoint.folder} was trained on; "
                    "restore them, or train again"
                )
        decoder = build_decoder(record.recipe, encoders, record.vocabulary, record.vector_width)
        state = load_file(weights)
        if decoder.shape.tied:
            state["output.weight"] = state["vectors.weight"]
        decoder.load_state_dict(state)
        return cls.assemble(record.recipe, record.vocabulary, encoders, decoder)

    @classmethod
    def with_random_weights(cls, recipe: Recipe, words: int = RANDOM_VOCABULARY) -> "CaptionModel":
        """The recipe's real architecture, for timing and tests. Its captions mean nothing."""
        torch.manual_seed(recipe.seed)
        vocabulary = Vocabulary((*CONTROL_TOKENS, *(f"w{i}" for i in range(2, words))), (), (), max_length=20)
        own_width = ({LEARNED: recipe.width, GLOVE: 300} | dict.fromkeys(ALIASES, 768)).get(recipe.embedding, 768)
        encoders = [load_encoder(name, pretrained=False) for name in recipe.encoders]
        decoder = build_decoder(recipe, encoders, vocabulary, min(recipe.embedding_width or own_width, own_width))
        return cls.assemble(recipe, vocabulary, encoders, decoder)


def build_decoder(recipe: Recipe, encoders: Sequence[Encoder], vocabulary: Vocabulary, vector_width: int) -> Decoder:
    shape = DecoderShape(
        words=len(vocabulary.words),
        vector_width=vector_width,
        width=recipe.width,
        pooled_width=sum(encoder.shape[0] for encoder in encoders),
        grid_cells=recipe.grid_side**2,
        grid_channels=sum(encoder.shape[2] for encoder in encoders) if recipe.grid_side else 0,
        dropout=recipe.dropout,
        tied=recipe.decoder == "attend" and recipe.tune_embedding,
    )
    return DECODERS[recipe.decoder](shape)


def decoder_bytes(decoder: Decoder) -> bytes:
    """The decoder as safetensors: its weights in FP16, which halves the file, and the feature statistics in FP32."""
    weights = {name: weight.detach().half() for name, weight in decoder.named_parameters()}  # Tied weights once.
    return save({name: value.cpu() for name, value in (weights | dict(decoder.named_buffers())).items()})
