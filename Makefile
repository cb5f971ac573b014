PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
export PATH := $(PATH):$(CURDIR)/.tools/servers/bin
DATABASES := $(CURDIR)/.tools/databases
# mysqlclient needs the libraries that it was built with, and not the system's older ones.
EVERY_CLIENT := EVERY_SERVER=1 PATH="$(PATH):$(DATABASES)/bin" \
	PYTHONPATH="examples:tests:.tools/sdks:$(DATABASES)/packages" \
	LD_PRELOAD="$(addprefix $(DATABASES)/lib/,libstdc++.so.6 libcrypto.so.3 libssl.so.3)"

.PHONY: demo test lint benchmark score versions bugsink servers

demo: .venv/demo
	$(BIN)/python examples/demo.py

# Most tests wait on workers, so there are more processes than cores. Hundreds of workers start, and
# each would compile its modules anew where Python is told to keep no bytecode.
test: .venv/dev servers
	$(BIN)/python -m compileall -q src examples tests/runners/apps
	$(BIN)/pytest -q -n 8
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
	sh scripts/versions.sh

bugsink: .venv/demo .venv/uv
	$(BIN)/python scripts/bugsink_check.py $(KEEP:%=--keep)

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

# mysqlclient has no wheel for Linux, so it is built with the server's own library.
.venv/databases: .venv/pip
	micromamba create --quiet --yes --prefix "$(DATABASES)" -c conda-forge \
		mysql-server mysql-devel mongodb
	MYSQLCLIENT_CFLAGS="-I$(DATABASES)/include/mysql -I$(DATABASES)/include" \
	MYSQLCLIENT_LDFLAGS="-L$(DATABASES)/lib -Wl,-rpath,$(DATABASES)/lib -lmysqlclient" \
	$(PIP) --no-cache-dir --target "$(DATABASES)/packages" mysqlclient
	@touch $@

.venv/demo: .venv/pip pyproject.toml
	$(PIP) --editable . --group demo
	@touch $@

# arq holds redis-py at 5, and with it the other runners at old versions. So its workers get a folder
# of their own, as sentry-sdk 2 does.
.venv/dev: .venv/pip pyproject.toml
	$(PIP) --editable . --group dev
	$(PIP) --no-deps --upgrade arq
	rm -rf .tools/sentry2 .tools/arq
	$(PIP) --target .tools/sentry2 --no-deps 'sentry-sdk<3'
	$(PIP) --target .tools/arq --no-warn-conflicts arq
	@touch $@
