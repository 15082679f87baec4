PYTHON ?= python3
BIN := .venv/bin
# End-to-end tests mostly wait for Nomad, so more of them than cores run at once.
WORKERS ?= 4
HISTORIES := tests/slow/test_pool_histories.py

.PHONY: setup lint test test-unit test-slow test-debian test-queues test-ui demo sandbox docs lock

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

setup: .venv/installed
	$(BIN)/python -m devcluster.binaries

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: setup lint
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal -m "not alone and not long"

test-unit: .venv/installed
	$(BIN)/pytest --numprocesses auto --dist worksteal tests/unit

# The pool's histories keep every core busy, so they don't run beside real agents.
test-slow: setup
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal tests/slow -m "not alone" --ignore $(HISTORIES)
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal -m long
	$(BIN)/pytest --numprocesses auto --dist worksteal $(HISTORIES)
	$(BIN)/pytest tests/e2e tests/slow -m alone

# Datadog's client and moto have thousands of modules, so `make test` does without them.
.venv/installed-heavy: .venv/installed
	$(BIN)/pip install --quiet --no-compile --constraint requirements.txt --constraint requirements-dev.txt \
		datadog-api-client==2.62.0 moto==5.2.7 flask flask-cors grpclib protobuf
	touch $@

# These two need the Debian packages that .ci/run lists.
test-debian: setup .venv/installed-heavy
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile tests/debian

test-queues: setup .venv/installed-heavy
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal tests/queues

test-ui: setup
	$(BIN)/pytest tests/ui

demo: .venv/installed
	@exec $(BIN)/python -m devcluster.demo

sandbox: .venv/installed
	@exec $(BIN)/python -m devcluster.sandbox

# The site's tools have a venv of their own, so that nothing else waits for them.
.venv-docs/installed: requirements-docs.txt
	$(PYTHON) -m venv .venv-docs
	.venv-docs/bin/pip install --quiet --requirement requirements-docs.txt
	touch $@

docs: .venv-docs/installed
	.venv-docs/bin/mkdocs build
	@echo "To read it at http://127.0.0.1:8001, run: $(PYTHON) -m http.server --bind 127.0.0.1 --directory site 8001"

# Needs uv.
lock:
	uv pip compile --universal --python-version 3.11 --no-header --no-annotate --extra all pyproject.toml -o requirements.txt
	uv pip compile --universal --python-version 3.11 --no-header --no-annotate --extra dev -c requirements.txt pyproject.toml -o requirements-dev.txt
	uv pip compile --universal --python-version 3.11 --no-header --no-annotate --group docs -o requirements-docs.txt
