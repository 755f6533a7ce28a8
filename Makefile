# Every target sets up .venv first. PYTHON names the interpreter to make it from: 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check

.PHONY: demo test test-long test-slow lint docs benchmark matrix

demo: .venv/.base
	@$(BIN)/python train.py --cfg=demo --outdir=training-runs/demo
	@$(BIN)/python generate.py --seeds=0-63 --grid --outdir=out/demo --network=training-runs/demo

# Most tests are too small to fill two cores, so they run side by side. Idle threads must then sleep, not spin.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -n auto --maxprocesses=4 --dist=worksteal

test: .venv/.dev .venv/.cuda-tools .venv/.web-runtime
	$(PYTEST) -m 'not long and not slow'

test-long: .venv/.dev .venv/.cuda-tools .venv/.web-runtime
	$(PYTEST) -m 'long and not slow'

test-slow: .venv/.dev .venv/.cuda-tools .venv/.web-runtime
	$(PYTEST) -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/released.py tests/released/interface-1.json

# The manual as a site, in site/. A broken link or anchor fails the build.
docs: .venv/.dev
	$(BIN)/mkdocs build --strict

benchmark: .venv/.base
	$(BIN)/python -m benchmarks

matrix:
	.ci/matrix

$(BIN)/pip:
	@$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv. The first time, this downloads PyTorch and takes a few minutes."
	@$(INSTALL) -e .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	@echo "Installing the extras and the development tools into .venv. The first time, this takes a few minutes."
	@$(INSTALL) -e '.[dev]'
	@touch $@ .venv/.base

# Compilers and headers that only tests use. They stay apart, where they cannot shadow those of PyTorch.
.venv/.cuda-tools: | $(BIN)/pip
ifeq ($(shell uname -s),Linux)
	$(INSTALL) --upgrade --target .venv/cuda-tools nvidia-cuda-nvrtc-cu12 'nvidia-cuda-runtime==13.0.*' \
		'nvidia-cuda-nvcc==13.0.*' 'nvidia-nvvm==13.0.*' 'nvidia-cuda-crt==13.0.*'
endif
	touch $@

# The runtime of a shared model's web page, without the packages that only its other builds need.
.venv/.web-runtime: stylegan/_sharing/page.py | $(BIN)/pip
ifneq ($(shell command -v npm),)
	mkdir -p .venv/onnxruntime-web
	cd .venv/onnxruntime-web && \
		npm pack --silent onnxruntime-web@$(shell sed -n 's/^RUNTIME_VERSION = //p' stylegan/_sharing/page.py) && \
		tar -xzf *.tgz --strip-components=1 && rm *.tgz
	touch $@
endif
