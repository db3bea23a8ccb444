# The CUDA kernels' checks; see docs/cuda-checks.md. The first two need nvcc but no card.
GPU_STEPS := $(addprefix gpu-,build check headline tagger test sanitize bench)
.PHONY: test-emulated check-spills gpu $(GPU_STEPS)

test-emulated: environment
	$(PYTHON) -m pytest -q tests/emulator
	$(PYTHON) -m tests.emulator $(ARGS)

check-spills: environment
	$(PYTHON) -m pytest -q tests/gpu/strict_build.py

# These install nothing, so they take the Python at hand: the one whose torch sees the card.
GPU_PYTHON ?= python3
GPU = exec $(GPU_PYTHON) -m tests.gpu "$${OUT:-build/gpu}"

gpu:
	@$(GPU) all $(ARGS)

$(GPU_STEPS): gpu-%:
	@$(GPU) $* $(ARGS)
