"""Runs the CUDA sources on the CPU, under checkers. docs/cuda-checks.md says how."""
