# The CUDA kernels' checks; see docs/cuda-checks.md. The first three need nvcc but no card.
GPU_STEPS := $(addprefix gpu-,build check headline tagger test sanitize bench)
.PHONY: test-emulated test-sass check-spills gpu $(GPU_STEPS)

test-emulated: environment
	$(PYTHON) -m pytest -q tests/emulator
	$(PYTHON) -m tests.emulator $(ARGS)

# Pinned, since the interpreter reads their text.
DISASSEMBLERS := build/cuda/disassemblers
$(DISASSEMBLERS): | environment
	$(INSTALL) --quiet --target $@ 'nvidia-cuda-cuobjdump==13.2.*' 'nvidia-cuda-nvdisasm==13.2.*'

test-sass: environment $(DISASSEMBLERS)
	$(PYTHON) -m pytest -q tests/sass
	$(PYTHON) -m tests.sass $(ARGS)

check-spills: environment
	$(PYTHON) -m pytest -q tests/gpu/strict_build.py

# These install nothing, so they take the Python at hand: the one whose torch sees the card.
GPU_PYTHON ?= python3
GPU = exec $(GPU_PYTHON) -m tests.gpu "$${OUT:-build/gpu}"

gpu:
	@$(GPU) all $(ARGS)

$(GPU_STEPS): gpu-%:
	@$(GPU) $* $(ARGS)
