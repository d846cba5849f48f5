"""Builds one engine through Polygraphy, as a process of its own.

Polygraphy settles on one TensorRT when it is imported, and writes its log to stdout. A builder that crashes or runs
out of memory should also cost the user no more than a line.
"""

import sys
from pathlib import Path
from typing import Any

import msgspec

from captk_engines.building.plan import USUAL_BEAM, Plan
from captk_engines.flavours import RTX, import_tensorrt
from captk_engines.manifest import TensorSpec

PHASE = "captk phase: "  # Begins each line of progress.


class Job(msgspec.Struct, frozen=True):
    plan: Plan
    inputs: tuple[TensorSpec, ...]
    graph: str
    engine: str
    timing_cache: str


def build(job: Job) -> None:
    import polygraphy.config

    plan, limits = job.plan, job.plan.limits
    polygraphy.config.USE_TENSORRT_RTX = plan.flavour == RTX
    from polygraphy.backend import trt as loaders
    from polygraphy.backend.tensorrt_rtx import CreateConfigRTX

    trt = import_tensorrt(plan.flavour)
    profile = loaders.Profile()
    for spec in job.inputs:
        # Kernels are chosen for the middle shape: one photo, where latency is felt.
        profile.add(
            spec.name, spec.sized(1, 1), spec.sized(1, USUAL_BEAM), spec.sized(limits.max_batch, limits.max_beam)
        )
    settings = {
        "profiles": [profile],
        "memory_pool_limits": {trt.MemoryPoolType.WORKSPACE: limits.workspace << 20},
        "progress_monitor": _monitor(trt),
    }
    if plan.flavour == RTX:  # It times nothing, and so has no timing cache: it compiles kernels on the card.
        target = {"use_gpu": True} if plan.gpu else {"compute_capabilities": [divmod(plan.capability, 10)]}
        config, timing_cache = CreateConfigRTX(**target, **settings), None
    else:
        config, timing_cache = loaders.CreateConfig(load_timing_cache=job.timing_cache, **settings), job.timing_cache
    network = loaders.NetworkFromOnnxPath(job.graph, strongly_typed=True)
    engine = loaders.engine_bytes_from_network(network, config, save_timing_cache=timing_cache)
    Path(job.engine).write_bytes(engine)


def _monitor(trt: Any) -> Any:
    class Monitor(trt.IProgressMonitor):
        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            pass

        def step_complete(self, phase_name: str, step: int) -> bool:
            print(f"{PHASE}{phase_name}", flush=True)
            return True

        def phase_finish(self, phase_name: str) -> None:
            pass

    return Monitor()


if __name__ == "__main__":
    build(msgspec.json.decode(sys.argv[1], type=Job))
