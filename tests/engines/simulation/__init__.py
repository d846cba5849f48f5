"""A simulated RTX 2060: stand-ins for the CUDA driver and for each GPU runtime, under the real back-end code.

The graphs run on the CPU, with FP16's rounding. This shows that captk's calls are in order. It says nothing about
NVIDIA's kernels or about speed.
"""
