PYTHON ?= python3
BIN := .venv/bin
INSTALLER ?= $(BIN)/pip install
PIP_INSTALL := $(INSTALLER) --quiet --constraint constraints.txt
BUILD_TOOLS := hatchling hatch-jupyter-builder jupyter-builder editables ziglang
NODE_IS_NEW_ENOUGH := [a, b] = process.versions.node.split("."); process.exitCode = +(a * 100 + +b < 2019)
INSTALLED := .venv/.installed
INPUTS := pyproject.toml constraints.txt \
	$(shell find jlab_ext/src jlab_ext/style jlab_ext/*.json server_ext/jupyter -type f) \
	$(wildcard server_ext/aliquot/gpucap/src/* server_ext/aliquot/gpucap/build.py) \
	$(addprefix server_ext/aliquot/storage/native/,batches.c build.py)
TESTBED_PACKAGES := aardvark-dns busybox-static containerd containernetworking-plugins docker-registry \
	docker.io etcd-server iproute2 iptables mmdebstrap netavark openssh-client openssh-server openssl \
	podman postgresql runc runsc tini
# Tests spend much of their time waiting for processes, so three keep two cores busy.
IN_PARALLEL := --numprocesses 3 --dist worksteal
BENCHMARKS := overhead jobs scale gpucap speed cells sidebar containers vfolders cache files waits packing
C_FILES := $(shell find server_ext tests benchmarks -name '*.[ch]')

OUTER_PATH := $(PATH)
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: run install node-check test test-all test-full testbeds test-gpu faults bench check check-python check-front-end format wheel types surface constraints screenshots clean

## Open JupyterLab: on this machine's GPUs, or on the demo's if it has none.
run: $(INSTALLED)
	@demo=$$($(BIN)/aliquot probe --json | grep -q '"uuid"' || echo --demo); \
	[ -z "$$demo" ] || echo "No GPU found, so this is the demo: its two nodes are simulated."; \
	exec $(BIN)/aliquot lab $$demo $$([ "$$(id -u)" != 0 ] || echo --allow-root) $(ARGS)

install: $(INSTALLED)

# Installing builds the front end and the C libraries, so a change to those installs again.
$(INSTALLED): $(INPUTS) | node-check
	@echo "Installing into .venv. The first time takes a few minutes, and prints little." >&2
	[ -x $(BIN)/pip ] || $(PYTHON) -m venv .venv
	$(PIP_INSTALL) $(BUILD_TOOLS)
	$(PIP_INSTALL) --no-build-isolation --editable '.[dev]'
	touch $@

node-check:
	@node -e '$(NODE_IS_NEW_ENOUGH)' 2>/dev/null || \
		{ echo "Building the sidebar needs Node.js 20.19 or newer, with npm." >&2; exit 1; }

## Linters, type checks, and every test that needs no root. Needs Chromium or Chrome, cc, ssh and rsync.
test: check
	$(BIN)/pytest $(IN_PARALLEL) -m 'not full' $(ARGS)

## The same, and the tests that need root or large downloads. Needs Debian, micromamba and qemu-user.
test-all: test test-full

# Without the pins, since PyTorch's CUDA build asks for its own version of CUDA's headers.
test-full: $(INSTALLED) testbeds
	$(BIN)/pip install --quiet --no-compile torch==2.13.0
	$(BIN)/pytest $(IN_PARALLEL) -m full $(ARGS)

testbeds: build/test-image.tar build/minio build/old-glibc build/kubernetes

# The engines, and a root file system with Python and ipykernel, so that no registry is needed.
build/test-image.tar:
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(TESTBED_PACKAGES) >/dev/null
	mkdir -p build
	mmdebstrap --quiet --variant=extract --format=tar \
		--include=python3-minimal,python3-ipykernel,base-files,coreutils,dash,grep,libc-bin \
		"$$(. /etc/os-release && echo "$$VERSION_CODENAME")" $@.new \
		$(wildcard /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources)
	mv $@.new $@

build/minio:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge minio-server

build/kubernetes:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge \
		kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34

build/old-glibc:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge \
		sysroot_linux-64=2.17 sysroot_linux-aarch64=2.17

## gpucap on a real NVIDIA GPU. Needs no set-up: only cc, and whichever frameworks $(PYTHON) has.
test-gpu:
	PATH="$(OUTER_PATH)" $(PYTHON) tests/real_gpu/check.py $(ARGS)

## The long runs of what `make test-all` samples.
faults: $(INSTALLED) build/test-image.tar
	$(BIN)/python -m tests.faults 0 9999
	$(BIN)/python -m tests.faults.soak 2000

# Not in .venv, where its extensions would show in JupyterLab.
build/ipyparallel: | $(INSTALLED)
	$(PIP_INSTALL) --no-deps --target $@ ipyparallel==9.2.0 decorator==5.3.2

build/rclone:
	apt-get install -y -qq --no-install-recommends fuse3 libfuse3-dev pkg-config >/dev/null
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge rclone

bench: $(INSTALLED) build/ipyparallel build/minio build/test-image.tar build/rclone
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends munge slurm-client slurmctld slurmd >/dev/null
	$(BIN)/pip install --quiet --no-compile torch==2.13.0
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || missed="$$missed $$name"; done; \
	[ -z "$$missed" ] || { echo "Missed or failed:$$missed" >&2; exit 1; }

check: $(INSTALLED)
	@$(MAKE) --no-print-directory --jobs 2 --output-sync check-python check-front-end

check-python:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/mypy
	$(BIN)/lint-imports

check-front-end:
	npm --prefix jlab_ext run --silent check
	@$(BIN)/python -m aliquot.server.api | npm --prefix jlab_ext run --silent types | \
		cmp -s - jlab_ext/src/api/schema.ts || { echo "The API has changed: run 'make types'." >&2; exit 1; }

format: $(INSTALLED)
	$(BIN)/ruff check --fix --quiet --exit-zero .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_FILES)
	npm --prefix jlab_ext run --silent format

wheel: $(INSTALLED)
	$(BIN)/python -m build --wheel

## Generate the front end's types from the API's OpenAPI document.
types:
	$(BIN)/python -m aliquot.server.api | npm --prefix jlab_ext run --silent types > build/schema.ts
	mv build/schema.ts jlab_ext/src/api/schema.ts

## Promise to keep what has become public.
surface: $(INSTALLED)
	$(BIN)/python -m tests.compatibility.surface

## Pin the newest versions that work together.
constraints: $(INSTALLED)
	printf '%s\n' $(BUILD_TOOLS) | $(BIN)/uv pip compile --quiet --upgrade --universal --extra dev \
		--python-version 3.11 --no-header --no-annotate --output-file constraints.txt pyproject.toml -

screenshots: $(INSTALLED)
	ALIQUOT_SCREENSHOTS=docs/images $(BIN)/pytest tests/browser --ignore tests/browser/test_installing.py $(ARGS)

clean:
	rm -rf .venv build dist jlab_ext/lib jlab_ext/node_modules server_ext/aliquot/gpucap/lib server_ext/aliquot/storage/native/lib
