PYTHON ?= python3
# What pip is asked for. For a V100, try: make demo TORCH=torch==2.10.0
TORCH ?= torch==2.13.0 'triton==3.7.1; sys_platform == "linux"'
VENV ?= .venv
BIN := $(VENV)/bin
# An environment is installed again when TORCH changes.
INSTALLED := $(VENV)/installed-$(firstword $(shell echo $(TORCH) | cksum))
# pip compiles no bytecode, since few modules are ever imported. Python must keep theirs.
unexport PYTHONDONTWRITEBYTECODE
# Tests run in parallel processes, so each keeps to one thread.
ONE_THREAD := OMP_NUM_THREADS=1
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(os.cpu_count(), 8))')
PYTEST := -m pytest -n $(WORKERS) --dist worksteal
# docs/v100.md and .ci/run put nvcc 12.9 here.
ifneq ($(wildcard .cuda/bin/nvcc),)
export CUDA_HOME ?= $(CURDIR)/.cuda
endif

.PHONY: demo quick test test-full test-tritons test-transformers lint cuda gpu-all gpu-test gpu-test-ptx gpu-sanitize gpu-op gpu-train gpu-adapter

demo: $(INSTALLED)-train
	$(BIN)/eal demo

test: $(INSTALLED)-dev
	$(ONE_THREAD) $(BIN)/python $(PYTEST)

QUICK := $(addprefix tests/nmt/,data decoding/test_search.py decoding/test_sentences.py system test_objective.py) \
	tests/kernels/test_values.py tests/kernels/loss/test_values.py
quick: $(INSTALLED)-dev
	$(ONE_THREAD) $(BIN)/python $(PYTEST) $(QUICK) -k 'not triton and not cuda'

test-full: $(INSTALLED)-dev
	$(ONE_THREAD) $(BIN)/python $(PYTEST) --full

# The oldest and the newest supported Triton. Each lies in a folder that goes first on the path.
TRITONS ?= 3.6.0 3.9.0
TRITON_TESTS ?= tests/kernels -k triton
.PHONY: $(TRITONS:%=test-triton-%)
test-tritons: $(TRITONS:%=test-triton-%)
$(TRITONS:%=test-triton-%): test-triton-%: $(VENV)/tritons/%/installed $(INSTALLED)-dev
	$(ONE_THREAD) PYTHONPATH="$(abspath $(<D))" TRITON_INTERPRET=1 $(BIN)/python -m eal_kernels
	$(ONE_THREAD) PYTHONPATH="$(abspath $(<D))" $(BIN)/python $(PYTEST) $(TRITON_TESTS)

# The interpreter of Triton 3.6 needs an older numpy.
$(VENV)/tritons/%/installed: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --upgrade --target $(@D) \
		triton==$* $(if $(filter 3.6.%,$*),'numpy<2.4')
	touch $@

# The oldest transformers that we allow, and one that miscounts labels. `make test` has the newest.
TRANSFORMERS ?= 5.0.0 5.12.1
TRANSFORMERS_TESTS ?= tests/kernels/hf
.PHONY: $(TRANSFORMERS:%=test-transformers-%)
test-transformers: $(TRANSFORMERS:%=test-transformers-%)
$(TRANSFORMERS:%=test-transformers-%): test-transformers-%: $(VENV)/transformers/%/installed $(INSTALLED)-dev
	$(ONE_THREAD) PYTHONPATH="$(abspath $(<D))" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
		$(BIN)/python $(PYTEST) -p xdist $(TRANSFORMERS_TESTS)

$(VENV)/transformers/%/installed: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --no-warn-conflicts --upgrade --target $(@D) \
		transformers==$* 'kernels<0.13'
	touch $@

lint: $(INSTALLED)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.:model $(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED)-%: pyproject.toml | $(BIN)/python
	rm -f $(filter-out $(INSTALLED)-%,$(wildcard $(VENV)/installed-*))
	$(BIN)/python -m pip install --quiet --no-compile $(TORCH) --editable ".[$*]"
	touch $@

# The targets below install nothing. They run the checkout with $(PYTHON) as it is.

cuda:
	$(PYTHON) csrc/build.py

gpu-all:
	$(PYTHON) -m bench.gpu_all --out "$(OUT)"

OP_SUITE := $(wildcard tests/kernels/test_*.py) tests/kernels/loss \
	tests/kernels/cuda/test_tiling.py tests/kernels/cuda/test_launch.py
GPU_TESTS := $(OP_SUITE) tests/kernels/triton/test_precision.py \
	tests/nmt/test_objective.py tests/nmt/training/test_graphs.py \
	tests/nmt/system/test_devices.py tests/nmt/decoding/test_search.py \
	tests/nmt/training/test_ranks.py::test_one_joined_rank_trains_as_a_lone_process_and_only_its_waits_are_long \
	tests/nmt/training/test_train.py::test_the_demo_learns_to_reorder

gpu-test: cuda
	$(PYTHON) -m eal_kernels
	$(ONE_THREAD) $(PYTHON) $(PYTEST) $(GPU_TESTS)

gpu-test-ptx:
	EAL_BUILD_CUDA=1 $(PYTHON) csrc/build.py --oldest-ptx
	$(ONE_THREAD) $(PYTHON) $(PYTEST) $(OP_SUITE) -k cuda; status=$$?; \
		$(PYTHON) csrc/build.py && exit $$status

# Without torch's memory cache, an overrun leaves its allocation and is seen.
gpu-sanitize: cuda
	for tool in memcheck racecheck synccheck; do \
		PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $$tool --error-exitcode 1 \
			--kernel-name kns=forward_kernel --kernel-name kns=_side_kernel --kernel-name kns=loss_kernel \
			$(PYTHON) -m pytest -k cuda tests/kernels/cuda/test_tiling.py tests/kernels/test_layouts.py \
			tests/kernels/test_masks.py tests/kernels/loss/test_values.py || exit 1; \
	done

gpu-op: cuda
	$(PYTHON) -m bench.op

gpu-train: cuda
	$(PYTHON) -m bench.train

gpu-adapter: cuda
	$(PYTHON) -m bench.adapter --size nllb-600m
