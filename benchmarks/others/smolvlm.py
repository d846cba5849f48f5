"""SmolVLM-256M-Instruct, set up for speed: one tile, a prompt for a short caption, greedy, one sentence at most.

The OpenVINO pipeline drives Optimum's graphs from a bare loop, which spares it PyTorch's memory and `generate`.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.others import normalised, request, save_in_int8, squeezed
from benchmarks.workers import serve

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Write a short caption for this photo."  # The best of six by CIDEr, on 20 training photos.
MOST_TOKENS = 30
_SIDE, _PATCHES, _IMAGE_TOKENS = 512, 32, 64
_STOPS = ("<end_of_utterance>", ".")


def pixels(photo: Path) -> np.ndarray:
    return normalised(squeezed(photo, _SIDE, Image.Resampling.LANCZOS), [0.5] * 3, [0.5] * 3)


def encoder(exported: Path) -> Any:
    """Optimum's, with fixed shapes."""
    import openvino
    from openvino import opset13 as ops
    from openvino.utils import replace_node

    vision = openvino.Core().read_model(exported / "openvino_vision_embeddings_model.xml")
    image, *masks = (port.node for port in vision.inputs)
    for port, value in zip(masks, (np.ones((1, _PATCHES, _PATCHES), bool), np.arange(_PATCHES**2)[None]), strict=True):
        replace_node(port, ops.constant(value))
    for node in vision.get_ops():
        if node.get_type_name() == "ScaledDotProductAttention":  # One tile has no padding to mask.
            replace_node(node, ops.scaled_dot_product_attention(*node.input_values()[:3]))
    vision = openvino.Model(vision.get_results(), [image])
    vision.reshape([1, 3, _SIDE, _SIDE])
    return vision


def prepare(exported: Path, folder: Path, photos: Sequence[Path]) -> None:
    """INT8 costs the encoder some of what it sees, so it is kept both ways. The decoder scores its last token alone."""
    import openvino
    from openvino import opset13 as ops

    openvino.save_model(encoder(exported), folder / "vision-bf16.xml")
    save_in_int8(encoder(exported), folder / "vision-int8.xml", [pixels(photo) for photo in photos])
    core = openvino.Core()
    language = core.read_model(exported / "openvino_language_model.xml")
    head = language.outputs[0].node.input_value(0).node
    head.input(0).replace_source_output(ops.gather(head.input_value(0), [-1], 1).output(0))
    language.validate_nodes_and_infer_types()
    save_in_int8(language, folder / "language.xml")
    save_in_int8(core.read_model(exported / "openvino_text_embeddings_model.xml"), folder / "embeddings.xml")
    (folder / "tokenizer.json").write_bytes((exported / "tokenizer.json").read_bytes())


class OpenVino:
    def __init__(self, folder: Path, precision: str) -> None:
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.vision, self.embeddings = request(folder / f"vision-{precision}.xml"), request(folder / "embeddings.xml")
        self.language = request(folder / "language.xml")
        self.stops = {self.tokenizer.token_to_id(stop) for stop in _STOPS}

    def __call__(self, photo: Path) -> str:
        return self.answer(self.vision.infer([pixels(photo)])[0], PROMPT)

    def answer(self, seen: np.ndarray, prompt: str) -> str:
        image = f"<fake_token_around_image><global-img>{'<image>' * _IMAGE_TOKENS}<fake_token_around_image>"
        ids = np.array([self.tokenizer.encode(f"<|im_start|>User:{image}{prompt}<end_of_utterance>\nAssistant:").ids])
        vectors = self.embeddings.infer([ids])[0]
        vectors[ids == self.tokenizer.token_to_id("<image>")] = seen[0]
        self.language.reset_state()
        said, length = [], 0
        while len(said) < MOST_TOKENS:
            positions = np.arange(length, length := length + vectors.shape[1])[None]
            feed = {"inputs_embeds": vectors, "position_ids": positions, "beam_idx": np.zeros(1, np.int32)}
            logits = self.language.infer(feed | {"attention_mask": np.ones((1, length), np.int64)}, True, True)[0]
            said.append(int(logits.argmax()))
            if said[-1] in self.stops:
                break
            vectors = self.embeddings.infer([np.array([said[-1:]])])[0]
        return self.tokenizer.decode(said).strip()


def in_pytorch() -> Callable[[Path], str]:
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    processor = AutoProcessor.from_pretrained(MODEL, do_image_splitting=False, size={"longest_edge": _SIDE})
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.bfloat16)
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}
    text = processor.apply_chat_template([turn], add_generation_prompt=True)
    stops = processor.tokenizer.convert_tokens_to_ids(list(_STOPS))

    def caption(photo: Path) -> str:
        feed = processor(text=text, images=[squeezed(photo, _SIDE, Image.Resampling.LANCZOS)], return_tensors="pt")
        ids = model.generate(**feed.to(torch.bfloat16), max_new_tokens=MOST_TOKENS, eos_token_id=stops)
        return processor.decode(ids[0, feed["input_ids"].shape[1] :], skip_special_tokens=True).strip()

    return caption


def load(precision: str | None = None, folder: str = "") -> tuple[str, Callable[[Path], str]]:
    if precision is None:
        return "pytorch bf16", in_pytorch()
    return f"openvino, {precision} encoder, int8 decoder", OpenVino(Path(folder), precision)


if __name__ == "__main__":
    serve(lambda: load(*sys.argv[1:]))
