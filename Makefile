PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test
BIN = $(VENV)/bin

.PHONY: demo test lint lint-go benchmark

demo: $(VENV)/.has-$(EXTRAS)
	$(BIN)/heirlog opt examples/dot_product.mlir

test: $(VENV)/.has-$(EXTRAS)
	$(BIN)/python -m pytest -q -n auto --dist worksteal

lint: $(VENV)/.has-heir,lint,plot,seal,test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

lint-go:
	test -z "$$(gofmt -l heirlog tests | tee /dev/stderr)"
	cd heirlog/backends/lattigo/go && CGO_ENABLED=0 go vet -trimpath ./...

benchmark:
	$(PYTHON) -m venv build/wheel-env
	build/wheel-env/bin/python -m pip install --quiet ".[heir]"
	build/wheel-env/bin/python benchmarks/speed.py $(FLAGS)

$(VENV)/.has-%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
