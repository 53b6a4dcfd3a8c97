PYTHON ?= python3
BIN := .venv/bin

# One more than CI's two cores, since many tests wait for a signal or a time-out.
WORKERS ?= 3
PYTEST := $(BIN)/pytest -q -n $(WORKERS) --dist worksteal

.PHONY: demo test test-fast lint nsys

demo: .venv/installed
	@$(BIN)/flagprof demo

test: lint nsys
	$(PYTEST)

# The tests that start no trainer. tests/support.py skips the others.
test-fast: .venv/installed nsys
	$(PYTEST) --no-trainers

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A real nsys that needs no GPU. Without one, the tests that drive it are skipped.
nsys:
	@command -v nsys >/dev/null || test -d .nsys || \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.nsys" --channel conda-forge nsight-compute=2025.3.1.4 || \
		echo "No nsys, and no micromamba to get one with."

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[torch,dask,test]'
	touch $@
