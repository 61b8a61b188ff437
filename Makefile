PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test
BIN = $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/.has-$(EXTRAS)
	$(BIN)/heirlog opt examples/dot_product.mlir

test: $(VENV)/.has-$(EXTRAS)
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.has-heir,lint,plot,seal,test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.has-%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
