PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet $(PIP_FLAGS)

.PHONY: example test test-quick test-browser test-lowest lint benchmark

example: $(VENV)/.installed
	$(BIN)/dfcm fit examples/iris.csv -c 3 --truth species -o results/iris --overwrite

test: $(VENV)/.tools
	$(BIN)/pytest -q -n 2

test-quick: $(VENV)/.tools
	$(BIN)/pytest -q -n 2 -m "not slow"

# Needs Chromium on the PATH.
test-browser: $(VENV)/.tools
	$(PIP) --editable ".[browser]"
	$(BIN)/pytest -q tests/report/test_in_a_browser.py

# Each `name>=version` of pyproject.toml becomes `name==version`.
test-lowest:
	mkdir -p .venv-lowest
	grep -oE '"[a-z-]+(\[[a-z]+\])?>=[0-9.]+"' pyproject.toml \
		| sed -E 's/"|\[.*\]//g; s/>=/==/' > .venv-lowest/floors.txt
	$(MAKE) test VENV=.venv-lowest PIP_FLAGS="--constraint .venv-lowest/floors.txt"

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.tools
	$(PIP) --no-deps tribble-clustering==0.3.0
	$(PIP) scikit-learn-intelex faiss-cpu huggingface-hub safetensors
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

# fuzzy-c-means pins NumPy 1, which it does not need.
$(VENV)/.tools: $(VENV)/.installed
	$(PIP) --editable ".[dev]"
	$(PIP) --no-deps fuzzy-c-means==2.3.1
	touch $@
