"""Runs the machine code that nvcc makes, in an interpreter. docs/cuda-checks.md says how."""
