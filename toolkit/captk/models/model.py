"""A whole captioner: fused encoders, a decoder and its vocabulary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional

from captk.data.translation import read_translation
from captk.models.decoders import DECODERS
from captk.models.decoders.base import Decoder, DecoderShape, Memory
from captk.models.embeddings import ALIASES, GLOVE, LEARNED
from captk.models.encoders import load_encoder
from captk.models.encoders.adapter import Adapter, keep_layers, merge_adapter
from captk.models.encoders.base import Encoder
from captk.models.naming.namer import Namer
from captk.models.naming.presence import JUDGED_WORDS
from captk.models.search import SearchStep
from captk.store.checkpoint import WEIGHTS, Checkpoint
from captk.store.locate import find_checkpoint
from captk.store.names import SHIPPED_LIST, SHIPPED_VECTORS, Translation, format_names, parse_names
from captk.store.recipe import Recipe
from captk.store.vocabulary import CONTROL_TOKENS, Vocabulary
from captk_engines.bundles.manifest import VECTOR
from captk_engines.decoding.words import words_of
from captk_engines.errors import CaptkError

RANDOM_VOCABULARY = 10_000  # About what all of COCO gives.
_NAMER, _VECTORS = "namer.", "name_vectors."  # How their keys begin in the weights file.
_TRANSLATION = "translation"


class EncoderGraph(nn.Module):
    """Everything that is done once a photo: from uint8 pixels, one tensor for each of `sizes`, to the memory.

    With a namer, what that returns follows the memory. With SigLIP among the encoders, its unit vector comes last.
    """

    def __init__(self, encoders: Sequence[Encoder], decoder: Decoder, recipe: Recipe, namer: Namer | None) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)
        self.decoder = decoder
        self.namer = namer
        self.grey, self.siglip = recipe.grey, recipe.naming_encoder
        self.finding_names = (*(namer.finding_names if namer else ()), *(() if self.siglip is None else (VECTOR,)))
        self.sizes = sorted({encoder.size for encoder in encoders})
        poolings = [encoder.grid_pooling(recipe.grid_side) for encoder in encoders] if recipe.grid_side else []
        self.poolings = nn.ParameterList(nn.Parameter(pooling, requires_grad=False) for pooling in poolings)

    def forward(self, *pixels: Tensor) -> Memory:
        by_size = dict(zip(self.sizes, pixels, strict=True))
        outputs = [encoder(by_size[encoder.size], self.grey) for encoder in self.encoders]  # type: ignore[index]
        pooled = torch.cat([pooled for pooled, _ in outputs], -1)
        grids = [pooling @ tokens for pooling, (_, tokens) in zip(self.poolings, outputs, strict=False)]
        grid = torch.cat(grids, -1) if grids else pooled[:, None, :0]
        vector = () if self.siglip is None else (functional.normalize(outputs[self.siglip][0].float()),)
        return *from_features(self.decoder, self.namer, pooled, grid), *vector


def from_features(decoder: Decoder, namer: Namer | None, pooled: Tensor, grid: Tensor) -> Memory:
    """The decoder's memory of the encoders' features, then all that a namer returns."""
    standardised, grid = decoder.standardise(pooled, grid)
    return *decoder.remember(standardised, grid), *(namer(pooled, standardised) if namer else ())


@dataclass(frozen=True)
class CaptionModel:
    recipe: Recipe
    vocabulary: Vocabulary
    encoder: EncoderGraph
    step: SearchStep

    @classmethod
    def assemble(
        cls,
        recipe: Recipe,
        vocabulary: Vocabulary,
        encoders: Sequence[Encoder],
        decoder: Decoder,
        namer: Namer | None = None,
    ) -> CaptionModel:
        step = search_step(decoder.requires_grad_(False), vocabulary, namer and namer.requires_grad_(False))
        return cls(recipe, vocabulary, EncoderGraph(encoders, step.decoder, recipe, namer).eval(), step.eval())

    @property
    def words(self) -> Sequence[str]:
        """All that a caption may hold, by id."""
        return self.encoder.namer.words if self.encoder.namer else self.vocabulary.words

    def decode(self, ids: Sequence[int]) -> list[str]:
        """As the vocabulary's, with the words of names too."""
        return words_of(ids, self.words)

    @property
    def tags(self) -> Sequence[str]:
        return self.encoder.namer.tagger.words if self.encoder.namer else ()

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> CaptionModel:
        return cls.assemble(checkpoint.record.recipe, checkpoint.record.vocabulary, *load_parts(checkpoint))

    @classmethod
    def with_random_weights(cls, recipe: Recipe, words: int = RANDOM_VOCABULARY) -> CaptionModel:
        """The recipe's real architecture, for timing and tests. Its captions mean nothing."""
        torch.manual_seed(recipe.seed)
        vocabulary = Vocabulary((*CONTROL_TOKENS, *(f"w{i}" for i in range(2, words))), (), (), max_length=20)
        own_width = ({LEARNED: recipe.width, GLOVE: 300} | dict.fromkeys(ALIASES, 768)).get(recipe.embedding, 768)
        encoders = load_encoders(recipe, pretrained=False)
        if recipe.adapter:
            keep_layers(encoders[0], Adapter.from_bytes(find_checkpoint(recipe.adapter).adapter()).layers.tolist())
        elif recipe.adapt_steps and recipe.adapt_layers:
            keep_layers(encoders[0], range(recipe.adapt_layers))
        decoder = build_decoder(recipe, encoders, vocabulary, min(recipe.embedding_width or own_width, own_width))
        return cls.assemble(recipe, vocabulary, encoders, decoder, build_namer(recipe, encoders, vocabulary, decoder))


def load_encoders(recipe: Recipe, pretrained: bool = True) -> list[Encoder]:
    """As they are before any adapter."""
    return [load_encoder(name, pretrained, recipe.registers) for name in recipe.encoders]


def load_parts(checkpoint: Checkpoint) -> tuple[list[Encoder], Decoder, Namer | None]:
    """The decoder is as it was trained, without the slot."""
    record = checkpoint.record
    weights = checkpoint.checked(WEIGHTS, record.weights_sha256)
    encoders = load_encoders(record.recipe)
    merge_adapter(encoders[0], checkpoint.adapter())
    for name, encoder, fingerprint in zip(record.recipe.encoders, encoders, record.fingerprints, strict=True):
        if encoder.fingerprint != fingerprint:
            raise CaptkError(
                f"the weights of encoder {name} are not those that {checkpoint.folder} was trained on; "
                "restore them, or train again"
            )
    decoder = build_decoder(record.recipe, encoders, record.vocabulary, record.vector_width)
    state, namer = load_file(weights), None
    if record.recipe.names:
        with safe_open(weights, "pt") as file:
            names = parse_names(file.metadata()["names"])
        stored = state.pop(_TRANSLATION).numpy().tobytes() if _TRANSLATION in state else b"{}"
        translation = msgspec.json.decode(stored, type=Translation)
        start = _naming_start(record.recipe, encoders)
        judged = len(state.get(f"{_NAMER}presence.visible", ()))
        namer = Namer(
            names, _take(state, _VECTORS), decoder, record.vocabulary, start, record.recipe, judged, translation
        )
        namer.load_state_dict(namer.judge.state_dict(prefix="judge.") | _take(state, _NAMER))
    if decoder.shape.tied:
        state["output.weight"] = state["vectors.weight"]
    decoder.load_state_dict(state)
    return encoders, decoder, namer


def search_step(decoder: Decoder, vocabulary: Vocabulary, namer: Namer | None) -> SearchStep:
    if namer:
        return SearchStep(namer.with_slot(decoder), namer.vocabulary, namer.leads, doubting=bool(namer.presence))
    return SearchStep(decoder, vocabulary)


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


def build_namer(recipe: Recipe, encoders: Sequence[Encoder], vocabulary: Vocabulary, decoder: Decoder) -> Namer | None:
    """An untrained namer with the shipped list, if the recipe asks for names."""
    if not recipe.names:
        return None
    names = parse_names(SHIPPED_LIST.read_text(encoding="utf-8"))
    start, judged = _naming_start(recipe, encoders), min(len(vocabulary.words), JUDGED_WORDS)
    translation = read_translation(recipe.translation) if recipe.translation else {}
    return Namer(names, load_file(SHIPPED_VECTORS), decoder, vocabulary, start, recipe, judged, translation)


def decoder_bytes(decoder: Decoder, namer: Namer | None = None) -> bytes:
    """The weights file: trained weights in FP16, statistics in FP32, and any names with their vectors."""
    weights = {name: weight.detach().half() for name, weight in decoder.named_parameters()}  # Tied weights once.
    weights |= dict(decoder.named_buffers())
    if namer:
        halved = {"codes", *dict(namer.named_parameters())}
        weights |= {_NAMER + key: value.half() if key in halved else value for key, value in namer.state_dict().items()}
        weights |= {_VECTORS + key: value for key, value in namer.vectors.items()}
    tensors = {name: value.cpu().contiguous() for name, value in weights.items()}
    if namer and namer.translation:  # As a tensor: several texts would be saved in any order, and change the hash.
        tensors[_TRANSLATION] = torch.frombuffer(bytearray(msgspec.json.encode(namer.translation)), dtype=torch.uint8)
    return save(tensors, {"names": format_names(namer.names)} if namer else None)


def with_name_vectors(checkpoint: Checkpoint, vectors: Mapping[str, Tensor]) -> bytes:
    """A checkpoint's weights file, with these among its namer's `vectors` and all else as it is."""
    with safe_open(checkpoint.folder / WEIGHTS, "pt") as file:
        added = {_VECTORS + key: value.contiguous() for key, value in vectors.items()}
        return save(load_file(checkpoint.folder / WEIGHTS) | added, file.metadata())


def _naming_start(recipe: Recipe, encoders: Sequence[Encoder]) -> int:
    return sum(encoder.shape[0] for encoder in encoders[: recipe.naming_encoder])


def _take(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): state.pop(key) for key in list(state) if key.startswith(prefix)}
