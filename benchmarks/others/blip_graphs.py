"""BLIP-base as two graphs, with fused attention and with every key and value computed once."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.others import save_in_int8
from benchmarks.others.blip import HEAD_WIDTH, HEADS, LAYERS, START, pixels


def _heads(values: Tensor) -> Tensor:
    return values.reshape(1, -1, HEADS, HEAD_WIDTH).transpose(1, 2)


def _attend(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return scaled_dot_product_attention(_heads(query), keys, values).transpose(1, 2).flatten(2)


class Encoder(nn.Module):
    def __init__(self, blip: nn.Module) -> None:
        super().__init__()
        self.vision, self.readers = blip.vision_model, blip.text_decoder.bert.encoder.layer

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """The photo's keys and values, for each of the decoder's layers."""
        seen = self.vision.embeddings(image)
        for layer in self.vision.encoder.layers:
            query, keys, values = layer.self_attn.qkv(layer.layer_norm1(seen)).chunk(3, -1)
            seen = seen + layer.self_attn.projection(_attend(query, _heads(keys), _heads(values)))
            seen = seen + layer.mlp(layer.layer_norm2(seen))
        seen = self.vision.post_layernorm(seen)
        crossing = [layer.crossattention.self for layer in self.readers]
        return tuple(_heads(project(seen)) for own in crossing for project in (own.key, own.value))


class Step(nn.Module):
    def __init__(self, blip: nn.Module) -> None:
        super().__init__()
        self.text, self.head = blip.text_decoder.bert, blip.text_decoder.cls

    def forward(self, token: Tensor, past: Tensor, *photo: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and this token's keys and values. `past` is (layers, 2, 1, heads, tokens, width)."""
        position = torch.zeros_like(token) + past.shape[4]
        state, latest = self.text.embeddings(input_ids=token, position_ids=position), []
        for index, layer in enumerate(self.text.encoder.layer):
            own, cross = layer.attention, layer.crossattention
            latest.append(torch.stack([_heads(own.self.key(state)), _heads(own.self.value(state))]))
            known = torch.cat([past[index], latest[-1]], 3)
            state = own.output(_attend(own.self.query(state), known[0], known[1]), state)
            state = cross.output(_attend(cross.self.query(state), *photo[2 * index : 2 * index + 2]), state)
            state = layer.output(layer.intermediate(state), state)
        return self.head(state), torch.stack(latest)


@torch.no_grad()
def prepare(folder: Path, photos: Sequence[Path]) -> None:
    import openvino
    from transformers import BlipConfig, BlipForConditionalGeneration

    torch.manual_seed(0)
    config = BlipConfig(text_config={"num_attention_heads": HEADS}, vision_config={"initializer_range": 0.02})
    blip = BlipForConditionalGeneration(config).eval()
    encoder, step, image = Encoder(blip).eval(), Step(blip).eval(), torch.from_numpy(pixels(photos[0]))
    tokens, photo = torch.tensor([[START, 1037]]), encoder(image)
    past = step(tokens[:, :1], torch.zeros(LAYERS, 2, 1, HEADS, 0, HEAD_WIDTH), *photo)[1]
    feed = (tokens[:, 1:], past, *photo)
    torch.testing.assert_close(step(*feed)[0], blip(image, tokens).logits[:, 1:], atol=1e-3, rtol=0)

    def converted(module: nn.Module, example: tuple[Tensor, ...], shapes: list[list[int]]) -> openvino.Model:
        traced = torch.jit.trace(module, example, check_trace=False)
        return openvino.convert_model(traced, example_input=example, input=shapes)

    shapes = [list(tensor.shape) for tensor in feed]
    shapes[1][4] = -1
    graphs = {"encoder": converted(encoder, (image,), [list(image.shape)]), "step": converted(step, feed, shapes)}
    # The photo's keys and values pass in BF16, or each step would convert them again.
    ends = {name: openvino.preprocess.PrePostProcessor(graph) for name, graph in graphs.items()}
    for index in range(len(photo)):
        ends["encoder"].output(index).tensor().set_element_type(openvino.Type.bf16)
        ends["step"].input(2 + index).tensor().set_element_type(openvino.Type.bf16)
    save_in_int8(ends["encoder"].build(), folder / "encoder.xml", [image.numpy()])
    save_in_int8(ends["step"].build(), folder / "step.xml")
