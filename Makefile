PYTHON ?= python3
BIN := .venv/bin
AIRLOCK := $(BIN)/airlock
READY := .venv/.installed

TASKS ?= smoke
TRIALS ?= 3
TRIAL ?= .eval/results/latest
CLINE_BENCH := https://github.com/cline/cline-bench@d1085569fb0ae3f9613957e6fc2706c6e2f7da9b
WHO = $(foreach name,$(AGENT),--agent $(name)) $(foreach name,$(MODEL),--model $(name))
need = $(if $($(1)),,$(error Name one, as in: make $@ $(1)=$(2)))

.PHONY: bench task shell e2e presets repro test test-unit docs chaos differential test-engines test-ralph perf \
	test-podman test-cgroup2 test-agents test-local test-local-chat test-local-responses test-local-messages lint install lock

bench: $(READY)
	$(AIRLOCK) run $(TASKS) $(WHO) --trials $(TRIALS) $(if $(JOBS),--jobs $(JOBS))

task: $(READY)
	$(call need,TASK,fix-bug)$(AIRLOCK) run $(TASK) $(WHO) --verbose

shell: $(READY)
	$(call need,TASK,fix-bug)$(AIRLOCK) shell $(TASK)

e2e: $(READY)
	$(AIRLOCK) run $(CLINE_BENCH) $(WHO) $(if $(NAME),--name '$(NAME)') $(if $(JOBS),--jobs $(JOBS))

# A PRESET that is a file runs on all twelve tasks, and a bundled one on its own.
presets: $(READY)
	$(AIRLOCK) run presets --agent ralph $(if $(BACKEND),--backend $(BACKEND)) $(foreach name,$(MODEL),--model $(name)) \
		$(foreach name,$(PRESET),$(if $(wildcard $(name)),--preset,--name) $(name)) $(if $(JOBS),--jobs $(JOBS))

repro: $(READY)
	$(AIRLOCK) repro $(TRIAL)

# Many tests wait for a container or a clock, so there are more workers than a small machine has cores.
test: $(READY)
	.ci/tools
	$(BIN)/python -m compileall -q runner
	$(BIN)/pytest -n 4 --durations 10

# Needs no Docker engine, and tests/conftest.py keeps these tests from reaching one.
test-unit: $(READY)
	$(BIN)/python -m compileall -q runner
	$(BIN)/pytest -n auto --maxprocesses 8 tests/unit

docs: $(READY)
	$(BIN)/python -m tests.command_reference

chaos: $(READY)
	CHAOS_KILLS=40 $(BIN)/pytest -s tests/containers/test_chaos.py

# Without TASKS it takes the small projects in tests/fixtures/projects, not the default of `bench`.
differential: $(READY)
	$(BIN)/python -m tests.differential $(strip $(if $(filter-out file,$(origin TASKS)),$(TASKS)) \
		$(if $(NAME),--name '$(NAME)') $(if $(WORKSPACE),--workspace '$(WORKSPACE)') \
		$(if $(JOBS),--jobs $(JOBS)) $(if $(OUT),--out $(OUT)))

# These three start engines of their own, so they need root.
test-engines: $(READY)
	$(BIN)/pytest tests/engines/test_two_engines.py

test-podman: $(READY)
	$(BIN)/pytest tests/engines/test_podman.py

test-cgroup2: $(READY)
	$(BIN)/pytest tests/engines/test_cgroup2.py

# `make test` runs only one of these agents, since each takes a while to install.
test-agents: $(READY)
	AGENTS="aider openhands vibe" $(BIN)/pytest tests/agents/test_pypi_agents.py

# Compiles Ralph the first time.
test-ralph: $(READY)
	$(BIN)/pytest tests/ralph

# Needs micromamba. The first run installs llama.cpp and a small model into the user's cache folder.
test-local: $(READY)
	$(BIN)/pytest tests/local_model

test-local-chat test-local-responses test-local-messages: test-local-%: $(READY)
	$(BIN)/pytest tests/local_model -k '[$*]'

perf: $(READY)
	$(BIN)/python -m tests.benchmarks.perf $(ONLY)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

install: $(READY)

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.lock
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps -e .
	touch $@

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o requirements.lock
