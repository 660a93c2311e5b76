PYTHON ?= python3
BIN := .venv/bin
BUILT_FROM := pyproject.toml setup.py $(wildcard ext/*)

.PHONY: demo test lint bench-accuracy bench-cost bench-detection bench-scale clean

demo: .venv/.installed
	@$(BIN)/huygens demo

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 3 --dist loadgroup $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-accuracy bench-cost bench-detection bench-scale: .venv/.installed-bench
	PYTHONPATH=tests $(BIN)/python -m benchmarks.$(@:bench-%=%) $(ARGS)

clean:
	rm -rf .venv build *.egg-info huygens/linux/*.so

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: $(BUILT_FROM) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.installed-bench: .venv/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[bench]'
	@touch $@

.venv/.installed-dev: $(BUILT_FROM) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.installed
