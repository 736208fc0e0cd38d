# Needs Python 3.11 or later and Rust. Everything else is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml Cargo.toml Cargo.lock $(shell find src -name '*.rs' -not -path '*/tests/*')

.PHONY: demo docs test test-rust test-python lint format
.NOTPARALLEL:

demo: .venv/installed
	$(BIN)/python examples/quickstart.py
	$(BIN)/python examples/two_batches.py

# From scratch, since Sphinx checks the links of only those pages that it reads.
docs: .venv/installed-with-tools
	rm -rf site docs/api
	$(BIN)/sphinx-build --quiet --fail-on-warning docs site

test: test-python test-rust

test-rust:
	cargo test --locked

test-python: .venv/installed-with-tools
	$(BIN)/pytest

lint: .venv/installed-with-tools
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	PYO3_PYTHON="$(CURDIR)/$(BIN)/python" cargo clippy --locked --all-targets --features python -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml rankfold._rankfold

format: .venv/installed-with-tools
	cargo fmt
	cargo fmt --manifest-path fuzz/Cargo.toml
	$(BIN)/ruff format

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Editable installs: a change to the Python counts at once, and one to the Rust is rebuilt here.
.venv/installed: $(BUILD_INPUTS) | $(BIN)/pip
	@echo "Building rankfold, which takes a few minutes the first time."
	$(BIN)/pip install --quiet --editable '.[plot]'
	touch $@

.venv/installed-with-tools: $(BUILD_INPUTS) | $(BIN)/pip
	@echo "Building rankfold, which takes a few minutes the first time."
	$(BIN)/pip install --quiet --editable '.[test,lint,docs]'
	touch $@ .venv/installed
