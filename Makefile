TEST_JOBS ?= 3
BIN := .venv/bin
# uv finds or downloads the interpreter that .python-version names. Without uv on PATH, it goes into .uv.
LOCAL_UV := .uv/bin/uv
UV := $(or $(shell command -v uv),$(LOCAL_UV))
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --only-binary :all:

export ORT_DISABLE_TELEMETRY := 1
# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-vm test-arm lint install constraints

demo: install
	$(BIN)/roadword simulate accident --fleet processes --minutes 10 --seeds 1 --policy roadword \
		--out roadword-results/demo-processes
	$(BIN)/roadword simulate accident --minutes 20 --seeds 6 --policy none --policy solo \
		--policy paper --policy roadword --policy oracle --out roadword-results/demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses $(TEST_JOBS) --dist worksteal

# Slow tests under QEMU; docs/operations.md lists what they need. They have their own timeouts.
test-vm test-arm: test-%: .venv/installed-dev
	UV=$(UV) PATH="$$PATH:/usr/sbin" $(BIN)/pytest --verbose -o faulthandler_timeout=0 tests/$*

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# EXTRAS is a comma-separated list, such as roadside,fast.
install: .venv/created
	$(INSTALL) --constraint constraints.txt --editable '.$(if $(EXTRAS),[$(EXTRAS)])'

# Upgrades every library to its latest compatible release, and pins the result.
constraints: .venv/created
	$(INSTALL) --upgrade --exact --editable '.[dev]'
	$(UV) pip freeze --quiet --python $(BIN)/python --exclude-editable > constraints.txt

$(LOCAL_UV):
	python3 -m venv .uv
	.uv/bin/pip install --quiet --only-binary :all: uv

# Also replaces an environment that was created for another Python version.
.venv/created: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt .venv/created
	$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	touch $@
