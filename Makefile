PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
BUILT_FROM := pyproject.toml setup.py $(shell find ext -type f)

.PHONY: demo demo-migration test lint bench-accuracy bench-cost bench-detection bench-fabric bench-faults bench-migration bench-scale \
	bench-analysis bench-library bench-recipes bench-sites bench-upgrade clean dashboard deb

demo: .venv/.installed
	@$(BIN)/huygens demo

demo-migration: .venv/.installed-torch
	@$(BIN)/python examples/show_migration.py

# PyTorch is large, so it is installed only for a run that may reach tests/migration.
TESTS := $(or $(filter tests tests/%,$(ARGS)),tests)
NEEDS_TORCH := $(filter tests tests/ tests/migration%,$(TESTS))

test: .venv/.installed-dev $(if $(NEEDS_TORCH),.venv/.installed-torch)
	@$(BIN)/python -m compileall -q huygens daemon tests/support
	$(BIN)/pytest --numprocesses 7 --dist loadgroup --no-loadscope-reorder $(ARGS)

lint: .venv/.installed-dev .venv/.installed-torch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-accuracy bench-cost bench-detection bench-fabric bench-faults bench-library bench-scale bench-sites bench-upgrade: .venv/.installed-bench
	PYTHONPATH=tests $(BIN)/python -m benchmarks.$(@:bench-%=%) $(ARGS)

deb:
	daemon/deploy/debian/build dist

dashboard: .venv/.installed-dev
	$(BIN)/python daemon/deploy/monitoring/dashboard.py >daemon/deploy/monitoring/dashboard.json

bench-analysis: .venv/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks.analysis

bench-migration: .venv/.installed-bench .venv/.installed-torch build/torchft
	PYTHONPATH=tests:build/torchft $(BIN)/python -m benchmarks.migration $(ARGS)

bench-recipes: build/frameworks
	PYTHONPATH=tests build/frameworks/bin/python -m benchmarks.recipes $(ARGS)

clean:
	rm -rf .venv build dist *.egg-info huygens/*/*.so

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: $(BUILT_FROM) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.installed-bench: .venv/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[bench]'
	@touch $@

.venv/.installed-torch: | .venv/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile $(TORCH) 'torchdata==0.11.*'
	@# Compiles only what is used, and once rather than in each test process.
	@$(BIN)/python -W ignore -c 'import torch._dynamo, torch.distributed.fsdp, torchdata.stateful_dataloader'
	@touch $@

build/frameworks:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet --disable-pip-version-check --editable '.[bench]' $(TORCH) pytest 'accelerate==1.16.*' \
		'lightning==2.6.*' 'torchtitan==0.3.*' triton || { rm -rf $@; false; }

build/torchft: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --target $@.new 'opentelemetry-sdk==1.39.*' \
		'opentelemetry-exporter-otlp-proto-http==1.39.*'
	$(BIN)/pip install --quiet --disable-pip-version-check --target $@.new --no-deps torchft==0.2.0
	@mv $@.new $@

.venv/.installed-dev: $(BUILT_FROM) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.installed
