# `make demo` and `make test` set everything up from a fresh clone.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Where scripts/install-tools.sh puts what it takes from conda-forge.
TOOLS := $(CURDIR)/.tools
export PATH := $(TOOLS)/verilator/bin:$(TOOLS)/yosys/bin:$(TOOLS)/actionlint/bin:$(TOOLS)/ccache/bin:$(PATH)

.PHONY: demo train test quick lint goldens bench bench-cores bench-vulkan gpu-check gpu-bundle fuzz faults schedules calibrate
.PHONY: conformance fuzz-onnx minilm torch-models quantised-models
.PHONY: resnet bench-resnet bench-each bench-mobile bench-sweep cells fpga
.PHONY: workflows synth formal isa digits simulator vulkan ptxas browser fst clean

demo: .venv/base simulator
	$(BIN)/python examples/classify_digits.py

# OPTIONS="--target tpu" trains on the other core.
train: .venv/base simulator
	$(BIN)/python examples/train_digits.py $(OPTIONS)

# OPTIONS="--depth 50 --size 160" tries another network or size.
resnet: .venv/resnet simulator
	$(BIN)/python -m examples.classify_cat $(OPTIONS)

# The tests build many cores, which share much of their code, and start many processes, which should share bytecode.
test: lint .venv/dev-torch vulkan ptxas browser fst
	@scripts/install-tools.sh ccache
	OBJCACHE=ccache PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist worksteal

# The tests that start processes, drive a browser, fuzz or build further cores are left to `make test`.
SLOW_TESTS := tests/project tests/fuzz tests/regressions tests/golden tests/hw tests/tools/pages tests/support/test_jobs.py \
  tests/tools/cli/test_commands.py tests/tools/cli/test_each.py tests/tools/sweep/test_processes.py \
  tests/backends/test_models.py tests/backends/cuda tests/dialects/test_tiny.py tests/frontends/torch \
  tests/frontends/language/test_convolution.py tests/frontends/onnx/test_conformance.py \
  tests/frontends/onnx/test_fuzzer.py tests/runtime/test_growth.py
quick: lint vulkan ptxas fst
	$(BIN)/pytest -q -n 2 --dist worksteal $(addprefix --ignore=,$(SLOW_TESTS))

lint: .venv/dev simulator
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p accy
	$(BIN)/mypy bench examples scripts
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_rtl.py lint

# Rewrites the expected diagnostics. Read the diff.
goldens: .venv/dev
	$(BIN)/pytest tests/golden --update-goldens

bench: bench-cores bench-resnet bench-each bench-mobile bench-sweep bench-vulkan

bench-resnet: .venv/resnet simulator
	$(BIN)/python -m bench.resnet $(OPTIONS)

# TFLITE is a folder of .tflite files. docs/BENCHMARKS.md says where those of its table are published.
ifdef TFLITE
bench-mobile: .venv/dev .tools/vela simulator
	$(BIN)/python -m bench.mobile --vela .tools/vela/bin/vela '$(TFLITE)'
else
bench-mobile:
	@echo "The mobile networks are left out: give their folder as TFLITE=FOLDER. See docs/BENCHMARKS.md."
endif

bench-each: .venv/resnet
	$(BIN)/python -m bench.each

bench-sweep: .venv/resnet
	$(BIN)/python -m bench.sweep

bench-vulkan: .venv/dev vulkan
	$(PIP) --editable '.[bench]'
	$(BIN)/python -m bench.vulkan

# It needs an NVIDIA GPU. PYTHON's PyTorch, if it has one, is the benchmark's peer.
# OPTIONS="hopper benchmark" runs only those steps, and OPTIONS=--rehearse needs no GPU.
gpu-check:
	$(PYTHON) scripts/gpu_check.py $(OPTIONS)

# Gathers into .tools/gpu-bundle what gpu-check needs on a machine with no network. OPTIONS="--python 3.13" for another.
gpu-bundle:
	$(PYTHON) scripts/gpu_bundle.py $(OPTIONS)

bench-cores: .venv/base .tools/scalesim simulator
	$(BIN)/python -m bench --scalesim .tools/scalesim/bin/python

# Many more programs than `make test` tries. Without SEED, they are fresh ones.
PROGRAMS ?= 5000
fuzz: .venv/dev simulator vulkan ptxas
	$(BIN)/accy-fuzz --programs $(PROGRAMS) --fail-fast $(if $(SEED),--seed $(SEED))

faults: .venv/dev simulator vulkan ptxas
	@scripts/install-tools.sh ccache
	@mkdir -p build
	OBJCACHE=ccache $(BIN)/python -m accy.fuzz.plant --log build/faults.json $(FAULTS) $(if $(SEED),--seed $(SEED))

# Many more ONNX models than `make test` tries, and then the faults that are planted in the importer.
MODELS ?= 50000
fuzz-onnx: .venv/dev
	$(BIN)/python -m accy.fuzz.onnx.command --models $(MODELS) $(if $(SEED),--seed $(SEED))
	$(BIN)/python -m accy.fuzz.onnx.plant

# Many more of Hopper's schedules than `make test` tries, and larger products.
SEEDS ?= 1 2 3 4 5
schedules: .venv/dev ptxas .tools/ptxas-12.0
	PATH=$(TOOLS)/ptxas-12.0/nvidia/cuda_nvcc/bin:$$PATH $(BIN)/pytest -q tests/backends/cuda/test_schedules.py -k spill
	for seed in $(SEEDS); do \
	  $(BIN)/pytest -qs tests/backends/cuda/test_schedules.py -k drawn --draws 100 --draw-seed $$seed --largest 2048 || exit; \
	done
	$(BIN)/pytest -q tests/backends/cuda/test_schedules.py -k each_cluster --largest 2048

# ONNX's own cases, which `make test` runs on ref.
conformance: .venv/dev vulkan
	$(BIN)/pytest -qs tests/frontends/onnx/test_conformance.py --onnx-target vulkan

# It downloads the model, of 90 MB.
minilm: .venv/dev vulkan
	$(BIN)/python scripts/minilm.py

# It downloads five models, of 1.3 GB in all. OPTIONS="vit lstm" imports only those.
torch-models: .venv/models
	$(BIN)/python -m bench.pytorch $(OPTIONS)

# It downloads four models. OPTIONS="minilm resnet" measures only those.
quantised-models: .venv/models .venv/resnet
	$(BIN)/python -m bench.quantiser $(OPTIONS)

# Runs kernels that Triton compiled in the PTX emulator.
calibrate: .venv/base
	$(PIP) --editable '.[calibrate]'
	$(BIN)/python scripts/calibrate.py

workflows:
	@scripts/install-tools.sh actionlint
	actionlint

synth: .venv/base
	@scripts/install-tools.sh yosys
	$(BIN)/python scripts/check_rtl.py costs
	$(BIN)/python scripts/check_rtl.py synth

# Proves the queues, the memory port and the window, and that each proof fails on a planted mistake.
formal: .venv/base
	@scripts/install-tools.sh yosys
	$(PIP) --editable '.[formal]'
	$(BIN)/python scripts/prove.py $(PROOFS)

# Yosys's cell counts for each array size, or for SIZES="4 8".
cells: .venv/base
	@scripts/install-tools.sh yosys
	$(BIN)/python scripts/check_rtl.py cells $(SIZES)

# Places and routes the core on an ECP5. OPTIONS="--top tpu_array -G Size=8" times one module instead.
fpga: .venv/fpga
	@scripts/install-tools.sh yosys
	$(BIN)/python scripts/fpga.py $(OPTIONS)

isa: .venv/base
	$(BIN)/python -m accy.dialects.tpu.verilog > hw/tpu/tpu_isa_pkg.sv
	$(BIN)/python -m accy.dialects.function_tables > hw/common/function_tables_pkg.sv
	$(BIN)/python -m accy.dialects.simt.verilog > hw/gpu/gpu_isa_pkg.sv

digits: .venv/base
	$(PIP) --editable '.[digits]'
	$(BIN)/python examples/make_digits.py

simulator: | $(BIN)/python
	@scripts/install-tools.sh verilator

# Lavapipe, the validation layer and the SPIR-V tools.
vulkan:
	@scripts/install-tools.sh vulkan

fst:
	@scripts/install-tools.sh fst

browser:
	@scripts/install-tools.sh chromium

# NVIDIA's assembler, without the compiler that its package asks for.
ptxas: | $(BIN)/python
	@command -v ptxas >/dev/null || $(PIP) --no-deps nvidia-cuda-nvcc==13.0.88

$(BIN)/python:
	@scripts/install-tools.sh venv $(PYTHON)
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(PIP) --editable .
	@touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/base

.venv/dev-torch .venv/models: .venv/%: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.[$*]'
	@touch $@ .venv/base

.venv/resnet: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.[resnet]'
	@touch $@ .venv/base

.venv/fpga: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.[fpga]'
	@touch $@ .venv/base

# A driver compiles our PTX with an assembler of its own age. This is the oldest.
.tools/ptxas-12.0: | $(BIN)/python
	$(PIP) --no-deps --target $@ nvidia-cuda-nvcc-cu12==12.0.140

# SCALE-Sim fails under later NumPy releases, so it has an environment of its own.
.tools/scalesim:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet --disable-pip-version-check scalesim==3.0.0 'numpy==2.2.*' || { rm -rf $@; exit 1; }

# Only the benchmark needs Vela, and it runs it as a command.
.tools/vela:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet --disable-pip-version-check ethos-u-vela==5.2.0 || { rm -rf $@; exit 1; }

clean:
	rm -rf .venv .tools build dist
