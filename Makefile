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
# docs/gpu.md and .ci/run put nvcc 12.9 here.
ifneq ($(wildcard .cuda/bin/nvcc),)
export CUDA_HOME ?= $(CURDIR)/.cuda
endif

.PHONY: demo quick test test-full test-tritons test-transformers lint cuda gpu-test gpu-test-ptx gpu-sanitize gpu-op gpu-train gpu-adapter

demo: $(INSTALLED)-train
	$(BIN)/eal demo

test: $(INSTALLED)-dev
	$(ONE_THREAD) $(BIN)/python $(PYTEST)

QUICK := $(addprefix tests/nmt/,data decoding/test_search.py translation/test_sentences.py system test_objective.py) \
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
TRANSFORMERS_TESTS ?= tests/kernels/hf tests/nmt/export/test_modeling_rotary.py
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

OP_SUITE := $(wildcard tests/kernels/test_*.py) tests/kernels/loss \
	tests/kernels/cuda/test_tiling.py tests/kernels/cuda/test_launch.py
GPU_TESTS := $(OP_SUITE) tests/kernels/triton/test_precision.py \
	tests/nmt/test_objective.py tests/nmt/training/test_graphs.py tests/nmt/training/test_self_check.py \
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

CHECKOUT = PYTHONPATH="$(CURDIR)/model$${PYTHONPATH:+:$$PYTHONPATH}"

gpu-op: cuda
	$(CHECKOUT) $(PYTHON) -m bench.op

gpu-train: cuda
	$(CHECKOUT) $(PYTHON) -m bench.train

gpu-adapter: cuda
	$(CHECKOUT) $(PYTHON) -m bench.train.adapter --size nllb-600m

# `make gpu-all OUT=FOLDER`. Each step is a target, such as `make step-loss OUT=FOLDER`.

# A GPU that nvidia-smi shows is used, or step-machine fails. The smallest and oldest one counts.
least = $(shell nvidia-smi --query-gpu=$(1) --format=csv,noheader,nounits 2>/dev/null | grep '^[0-9]' | sort -n | head -1)
DEVICE := $(if $(filter GPU,$(shell nvidia-smi -L 2>/dev/null)),cuda,cpu)
on_gpu = $(if $(filter cuda,$(DEVICE)),$(1),$(2))
with_40_gb = $(if $(call on_gpu,$(shell test 0$(call least,memory.total) -ge 40000 && echo yes)),$(1),$(2))
# Each architecture costs a compilation. Every nvcc has 7.5, and newer GPUs run 9.0's PTX.
ARCHITECTURE = $(shell printf '%s\n' $(or $(call least,compute_cap),7.5) 9.0 | sort -n | head -1)+PTX
TEST_SECONDS ?= 240
STEP_SECONDS ?= $(call on_gpu,150,600)
STEP_TESTS ?= $(call on_gpu,$(GPU_TESTS),tests/nmt/test_objective.py)

RECORD_STEPS = $(PYTHON) -m bench.gpu_all "$(OUT)"
# In its command, {} is a folder for a JSON file or pytest's report.
step = $(call on_gpu,,CUDA_VISIBLE_DEVICES=) $(RECORD_STEPS) run $(@:step-%=%) $(or $(1),$(STEP_SECONDS)) $(PYTHON)
OP_BENCH = -m bench.op --device $(DEVICE) --judged --seconds 0.3 --out {}
TRAIN_BENCH = -m bench.train --device $(DEVICE) --deadline $(STEP_SECONDS) --json {}/race.json
WARMING = TORCHINDUCTOR_COMPILE_THREADS=1 $(step) $(OP_BENCH) --compile-only

WARM_LOSSES := $(foreach shape,32k 256k,$(addsuffix -$(shape),step-warm-two_pass_loss step-warm-linear_cross_entropy))
WARM_STEPS := step-warm-mixup $(WARM_LOSSES)
TIMED_STEPS := step-loss step-mixup step-update step-adapter step-search
.PHONY: gpu-all gpu-warm step-machine step-build step-check step-tests $(WARM_STEPS) $(TIMED_STEPS)
.SILENT: gpu-all gpu-warm step-machine step-build step-check step-tests $(WARM_STEPS) $(TIMED_STEPS)
STEPS = $(MAKE) --no-print-directory --keep-going

# Untimed steps run side by side if they fit on the GPU. A timed one always runs alone.
gpu-all:
	$(RECORD_STEPS) clear
	$(STEPS) step-machine
	-$(STEPS) --old-file=step-machine $(call with_40_gb,--jobs $(WARM_STEPS),--jobs=1) step-check step-tests
	-$(STEPS) --jobs=1 $(TIMED_STEPS)
	$(RECORD_STEPS) summary

step-machine:
	$(step) -m bench.gpu_all.machine $(DEVICE)

# With no library the other backends can still be checked.
step-build:
	-TORCH_CUDA_ARCH_LIST=$(ARCHITECTURE) $(step) csrc/build.py

step-check: step-machine step-build
	$(step) -m eal_kernels

step-tests: step-machine step-build
	$(ONE_THREAD) $(call step,$(TEST_SECONDS)) $(PYTEST) -q --tb=short --disable-warnings \
		--continue-on-collection-errors --junitxml={}/tests.xml $(STEP_TESTS)

# Fills the caches of Triton and torch.compile, which would otherwise take most of the timed steps.
gpu-warm:
	$(STEPS) --jobs=$(call with_40_gb,5,1) $(WARM_STEPS)

step-warm-mixup:
	$(WARMING) --ops mixup

$(WARM_LOSSES): step-warm-%:
	$(WARMING) --ops loss --calls $(word 1,$(subst -, ,$*)) --shapes $(word 2,$(subst -, ,$*))

step-loss:
	$(step) $(OP_BENCH) --ops loss --shapes $(call on_gpu,32k 256k,4k)

step-mixup:
	$(step) $(OP_BENCH) --ops mixup

step-update:
	$(step) $(TRAIN_BENCH) --parts train --presets $(call on_gpu,tiny base,tiny --rounds 3)

step-adapter:
	$(step) -m bench.train.adapter --device $(DEVICE) --json {}/adapter.json --rounds 5 --families m2m_100 \
		--size $(call with_40_gb,nllb-600m,$(call on_gpu,nllb-vocabulary,tiny))

step-search:
	$(step) $(TRAIN_BENCH) --parts decode --presets $(call on_gpu,base,tiny) --rounds 2
