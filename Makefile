PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
TOOLS := $(CURDIR)/.tools

.PHONY: demo test test-slow lint test-lowest test-servers test-wheel

demo: $(VENV)/installed
	$(BIN)/daskclust demo

test: $(VENV)/installed-test
	$(BIN)/pytest -q -n 2 -m "not slow and not servers"

test-slow: $(VENV)/installed-test
	$(BIN)/pytest -q -n 2 -m slow

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests again, on the lowest versions that pyproject.toml allows.
test-lowest:
	rm -rf dist/lowest
	$(PYTHON) -m venv dist/lowest
	dist/lowest/bin/pip install -q uv
	dist/lowest/bin/uv pip install -q --compile-bytecode -p dist/lowest --resolution lowest-direct -e ".[s3,tls]"
	dist/lowest/bin/uv pip install -q --compile-bytecode -p dist/lowest -e ".[test]"
	NUMBA_CACHE_DIR=$(CURDIR)/dist/lowest/numba dist/lowest/bin/pytest -q -n 2

# Needs chromium; micromamba, for MinIO and a Kubernetes API server; and npm, for Azurite.
test-servers: $(VENV)/installed-test $(TOOLS)/installed
	DASKCLUST_TOOLS=$(TOOLS) $(BIN)/pytest -q -m servers

# The demo from the built wheel, in an environment that has only what the wheel asks for.
test-wheel:
	rm -rf dist
	$(PYTHON) -m venv dist/venv
	dist/venv/bin/pip wheel -q --no-deps -w dist .
	dist/venv/bin/pip install -q dist/*.whl
	cd dist && venv/bin/daskclust demo --cells 2000

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml daskclust/version.py | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/installed-test: pyproject.toml daskclust/version.py | $(BIN)/python
	$(BIN)/pip install -q -e ".[test,lint,s3,tls]"
	touch $@ $(VENV)/installed

$(TOOLS)/installed: | $(BIN)/python
	micromamba create -q -y -p $(TOOLS) -c conda-forge minio-server etcd kubernetes-server kubernetes-client
	$(BIN)/pip install -q --no-deps --target $(TOOLS)/operator dask-kubernetes
	npm install --silent --prefix $(TOOLS)/azurite azurite
	touch $@
