PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test lint pytest quick-tutorials tutorials docs

train: .venv/installed
	$(BIN)/python -m probvc.train rich $(ARGS)

# The tests' tensors are small, and on a busy machine more threads make them many times slower.
test: export OMP_NUM_THREADS = 1
test: lint pytest quick-tutorials

pytest: .venv/installed
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

quick-tutorials: .venv/installed
	PROBVC_QUICK=1 PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m pytest --nbmake tutorials

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in build/site. Any warning, such as a broken link, fails the build.
docs: .venv/installed
	rm -rf build/site build/sphinx
	$(BIN)/python -m sphinx --quiet --fail-on-warning --conf-dir docs/site --doctree-dir build/sphinx . build/site

# Run the tutorials in full, and store their pictures in them.
tutorials: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m pytest --nbmake --overwrite --nbmake-timeout 1800 tutorials
	$(BIN)/python tutorials/tidy.py

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,docs]"
	touch $@
