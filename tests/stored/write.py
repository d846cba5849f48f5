"""Write what a release stores, from a tiny model, for `test_stored.py`. Run it once, with that release's code:

    PYTHONPATH=$R/toolkit:$R/engines:$R/export:$R/calibration python -m tests.stored.write tests/stored/RELEASE

Checkpoints and bundles name other folders by their full path, so the files are written in WRITTEN_IN, and copied.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from tests import shapes

WRITTEN_IN = "/tmp/captk-stored"


def write_encoder(folder):
    import torch
    from transformers import ViTConfig, ViTModel

    torch.manual_seed(0)
    sizes = {"image_size": 32, "patch_size": 8, "hidden_size": 32, "intermediate_size": 32}
    ViTModel(ViTConfig(**sizes, num_hidden_layers=1, num_attention_heads=2)).save_pretrained(folder)
    processor = {"size": 32, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))


def write_files():
    import captk

    dataset = shapes.write_dataset(Path("shapes"))
    write_encoder(Path("encoder"))
    settings = {"width": 64, "embedding_width": 16, "grid": 2, "epochs": 12, "dropout": 0.05, "learning_rate": 6e-3}
    captk.train(dataset, "checkpoint", captk.load_recipe(encoders=["encoder"], **settings))
    captk.calibrate(dataset, "checkpoint")
    shutil.rmtree("cache")  # So that the bundle lacks the GPU variants, which would double its size.
    captk.export("checkpoint", "bundle")
    Path("album").mkdir()
    for colour in shapes.COLOURS:
        for ground in shapes.GROUNDS:
            shapes.draw(colour, ground, seed=99).save(f"album/{colour}-{ground}.png", optimize=True)
    Path("album/empty.jpg").touch()
    for out, n_best in (("captions.jsonl", 1), ("captions.csv", 2)):
        list(captk.caption_files(["album"], "bundle", precision="fp32", out=out, n_best=n_best))
    print(f"written by {captk.__file__}")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    Path(WRITTEN_IN).mkdir()
    os.chdir(WRITTEN_IN)
    os.environ["CAPTK_CACHE"] = f"{WRITTEN_IN}/cache"
    write_files()
    shutil.copytree(".", target, ignore=shutil.ignore_patterns("cache", "shapes", "curves.png", "*.lock"))
    shutil.rmtree(WRITTEN_IN)
