PYTHON ?= python3
BIN := .venv/bin
DEMO := runs/demo
OLDEST := .venv-oldest

.PHONY: demo test lint gpu-check oldest

demo: .venv/installed
	$(BIN)/irl record Hopper-v5 --episodes 6 --out $(DEMO)/demos.h5 --force
	$(BIN)/irl train --demos $(DEMO)/demos.h5 --episodes 4 --steps 30000 --eval.episodes 3 --out $(DEMO)/hopper --force
	$(BIN)/irl eval $(DEMO)/hopper
	$(BIN)/irl recovery $(DEMO)/hopper --retrain-steps 100000 --no-controls

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: .venv/installed
	$(BIN)/python -m tools.gpu_check

# Meta-World pins a MuJoCo of its own, so its extra is left out.
oldest:
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/pip install --quiet -c constraints.txt uv
	$(OLDEST)/bin/uv pip install --python $(OLDEST) --resolution lowest-direct -e . -r pyproject.toml \
		$(addprefix --extra ,arrow dask minari onnx tensorboard video wandb)
	tools/check_oldest.sh $(OLDEST)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("irl needs Python 3.11 or later: set PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -c constraints.txt -e ".[dev]"
	touch $@ .venv/installed
