PYTHON ?= python3
VENV := .venv
TPU_STACK_VENV := .venv-tpu-stack
JAX_STACK_VENV := .venv-jax-stack
JAX_TPU_VENV := .venv-jax-tpu
PYTEST := -m pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile --no-loadscope-reorder

# Through the environment, so that no character in the path means anything to the shell.
export IMAGES
# Tests start many processes, and each would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-tpu-stack test-jax-stack lint bench tpu-memory fuzz

setup: $(VENV)/.installed

demo: setup
	$(VENV)/bin/tfrk demo $${IMAGES:+"$$IMAGES"}

test: setup
	$(VENV)/bin/python $(PYTEST)

test-tpu-stack: $(TPU_STACK_VENV)/.installed
	$(TPU_STACK_VENV)/bin/python $(PYTEST)

test-jax-stack: $(JAX_STACK_VENV)/.installed
	$(JAX_STACK_VENV)/bin/python $(PYTEST)

lint: setup
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: setup
	$(VENV)/bin/python -m benchmarks $(ROWS)

tpu-memory: $(JAX_TPU_VENV)/.installed
	$(JAX_TPU_VENV)/bin/python -m benchmarks.tpu_memory

fuzz: setup
	$(VENV)/bin/pip install --quiet 'atheris>=3.0'
	$(VENV)/bin/python -m fuzz

# pip would compile the bytecode on one core. Like pip, we pass over files that don't compile.
$(VENV)/.installed: constraints/latest.txt setup.py
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --constraint $< --editable '.[tensorflow,dask,dev]'
	$(@D)/bin/python -W ignore -m compileall -qq -j 0 $(@D)/lib || true
	touch $@

# Made afresh, because TensorFlow's builds overwrite each other. It gets the pins and nothing else,
# which leaves out libtpu: that asks a cloud's metadata server when it loads. Without it, this
# build runs on the CPU.
$(TPU_STACK_VENV)/.installed: constraints/tpu.txt setup.py
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-deps --requirement $< --editable .
	touch $@

# No TensorFlow. docs/contributing.md says how pip comes by PyTorch's CPU build.
$(JAX_STACK_VENV)/.installed: constraints/jax.txt setup.py
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --constraint $< --editable '.[jax,torch,dev]' \
		accelerate grain lightning torchdata
	touch $@

# With the TPU compiler, libtpu, which the tests' environments must not have.
$(JAX_TPU_VENV)/.installed: constraints/jax.txt setup.py
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --constraint $< --editable '.[jax]' 'jax[tpu]'
	touch $@
