from typing import Annotated

from typer import Option

from captk.cli._options import ModelArgument
from captk_engines.errors import UsageError


def run(
    model: ModelArgument = None,
    fp16: Annotated[bool, Option("--fp16", help="Half precision. This is the default.")] = False,
    int8: Annotated[bool, Option("--int8", help="8-bit products, the rest FP16. Needs captk calibrate.")] = False,
    target: Annotated[str | None, Option(help="rtx2060, or a generation such as sm_86. Default: this GPU.")] = None,
    max_batch: Annotated[int, Option(help="The most photos in one run. More are split.")] = 8,
    max_beam: Annotated[int, Option(help="The widest beam that the engines take.")] = 8,
    workspace: Annotated[int, Option(help="MiB of GPU memory that one layer may use as scratch.")] = 2048,
) -> None:
    """Build TensorRT engines, and print their paths."""
    from captk.deploy.build_engine import build_engine

    if fp16 and int8:
        raise UsageError("--fp16 and --int8 are separate builds; give one of them")
    for path in build_engine(model, "int8" if int8 else "fp16", target, max_batch, max_beam, workspace):
        print(path)
