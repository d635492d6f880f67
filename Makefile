PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal
BENCHMARKS := $(sort $(wildcard scripts/benchmarks/[!_]*.py))
# It takes as long as all the others, so with -j2 it must start first.
LONGEST := scripts/networks/uci_benchmark.py
REPRODUCTIONS := $(LONGEST) $(filter-out $(LONGEST) $(BENCHMARKS),$(sort $(wildcard scripts/[!_]*/[!_]*.py)))
H100 := build/h100

.PHONY: run test test-slow test-h100 lint docs reproduce benchmark accelerator $(REPRODUCTIONS) $(BENCHMARKS)

run: $(VENV)/.has-library
	$(BIN)/reliability-jax sweep --out results $(ARGS)

test: $(VENV)/.has-test
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(VENV)/.has-test
	$(PYTEST) -m slow $(ARGS)

test-h100: $(VENV)/.has-test $(H100)/.installed
	RELIABILITY_JAX_H100=$(abspath $(H100)) PYTHONPATH=$(abspath $(H100)) JAX_PLATFORMS=cpu \
	JAX_ENABLE_COMPILATION_CACHE=false TF_CPP_MIN_LOG_LEVEL=2 \
	XLA_FLAGS="--xla_gpu_cuda_data_dir=$(abspath $(H100))/nvidia/cuda_nvcc --xla_gpu_autotune_level=0" \
	$(PYTEST) tests/hardware/test_h100.py $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build

# Every script runs, and any failure fails the target. Benchmarks need the cores to themselves.
reproduce: $(VENV)/.has-reproduce
	@$(MAKE) --no-print-directory --keep-going $(REPRODUCTIONS)

benchmark: $(VENV)/.has-benchmark
	@$(MAKE) --no-print-directory --keep-going --jobs 1 $(BENCHMARKS)

$(REPRODUCTIONS) $(BENCHMARKS):
	$(BIN)/python $@ $(ARGS)

accelerator: $(VENV)/.has-library
	$(BIN)/python -u scripts/benchmarks/accelerator.py $(ARGS)

$(VENV)/.has-library: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11 ...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q reliability_jax
	@touch $@

# XLA's GPU compiler, for Linux: 570 MB. It is kept out of the environment, where JAX would load it.
JAXLIB = $(shell sed -n 's/^jaxlib==//p' constraints.txt)
$(H100)/.installed: constraints.txt | $(VENV)/.has-library
	rm -rf $(H100)
	$(INSTALL) --no-deps --target $(H100) \
	jax-cuda12-pjrt==$(JAXLIB) jax-cuda12-plugin==$(JAXLIB) nvidia-cuda-nvcc-cu12==12.9.86
	@touch $@

$(VENV)/.has-%: $(VENV)/.has-library
	$(INSTALL) --editable '.[$*]'
	@touch $@
