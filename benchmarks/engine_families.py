"""Does each encoder build for the RTX 2060, and is its attention fused? Exports it with random weights, builds for
sm_75, and counts the kernels for one photo in the builder's verbose log.

    python benchmarks/engine_families.py              # the paper's encoders
    python benchmarks/engine_families.py --smallest   # the smallest member of each family
    python benchmarks/engine_families.py swin-l+pvt-b5 siglip-b

Needs TensorRT-RTX, and no GPU. Prints a Markdown table, and exits with 1 if any build failed.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from captk.deploy.bundles import write_model
from captk.models.model import CaptionModel
from captk.store.locate import SAMPLES
from captk.store.recipe import load_recipe
from captk_calibration.calibrate import calibrate_bundle
from captk_calibration.graph import load_graph
from captk_calibration.variants import ensure_gpu_variant
from captk_engines.building.engines import build_graph
from captk_engines.building.plan import Limits, plan_build
from captk_engines.errors import CaptkError

PAPER = (
    *("vgg16", "resnet50", "vit-b16", "dino-resnet50", "dino-vit-s8", "dino-vit-s16", "dino-vit-b8", "dino-xcit-m24"),
    *("pvt-b5", "xcit-l", "swin-l"),
)
SMALLEST = (
    *("resnet18", "vit_tiny_patch16_224", "pvt_v2_b0", "swin_tiny_patch4_window7_224", "xcit_nano_12_p16_224"),
    *("xcit_nano_12_p8_224", "dinov2-s@140", "vgg11"),
)


def measure(encoders: str, decoder: str) -> list[str]:
    recipe = load_recipe("paper", encoders=[encoders], decoder=decoder)
    with tempfile.TemporaryDirectory() as scratch:
        folder, log = Path(scratch, "bundle"), Path(scratch, "log")
        write_model(CaptionModel.with_random_weights(recipe), folder)
        calibrate_bundle(folder, SAMPLES, tune=False)
        cells = []
        for precision in ("fp16", "int8"):
            bundle, variant = ensure_gpu_variant(folder, precision)
            graph, plan = bundle.file(variant.encoder), plan_build("rtx2060", Limits())
            size = len(build_graph(graph, bundle.manifest.tensors.pixels, plan, log))
            # The name, kind and first input's type of each kernel in the second profile.
            kernels = re.findall(
                r"Name: (.*?_myl1_\d+), LayerType: (\w+), Inputs: \[ .*?Datatype: (\w+)", log.read_text()
            )
            cells.append(f"{size / 1e6:.0f} MB")
            if precision == "fp16":
                softmaxes = sum(node.op_type == "Softmax" for node in load_graph(graph).graph)
                cells.append(f"{sum('_gemm_mha' in name for name, _, _ in kernels)} of {softmaxes}")
            else:
                cells.append(str(sum(dtype == "Int8" for _, kind, dtype in kernels if kind != "kgen")))
        return cells


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("encoders", nargs="*")
    parser.add_argument("--smallest", action="store_true")
    parser.add_argument("--decoder", default="merge")
    arguments = parser.parse_args()
    failed = False
    print("| Encoder | FP16 engine | Attention fused | INT8 engine | INT8 kernels |\n|---|---|---|---|---|")
    for name in arguments.encoders or (SMALLEST if arguments.smallest else PAPER):
        try:
            cells = measure(name, arguments.decoder)
        except CaptkError as error:
            failed, cells = True, [f"failed: {error}", "", "", ""]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
