PYTHON ?= python3
BIN := .venv/bin
# Three workers for two cores, since tests spend much of their time waiting.
PARALLEL := --numprocesses 3 --dist loadgroup --no-loadscope-reorder

.PHONY: setup run test lint compiled lab test-fast test-unit test-guest soak real-gpu ptx bench dist clean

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
compiled: setup
	$(BIN)/python -m compileall -q smid checks remediations

lab: setup
	$(BIN)/python -m tests.lab.install

test-fast: compiled
	$(BIN)/pytest -q -m 'not (guest or lab or slow)' --no-lab --ignore tests/placement --ignore tests/fabric $(PARALLEL)

test-unit: compiled lab
	$(BIN)/pytest -m 'not guest' --durations 20 $(PARALLEL)

soak: compiled
	SMID_SOAK=1 $(BIN)/pytest -m soak $(PARALLEL)

test-guest: setup
	$(BIN)/pytest tests/guest --durations 10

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
bench: compiled build/nvitop/bin/nvitop
	test ! -e /dev/nvidiactl || $(BIN)/pip install --quiet torch
	$(BIN)/python -m benchmarks

# The deb, the rpm and the tar file. For Grace hosts: make dist ARCH=aarch64
dist:
	packaging/build dist $(ARCH)

clean:
	rm -rf .venv .run build dist *.egg-info
