# Needs only Python 3.11+ and make. uv is used when it is on PATH.
PYTHON ?= python3
UV := $(shell command -v uv 2>/dev/null)
VENV := .venv
BIN := $(VENV)/bin
BENCH := .venv-bench

# $(call install,VENV,LOCK): the locked packages, then perdure itself, editable.
define install
@echo "Installing $(2) into $(1)" >&2
@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("perdure needs Python 3.11 or newer: make PYTHON=python3.11")'
@test -x $(1)/bin/python || $(if $(UV),$(UV) venv -q --seed --python $(PYTHON),$(PYTHON) -m venv) $(1)
@$(if $(UV),$(UV) pip install -q --compile-bytecode --python $(1)/bin/python,$(1)/bin/python -m pip install -qq) -r $(2) -e .
@$(1)/bin/python -m compileall -q src
@touch $@
endef

.PHONY: run test test-slow test-postgres test-windows test-as-macos test-install coverage examples surface released lint bench lock clean

run: $(VENV)/.run
	@$(BIN)/perdure run examples/release

# One worker more than there are cores, since many tests wait for a process, a lease or a server.
TESTS := $(BIN)/python -m pytest -q -n $$(($$(getconf _NPROCESSORS_ONLN) + 1)) --dist worksteal

test: $(VENV)/.dev
	$(TESTS) -m 'not slow'

test-slow: $(VENV)/.dev
	$(TESTS) --maxprocesses 6 -m slow

test-postgres: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n auto --dist worksteal --store postgres \
		-m 'store_sensitive and (not slow or slow(both_stores=True))'

# The core tests, on Windows's CPython under Wine.
test-windows: $(VENV)/.dev
	.ci/windows -m pytest -q -n auto --maxprocesses 4 --dist worksteal -p no:cacheprovider @tests/core.txt

# The same tests on Linux, with perdure taking the branches that it takes on macOS.
test-as-macos: $(VENV)/.dev
	PYTHONPATH=$(CURDIR)/tests/helpers/as_macos $(BIN)/python -m pytest -q -n auto --dist worksteal @tests/core.txt

# Of the default tests. MARKS= adds the slow ones.
MARKS ?= not slow
coverage: $(VENV)/.dev
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest -q -n auto --dist worksteal -m '$(MARKS)'
	$(BIN)/coverage combine -q
	$(BIN)/coverage report

# PYTHONS="python3.11 python3.15" names the interpreters.
test-install: $(VENV)/.dev
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/installs $(PYTHONS)

# SIZE=small takes the long ones through fewer customers and days.
examples: $(VENV)/.dev
	SIZE=$(SIZE) .ci/examples

surface released: $(VENV)/.dev
	cd tests && PYTHONPATH=helpers ../$(BIN)/python -m $@

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports --no-cache

bench: $(BENCH)/.bench
	$(BENCH)/bin/python benchmarks/actions.py
	$(BENCH)/bin/python benchmarks/startup.py
	$(BENCH)/bin/python benchmarks/previous.py
	$(BENCH)/bin/python benchmarks/kills.py
	$(BENCH)/bin/python benchmarks/simulator.py
	$(BENCH)/bin/python benchmarks/memory.py
	$(BENCH)/bin/python benchmarks/filters.py
	$(BENCH)/bin/python benchmarks/rechecks.py
	$(BENCH)/bin/python benchmarks/anchors.py
	$(BENCH)/bin/python benchmarks/checkpoints.py
	$(BENCH)/bin/python benchmarks/importing.py
	$(BENCH)/bin/python benchmarks/screen.py $(if $(LOCOMO),"$(LOCOMO)") $(if $(LONGMEMEVAL),"$(LONGMEMEVAL)") $(PACKAGES)
	$(BENCH)/bin/python benchmarks/ticks.py
	$(BENCH)/bin/python benchmarks/backlog.py
	$(BENCH)/bin/python benchmarks/hooks.py
	$(BENCH)/bin/python benchmarks/hooks.py --repository
	$(BENCH)/bin/python benchmarks/daemon.py
	$(BENCH)/bin/python benchmarks/pages.py
	$(BENCH)/bin/python benchmarks/fleet.py
	$(BENCH)/bin/python benchmarks/proxy_cost.py
	$(if $(TAU),$(BENCH)/bin/python benchmarks/proxy_replay.py "$(TAU)")
	$(if $(and $(LOCOMO),$(LONGMEMEVAL)),$(BENCH)/bin/python benchmarks/recall.py "$(LOCOMO)" "$(LONGMEMEVAL)")
	$(BENCH)/bin/python benchmarks/postgres.py $(if $(LOCOMO),"$(LOCOMO)") $(if $(LONGMEMEVAL),"$(LONGMEMEVAL)")

# Needs uv.
lock:
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -o requirements/run.lock
	for group in dev bench; do uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --all-extras --group $$group -c requirements/run.lock -o requirements/$$group.lock || exit 1; done

clean:
	rm -rf $(VENV) $(BENCH) dist examples/release/out examples/release/.perdure

$(VENV)/.run: requirements/run.lock pyproject.toml
	$(call install,$(VENV),$<)

$(VENV)/.dev: requirements/dev.lock pyproject.toml
	$(call install,$(VENV),$<)

$(BENCH)/.bench: requirements/bench.lock pyproject.toml
	$(call install,$(BENCH),$<)
