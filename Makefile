# For a CPU-only torch on Linux: make run PIP_ARGS="--extra-index-url https://download.pytorch.org/whl/cpu"
PYTHON ?= python3
PIP_ARGS ?=
# What `make run` and `make viz` pass to --params, as in: make run PARAMS=experiment=gridworld
PARAMS ?=
OUTPUT_DIR ?= data

BIN := .venv/bin
READY := .venv/.ready
KEDRO_PARAMS := $(if $(PARAMS),--params "$(PARAMS)")

export KEDRO_DISABLE_TELEMETRY := true
export MLFLOW_DISABLE_TELEMETRY := true

.PHONY: run test lint viz mlflow bench

run: $(READY)
	@$(BIN)/kedro run --pipeline=compare $(KEDRO_PARAMS)

test: $(READY)
	$(BIN)/python -m pytest -q -n auto --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

viz: $(READY)
	$(BIN)/kedro viz run --host 127.0.0.1 $(KEDRO_PARAMS)

mlflow: $(READY)
	MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_MODEL_CATALOG_URI= $(BIN)/mlflow ui \
		--backend-store-uri "sqlite:///$(OUTPUT_DIR)/mlflow.db" --host 127.0.0.1 --workers 1

bench: $(READY)
	$(BIN)/python -m benchmarks

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(PIP_ARGS) -c constraints.txt -e ".[dev]"
	touch $@
