# Every target sets up what it needs. docs/contributing.md lists them.
#
#   make test                        in .venv, which it makes
#   make test TORCH=torch==2.13.0    the same, with a chosen torch
#   make test PYTHON=python          in an environment that you have
#   make test ARGS="-k viterbi"      with arguments for the program that the target runs

OWN_PYTHON := .venv/bin/python
PYTHON := $(OWN_PYTHON)
TORCH := torch
ARGS :=
OTHER_BUILDS := test-sanitized test-avx512 test-clang test-no-avx
OTHER_PYTHONS := test-floors test-neon test-windows test-macos
ALL_EXTRAS := test,hf,onnx,bench,lint
EXTRAS := $(if $(filter-out demo,$(MAKECMDGOALS)),$(ALL_EXTRAS),demo)

TORCH_WORDS = $(foreach word,$(TORCH),'$(word)')
# Python compiles the few modules that it imports, and keeps them for the tests' subprocesses.
INSTALL = $(PYTHON) -m pip install --no-compile
unexport PYTHONDONTWRITEBYTECODE
# One thread for each worker, or they fight over the cores.
PYTEST = OMP_NUM_THREADS=1 $(PYTHON) -m pytest -q --numprocesses=auto --dist=worksteal
NATIVE_SOURCES = $(shell find csrc tests benchmarks -name '*.h' -o -name '*.c' -o -name '*.cpp' \
                                                    -o -name '*.cu' -o -name '*.cuh')

.PHONY: demo test test-slow test-install $(OTHER_BUILDS) $(OTHER_PYTHONS) fuzz bench bench-taggers
.PHONY: bench-recurrent lint surface environment
.NOTPARALLEL:

demo: environment
	$(PYTHON) examples/demo.py $(ARGS)

test: environment
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: environment
	$(PYTEST) -m slow $(ARGS)

test-install: environment
	$(PYTHON) -m pytest -q tests/install --torch='$(TORCH)' $(ARGS)

$(OTHER_PYTHONS): EXTRAS := $(ALL_EXTRAS),builds
$(OTHER_BUILDS) $(OTHER_PYTHONS): test-%: environment
	$(PYTHON) -m tests.builds $* $(ARGS)

fuzz: environment
	SEQLABEL_FUZZ_SECONDS=600 $(PYTEST) -rP tests/text/test_fuzz.py tests/taggers/test_fuzz.py $(ARGS)

bench: environment
	$(PYTHON) -m benchmarks $(ARGS)

bench-recurrent: environment
	$(PYTHON) -m benchmarks --suite=recurrent $(ARGS)

bench-taggers: environment
	$(PYTHON) -m benchmarks --suite=taggers $(ARGS)

lint: environment
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c "from importlinter.cli import lint_imports_command as lint; lint()" --no-cache
	@$(PYTHON) -c "from clang_format import clang_format; clang_format()" --dry-run --Werror \
	  $(NATIVE_SOURCES)

surface: environment
	$(PYTHON) -m tests.release.surface

# Built without isolation, so that the headers stay in one place and only what changed is compiled.
# The CUDA kernels take the longest, so by default only a torch that sees a card gets them.
BUILD_TOOLS := 'setuptools>=77.0.3' 'pybind11>=2.13' 'ninja>=1.11.1.2' 'apache-tvm-ffi>=0.1.5'
# seqeval has no wheel, and without isolation it is built as version 0.0.0, which pip then refuses.
ISOLATED = $(if $(findstring test,$(EXTRAS)),seqeval)
CUDA_IF_USABLE = $(PYTHON) -c 'import torch; print("" if torch.cuda.is_available() else 0)'
environment: | $(filter $(OWN_PYTHON),$(PYTHON))
	@$(INSTALL) --quiet $(TORCH_WORDS) $(BUILD_TOOLS) $(ISOLATED)
	@echo "Installing seqlabel_fast. The first time, its kernels take a few minutes to compile."
	@SEQLABEL_FAST_CUDA=$${SEQLABEL_FAST_CUDA-$$($(CUDA_IF_USABLE) 2>/dev/null)} \
	  $(INSTALL) --quiet --no-build-isolation --editable '.[$(EXTRAS)]'

$(OWN_PYTHON):
	python3 -m venv .venv
	$(INSTALL) $(TORCH_WORDS)

include cuda.mk
