# `make demo` and `make test` set everything up from a fresh clone.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Where scripts/install-tools.sh puts what it takes from conda-forge.
TOOLS := $(CURDIR)/.tools
export PATH := $(TOOLS)/verilator/bin:$(TOOLS)/yosys/bin:$(TOOLS)/actionlint/bin:$(PATH)

.PHONY: demo train test lint goldens bench bench-cores bench-vulkan fuzz faults workflows synth isa digits simulator vulkan clean

demo: .venv/base simulator
	$(BIN)/python examples/classify_digits.py

train: .venv/base simulator
	$(BIN)/python examples/train_digits.py

test: lint vulkan
	$(BIN)/pytest -n 2 --dist worksteal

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

bench: bench-cores bench-vulkan

bench-vulkan: .venv/dev vulkan
	$(PIP) --editable '.[bench]'
	$(BIN)/python -m bench.vulkan

bench-cores: .venv/base .tools/scalesim simulator
	$(BIN)/python -m bench --scalesim .tools/scalesim/bin/python

# Many more programs than `make test` tries. Without SEED, they are fresh ones.
PROGRAMS ?= 5000
fuzz: .venv/dev simulator vulkan
	$(BIN)/accy-fuzz --programs $(PROGRAMS) --fail-fast $(if $(SEED),--seed $(SEED))

faults: .venv/dev simulator vulkan
	$(BIN)/python -m accy.fuzz.plant $(FAULTS) $(if $(SEED),--seed $(SEED))

workflows:
	@scripts/install-tools.sh actionlint
	actionlint

synth: .venv/base
	@scripts/install-tools.sh yosys
	$(BIN)/python scripts/check_rtl.py synth

isa: .venv/base
	$(BIN)/python -m accy.dialects.tpu.verilog > hw/tpu/tpu_isa_pkg.sv
	$(BIN)/python -m accy.dialects.simt.verilog > hw/gpu/gpu_isa_pkg.sv

digits: .venv/base
	$(PIP) --editable '.[digits]'
	$(BIN)/python examples/make_digits.py

simulator:
	@scripts/install-tools.sh verilator

# Lavapipe, the validation layer and the SPIR-V tools.
vulkan:
	@scripts/install-tools.sh vulkan

$(BIN)/python:
	@scripts/install-tools.sh venv $(PYTHON)
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(PIP) --editable .
	@touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/base

# SCALE-Sim fails under later NumPy releases, so it has an environment of its own.
.tools/scalesim:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet --disable-pip-version-check scalesim==3.0.0 'numpy==2.2.*' || { rm -rf $@; exit 1; }

clean:
	rm -rf .venv .tools build dist
