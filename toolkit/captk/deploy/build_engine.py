"""`build_engine`: from a model to TensorRT engines in its bundle."""

from pathlib import Path

from captk.deploy.export import find_bundle
from captk.store.locate import Model, find_folder
from captk_engines.building.engines import add_engines
from captk_engines.building.plan import Limits, plan_build
from captk_engines.cuda.driver import present_gpu
from captk_engines.errors import CaptkError, UsageError
from captk_engines.progress import log


def build_engine(
    model: Model = None,
    precision: str = "fp16",
    target: str | None = None,
    max_batch: int = Limits.max_batch,
    max_beam: int = Limits.max_beam,
    workspace: int = Limits.workspace,
) -> list[Path]:
    """Build the encoder's and the step's engines, exporting first if need be, and return their paths.

    `target` is "rtx2060" or a generation such as "sm_86". Without it they are for this machine's GPU, or for the
    RTX 2060 if it has none. `workspace` is in MiB.
    """
    if precision not in ("fp16", "int8"):
        raise UsageError(f"engines are built in fp16 or int8, not {precision}")
    limits = Limits(max_batch, max_beam, workspace)
    find_folder(model)  # A misspelt model is reported before anything about the machine.
    plan = plan_build(target, limits)
    try:
        import polygraphy  # noqa: F401

        from captk_calibration.variants import ensure_gpu_variant
    except ImportError as error:
        raise CaptkError(f"building engines needs {error.name}, which this lean install lacks; install it") from error
    if target is None and present_gpu() is None:
        log.info(
            "there is no GPU here, so the engines are for the RTX 2060 (sm_75); they are probed on first use there"
        )
    bundle, variant = ensure_gpu_variant(find_bundle(model).folder, precision)
    return add_engines(bundle, variant, plan)
