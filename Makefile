PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint doc release-check bench clean

demo: $(VENV)/.base
	$(BIN)/python examples/demo.py

# SCIPY_ARRAY_API lets scikit-learn run the one estimator check that it would skip.
# Each worker process gets one BLAS thread.
test: $(VENV)/.test
	SCIPY_ARRAY_API=1 OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

doc: $(VENV)/.doc
	$(BIN)/sphinx-build --quiet --fail-on-warning doc doc/_build

release-check: $(VENV)/.release
	.ci/release $(abspath $(BIN))/python

bench: $(VENV)/.bench
	for name in accuracy false_alarms tables analyses intervals real nonresponse imputers robust \
		gap mixtures classes speed frames; do \
		$(BIN)/python benchmarks/$$name.py || exit 1; \
	done

clean:
	rm -rf $(VENV) dist doc/_build doc/gallery doc/reference
	rm -rf .hypothesis .mypy_cache .pytest_cache .ruff_cache

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(addprefix $(VENV)/.,test lint doc release bench): $(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
