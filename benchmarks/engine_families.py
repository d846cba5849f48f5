"""Does each encoder build for the RTX 2060? Exports it with random weights, converts it to FP16 and builds for sm_75.

    python benchmarks/engine_families.py              # the paper's encoders
    python benchmarks/engine_families.py --smallest   # the smallest member of each family
    python benchmarks/engine_families.py swin-l+pvt-b5 siglip-b

Needs TensorRT-RTX, and no GPU. Prints a Markdown table, and exits with 1 if any build failed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from captk.deploy.build_engine import build_engine
from captk.deploy.export import write_model
from captk.models.encoders.names import split_fusion
from captk.models.model import CaptionModel
from captk.store.recipe import load_recipe
from captk_engines.errors import CaptkError

PAPER = (
    *("vgg16", "resnet50", "vit-b16", "dino-resnet50", "dino-vit-s8", "dino-vit-s16", "dino-vit-b8", "dino-xcit-m24"),
    *("pvt-b5", "xcit-l", "swin-l"),
)
SMALLEST = (
    *("resnet18", "vit_tiny_patch16_224", "pvt_v2_b0", "swin_tiny_patch4_window7_224", "xcit_nano_12_p16_224"),
    *("xcit_nano_12_p8_224", "dinov2-s@140", "vgg11"),
)


def engine_sizes(encoders: str, decoder: str) -> list[int]:
    recipe = load_recipe("paper", encoders=split_fusion(encoders), decoder=decoder)
    with tempfile.TemporaryDirectory() as scratch:
        bundle = write_model(CaptionModel.with_random_weights(recipe), Path(scratch, "bundle"))
        return [path.stat().st_size for path in build_engine(bundle.folder, "fp16", "rtx2060")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("encoders", nargs="*")
    parser.add_argument("--smallest", action="store_true")
    parser.add_argument("--decoder", default="merge")
    arguments = parser.parse_args()
    failed = False
    print("| Encoder | Encoder engine | Step engine |\n|---|---|---|")
    for name in arguments.encoders or (SMALLEST if arguments.smallest else PAPER):
        try:
            cells = [f"{size / 1e6:.0f} MB" for size in engine_sizes(name, arguments.decoder)]
        except CaptkError as error:
            failed, cells = True, [f"failed: {error}", ""]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
