PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: serve test lint bench pins

serve: $(READY)
	$(BIN)/smc serve $(ARGS)

test: $(READY)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks.peers $(ARGS)

# soupsieve's newest release refuses Debian 12's Python, 3.11.2, so pip is left to choose.
pins: $(READY)
	$(BIN)/pip list --format freeze --exclude-editable --exclude pip --exclude setuptools --exclude soupsieve > constraints.txt

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
