"""FLOPs, latency, throughput, start-up and memory of every back end, against eager PyTorch."""

from captk.bench.results import Benchmark, Cost, Part, Timing
from captk.bench.run import bench

__all__ = ["Benchmark", "Cost", "Part", "Timing", "bench"]
