PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
export PATH := $(PATH):$(CURDIR)/.tools/servers/bin
# So that uv finds every Python that pyenv has. It downloads any that it does not find.
EVERY_PYTHON = PATH="$$(ls -d "$$(pyenv root 2>/dev/null)"/versions/3.1*/bin 2>/dev/null | tr '\n' :)$$PATH"
DATABASES := $(CURDIR)/.tools/databases
# mysqlclient needs the libraries that it was built with, and not the system's older ones.
EVERY_CLIENT := EVERY_SERVER=1 PATH="$(PATH):$(DATABASES)/bin" \
	PYTHONPATH="examples:tests:.tools/sdks:$(DATABASES)/packages" \
	LD_PRELOAD="$(addprefix $(DATABASES)/lib/,libstdc++.so.6 libcrypto.so.3 libssl.so.3)"

.PHONY: demo test lint benchmark score versions bugsink servers

demo: .venv/demo
	$(BIN)/python examples/demo.py

# Most tests wait on workers, so there are more processes than cores.
test: .venv/dev servers
	$(BIN)/pytest -q -n 6
	PYTHONPATH=.tools/sentry2 $(BIN)/pytest -q -n 2 tests/core tests/runners/in_place \
		--ignore tests/core/test_shapes.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/dev servers
	PYTHONPATH=examples:tests:tests/network:tests/runners $(BIN)/python benchmarks/run.py $(PARTS)

score: .venv/sdks .venv/databases servers
	$(EVERY_CLIENT) $(BIN)/pytest -q -n 3 tests/network
	$(EVERY_CLIENT) $(BIN)/python tests/network/score.py

versions: .venv/uv servers
	$(EVERY_PYTHON) sh scripts/versions.sh

bugsink: .venv/demo .venv/uv
	$(EVERY_PYTHON) $(BIN)/python scripts/bugsink_check.py $(KEEP:%=--keep)

servers:
	@sh scripts/servers.sh

.venv/pip:
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	@touch $@

.venv/uv: .venv/pip
	$(PIP) uv
	@touch $@

.venv/sdks: .venv/dev
	rm -rf .tools/sdks
	$(PIP) --target .tools/sdks --no-warn-conflicts --group sdks
	@touch $@

# mysqlclient has no wheel for Linux, so it comes with the server, built for this Python.
.venv/databases: .venv/pip
	version=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())') && \
	micromamba create --quiet --yes --prefix "$(DATABASES)" -c conda-forge \
		mysql-server mongodb mysqlclient python=$$version && \
	ln -sfn lib/python$$version/site-packages .tools/databases/packages
	@touch $@

.venv/demo: .venv/pip pyproject.toml
	$(PIP) --editable . --group demo
	@touch $@

# sentry-sdk 2, and arq's latest with the older redis-py that it needs, go beside the rest.
.venv/dev: .venv/pip pyproject.toml
	$(PIP) --editable . --group dev
	rm -rf .tools/sentry2 .tools/arq
	$(PIP) --target .tools/sentry2 --no-deps 'sentry-sdk<3'
	$(PIP) --target .tools/arq --no-warn-conflicts 'arq>=0.28'
	@touch $@
