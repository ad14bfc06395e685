PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup run test lint test-unit test-guest real-gpu ptx bench clean

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Its state stays in the checkout, so it needs no root and leaves an installed smid alone.
run: setup
	@mkdir -p .run
	@test -f .run/smid.toml || printf 'state_dir = "state"\nsocket = "smid.sock"\n' > .run/smid.toml
	@echo "In another terminal: $(BIN)/smid --config .run/smid.toml"
	$(BIN)/smid run --config .run/smid.toml --or-simulate

test: lint test-unit

# import-linter follows folders, not setuptools' package-dir, so it reads the packages as they are installed.
lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@rm -rf build/layers && mkdir -p build/layers && cp -r smid pyproject.toml build/layers && cp -r checks remediations build/layers/smid
	cd build/layers && ../../$(BIN)/lint-imports --no-cache --no-logo

# The tests start smid hundreds of times, so it is compiled once even where Python writes no bytecode.
test-unit: setup
	$(BIN)/python -m compileall -q smid checks remediations
	$(BIN)/python -m tests.lab.install
	$(BIN)/pytest -m 'not guest' --numprocesses 2 --dist loadfile

test-guest: setup
	$(BIN)/pytest -m guest

# Safe on any host with a GPU: see docs/real-gpu.md.
real-gpu: setup
	$(BIN)/python -m real_gpu $(ARGS)

# After a change to smid/diagnostics/kernels/kernels.cu. The result is committed.
ptx: setup
	$(BIN)/python -m tests.lab.ptx smid/diagnostics/kernels

# nvitop, a baseline, pins its own NVML binding, so it lives apart.
build/nvitop/bin/nvitop:
	$(PYTHON) -m venv build/nvitop
	build/nvitop/bin/pip install --quiet nvitop

# torch, another, is only fetched where there is a GPU to run it on.
bench: setup build/nvitop/bin/nvitop
	test ! -e /dev/nvidiactl || $(BIN)/pip install --quiet torch
	$(BIN)/python -m compileall -q smid checks remediations
	$(BIN)/python -m benchmarks

clean:
	rm -rf .venv .run build dist *.egg-info
