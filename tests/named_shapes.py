"""A small model with names. A tiny encoder stands in for SigLIP, and vectors fitted to its colours for the names'."""

import json
import shutil

import numpy as np
import pytest

import captk
from captk.store.names import Name, format_names
from captk_engines.images import load_pixels
from tests import shapes

TAUGHT = {"red": "apple", "blue": "whale"}  # Only these colours are trained on.
NAMES = {
    "red": Name("an apple", "apples", -1, "food", 0),
    "blue": Name("a whale", "whales", -1, "animal", 0),
    "green": Name("a green sea turtle", "green sea turtles", 4, "animal", 0),
    "yellow": Name("a chart", "", -1, "picture", 0),
    None: Name("an animal", "animals", -1, "animal", -50),
}


def english(colour, ground):
    return [f"a big {TAUGHT[colour]} lying on a {ground} floor"] * 2 + [f"a {TAUGHT[colour]} near a tusk"]


def write_bundle(folder, encoder, describe=english, **changes):
    import torch
    from safetensors.torch import save_file

    from captk.models.encoders import load_encoder

    work = folder.parent
    shutil.rmtree(work, ignore_errors=True)
    (work / "images").mkdir(parents=True)
    rows = []
    for seed, (colour, ground) in enumerate([(colour, ground) for colour in TAUGHT for ground in shapes.GROUNDS] * 12):
        shapes.draw(colour, ground, seed).save(work / "images" / f"{seed}.png")
        rows += [{"file_name": f"{seed}.png", "caption": caption} for caption in describe(colour, ground)]
    (work / "captions.json").write_text(json.dumps(rows))

    shown = [(colour, ground, seed) for colour in shapes.COLOURS for ground in shapes.GROUNDS for seed in range(24)]
    pixels = np.stack([load_pixels(shapes.draw(*each), [64])[0] for each in shown])
    seen = torch.nn.functional.normalize(load_encoder(encoder)(torch.from_numpy(pixels))[0]).double()
    wanted = torch.tensor([[0.2 * (colour == each[0]) for colour in NAMES] for each in shown]).double()
    ridge = seen.T @ seen + 1e-4 * torch.eye(seen.shape[1])
    vectors = torch.linalg.solve(ridge, seen.T @ wanted).T.float().contiguous()
    scales, width = vectors.abs().amax(1, keepdim=True).clamp(min=1e-6) / 127, vectors.shape[1]
    no_styles = -seen.float().mean(0).repeat(2, 1)
    tensors = {"levels": (vectors / scales).round().to(torch.int8), "scales": scales, "styles": no_styles}
    tensors["colours"] = torch.zeros(14, width)  # No colour leads, but every runtime gets their operators.
    save_file(tensors | {"basis": torch.eye(width), "centre": torch.zeros(width)}, work / "vectors.safetensors")
    (work / "names.tsv").write_text(format_names([*NAMES.values()]))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("captk.store.recipe.NAMING_ENCODER", encoder.partition("=")[0])
        patch.setattr("captk.models.model.SHIPPED_LIST", work / "names.tsv")
        patch.setattr("captk.models.model.SHIPPED_VECTORS", work / "vectors.safetensors")
        captk.train(work / "captions.json", work / "checkpoint", shapes.tiny_recipe([encoder], names=True, **changes))
        (work / "names.tsv").unlink()  # A checkpoint holds its own names.
        return captk.export(work / "checkpoint", folder).folder


def write_examples(folder, colours, count=6):
    """A subfolder for each name, of boxes of its colour on white."""
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for seed in range(count):
            shapes.draw(colour, "white", 100 + seed).save(folder / name / f"{colour}-{seed}.png")
    return folder


def write_taught_bundle(folder, encoder, naming_bundle):
    work = folder.parent
    shutil.rmtree(work, ignore_errors=True)
    examples = write_examples(work / "examples", {"the Acme Rocket 3000 Mk II": "green", "Émile": "blue"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("captk.store.recipe.NAMING_ENCODER", encoder.partition("=")[0])
        return captk.export(
            captk.teach(examples, model=naming_bundle, out=work / "checkpoint").checkpoint.folder, folder
        ).folder
