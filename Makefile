BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/pipcfr train sample_data/train.csv --schema sample_data/roles.yaml --report report.html
	$(BIN)/pipcfr predict sample_data/new.csv --cost 5
	$(BIN)/pipcfr evaluate sample_data/test.csv --truth sample_data/truth.csv --cost 5

test: .venv/installed
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	python3 -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode --editable ".[dev]"
	$(BIN)/python -m compileall -q pipcfr_cli
	touch $@
