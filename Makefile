BIN := .venv/bin
TORCH := torch==2.13.0
OLDEST := build/oldest

.PHONY: demo test lint oldest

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

# The main commands and every format, on the oldest release of each library that pyproject.toml allows.
oldest: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --only-binary :all: --no-binary pipcfr --resolution lowest-direct \
		--requirements pyproject.toml --extra all --editable . "pytest>=8" "xlsxwriter>=3.2"
	$(OLDEST)/bin/pipcfr --help > /dev/null
	$(OLDEST)/bin/pipcfr train sample_data/train.csv --schema sample_data/roles.yaml \
		--out $(OLDEST)/model.pipcfr --report $(OLDEST)/report.html > /dev/null
	$(OLDEST)/bin/pipcfr predict sample_data/new.csv --model $(OLDEST)/model.pipcfr --out $(OLDEST)/predictions.csv
	$(OLDEST)/bin/pytest -q tests/test_formats.py tests/test_released_files.py
	rm -r $(OLDEST)

.venv/installed: pyproject.toml
	python3 -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) --editable ".[dev]"
	touch $@
