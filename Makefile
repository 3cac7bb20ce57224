# For a CPU-only torch on Linux: make run PIP_ARGS="--extra-index-url https://download.pytorch.org/whl/cpu"
PYTHON ?= python3
PIP_ARGS ?=
# What `make run` and `make viz` pass to --params, as in: make run PARAMS=experiment=gridworld
PARAMS ?=
OUTPUT_DIR ?= data

BIN := .venv/bin
READY := .venv/.ready
DEV := .venv/.dev
KEDRO_PARAMS := $(if $(PARAMS),--params "$(PARAMS)")

# pip compiles nothing, since most modules are never imported. So Python must keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE
export KEDRO_DISABLE_TELEMETRY := true
export MLFLOW_DISABLE_TELEMETRY := true

.PHONY: run test test-slow lint docs viz mlflow bench

run: $(READY)
	@$(BIN)/kedro run --pipeline=compare $(KEDRO_PARAMS)

test: $(DEV)
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m "not slow"

test-slow: $(DEV)
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m slow

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# mkdocstrings lays out signatures with the ruff that it finds on the path.
docs: $(DEV)
	PATH="$(CURDIR)/$(BIN):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build --strict
	@echo "To read and search it: $(BIN)/python -m http.server --bind 127.0.0.1 --directory site"

viz: $(READY)
	@$(BIN)/rlverdict viz $(KEDRO_PARAMS)

mlflow: $(READY)
	@$(BIN)/rlverdict mlflow "$(OUTPUT_DIR)"

bench: $(DEV)
	$(BIN)/python -m benchmarks

$(READY): pyproject.toml constraints.txt | $(BIN)/pip
	$(call install,.,rlverdict and its libraries)
	@touch $@

$(DEV): pyproject.toml constraints.txt | $(BIN)/pip
	$(call install,.[dev],rlverdict with its extras and the development tools)
	@touch $(READY) $@

$(BIN)/pip:
	@echo "Creating .venv with $$($(PYTHON) --version)."
	@$(PYTHON) -m venv .venv

# pip's account goes to a file, and a line for each stage to the screen.
define install
	@echo "Installing $(2) into .venv. The first time takes a few minutes."
	@{ $(BIN)/python -u -m pip install --disable-pip-version-check --no-compile $(PIP_ARGS) \
		-c constraints.txt -e "$(1)" 2>&1 && echo "Ready."; } | tee .venv/pip.log | \
	while read -r verb what size; do case "$$verb $$what $$size" in \
		"Downloading "*[0-9][0-9].[0-9]" MB)" | "Downloading "*" GB)") echo "  downloading $${what%%-*} $$size" ;; \
		"Installing collected packages"*) echo "  unpacking" ;; \
	esac; done
	@grep -x "Ready\." .venv/pip.log || { tail -n 20 .venv/pip.log; echo "pip failed: see .venv/pip.log."; exit 1; }
endef
