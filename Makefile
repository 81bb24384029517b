PYTHON ?= python3
VENV ?= .venv
# An extra requirement, to choose a Django version: make test VENV=.venv-52 DJANGO='django~=5.2.0'
DJANGO ?= django
BIN = $(VENV)/bin
# Tests and soaks start hundreds of processes, and each would take half a second to compile the package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint bench soak

demo: $(VENV)/.demo-ready
	exec $(BIN)/python manage.py demo

test: $(VENV)/.test-ready
	$(BIN)/python -m pytest -n 3 -m "not slow" $(ARGS)

test-slow: $(VENV)/.test-ready
	$(BIN)/python -m pytest -n 3 -m slow $(ARGS)

lint: $(VENV)/.test-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python manage.py makemigrations --check --dry-run

bench: $(VENV)/.bench-ready
	$(BIN)/python -m benchmarks.speed $(ARGS)

soak: $(VENV)/.test-ready
	$(BIN)/python -m benchmarks.soak $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo-ready: requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r requirements.txt '$(DJANGO)'
	touch $@

$(VENV)/.test-ready: requirements.txt tests/requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r tests/requirements.txt '$(DJANGO)'
	touch $@

$(VENV)/.bench-ready: benchmarks/requirements.txt $(VENV)/.test-ready
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r benchmarks/requirements.txt '$(DJANGO)'
	touch $@
