PYTHON ?= python3
BIN := .venv/bin
AIRLOCK := $(BIN)/airlock
READY := .venv/.installed

TASKS ?= smoke
TRIALS ?= 3
TRIAL ?= .eval/results/latest
WHO = $(foreach name,$(AGENT),--agent $(name)) $(foreach name,$(MODEL),--model $(name))
need = $(if $($(1)),,$(error Name one, as in: make $@ $(1)=$(2)))

.PHONY: bench task shell repro test lint install lock

bench: $(READY)
	$(AIRLOCK) run $(TASKS) $(WHO) --trials $(TRIALS) $(if $(JOBS),--jobs $(JOBS))

task: $(READY)
	$(call need,TASK,fix-bug)$(AIRLOCK) run $(TASK) $(WHO) --verbose

shell: $(READY)
	$(call need,TASK,fix-bug)$(AIRLOCK) shell $(TASK)

repro: $(READY)
	$(AIRLOCK) repro $(TRIAL)

test: $(READY)
	$(BIN)/pytest -n 3 --dist worksteal --durations 10

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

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
