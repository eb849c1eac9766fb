PYTHON ?= python3
BIN := .venv/bin
# Tests spend much of their time waiting for other processes, so three suit two cores.
PYTEST := -m pytest --numprocesses=3 --dist=loadfile --no-loadscope-reorder --durations=40
PACKAGES := cli $(shell cat docker/sources.txt)
SCRIPTS := .ci/run benchmarks/serving/install-peers compat/mpirun docker/stages/* tools/install-system-packages
COMPILE := $(BIN)/uv pip compile --quiet --system-certs --python-version 3.11 \
	--generate-hashes --no-header --no-annotate $(LOCK_OPTIONS)
HAS_DOCKER = $(shell docker version >/dev/null 2>&1 && echo yes)
OLDER_ROWS = $(patsubst docker/%-cpu.pypi.txt,%,$(wildcard docker/*/*-cpu.pypi.txt))

.DEFAULT_GOAL := help
.PHONY: help install setup images push demo test test-all test-rarely-changed test-fast \
	test-gpu-images test-gpu wheels bench soak audit lint format generate docs lock \
	prefixes test-packages test-images older-images

help: ## List these targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "  make %-20s %s\n", $$1, $$2}' Makefile

install: .venv/.command ## Install the sagedock command in .venv

setup: .venv/.installed ## Install the development tools there too

.venv/.command: pyproject.toml tests/locks/command.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or \
		sys.exit("sagedock needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || tools/install-system-packages python3-venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --require-hashes -r tests/locks/command.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

.venv/.installed: .venv/.command tests/locks/dev.txt
	$(BIN)/pip install --quiet --require-hashes -r tests/locks/dev.txt
	@touch $@

images: install ## Build the current CPU images
	@tools/install-system-packages mmdebstrap
	$(BIN)/sagedock build

push: install ## Push the built images to ECR
	$(BIN)/sagedock push $(PUSH_OPTIONS)

demo: install ## Train two models on real data, and serve both from one endpoint
	@tools/install-system-packages dataset-fashion-mnist $(if $(HAS_DOCKER),mmdebstrap)
	$(BIN)/python examples/demo.py

test: ## Run lint, types and the tests of all that changes often
test: MARKS := not rarely_changed
test: PREFIXES := pytorch huggingface tensorflow tabular
test: OLDER_ROWS := tabular/1.0

test-all: ## Run lint, types and every test

test-rarely-changed: ## Run lint, types and the tests that `make test` leaves out
test-rarely-changed: MARKS := rarely_changed

# No step of the preparation keeps two cores busy, so they run side by side.
test test-all test-rarely-changed: install
	$(MAKE) --jobs=3 test-images lint prefixes PREFIXES="$(PREFIXES)" OLDER_ROWS="$(OLDER_ROWS)"
	@rm -rf .venv/coverage
	$(BIN)/coverage run $(PYTEST) -m "$(MARKS)" $(PYTEST_OPTIONS)
	@$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

test-fast: PREFIXES := pytorch
test-fast: setup prefixes ## Run the quick tests, which need no image
	$(BIN)/python $(PYTEST) -m "not (slow or image or rarely_changed)" $(PYTEST_OPTIONS)

# The process runner's environments: PREFIXES, or all. Where Python may write no bytecode, each of
# the tests' many processes would compile our source again.
prefixes: install
	folders=$$($(BIN)/sagedock build $(PREFIXES) --runner process) && \
	for folder in .venv $$folders; do "$$folder/bin/python" -m compileall -q $(PACKAGES); done

older-images: images
	for row in $(OLDER_ROWS); do \
		$(BIN)/sagedock build "$${row%/*}" --framework-version "$${row#*/}" || exit; done

test-packages:
	@tools/install-system-packages chromium dataset-fashion-mnist openjdk-17-jre-headless \
		$(if $(HAS_DOCKER),mmdebstrap)

test-images: test-packages
	$(if $(HAS_DOCKER),$(MAKE) $(BIN)/docker-registry images older-images,@echo "No Docker engine: using the process runner, and skipping the tests of images.")

test-gpu-images: setup ## Build the GPU images, and test what needs no GPU
	@tools/install-system-packages dataset-fashion-mnist mmdebstrap
	$(BIN)/pytest tests/gpu_images $(PYTEST_OPTIONS)

test-gpu: setup ## Run the tests that need a GPU
	$(BIN)/pytest tests/gpu $(PYTEST_OPTIONS)

wheels: setup ## Gather what the GPU tests and benchmark need on a machine with no network
	$(BIN)/python tools/wheelhouse.py --python-version $(or $(FOR_PYTHON),3.12) $(WHEELS_OPTIONS)

# Only unpacked: installing the package would start a registry on port 5000, now and at each boot.
# With package lists of its own, apt needs no root. The tests say so if the program is missing.
$(BIN)/docker-registry: | install
	@folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	apt="apt-get -qq -o Dir::State::Lists=$$folder -o Dir::Cache=$$folder -o APT::Sandbox::User=$$(id -un)"; \
	(cd "$$folder" && $$apt update && $$apt download docker-registry && dpkg-deb -x ./*.deb .) && \
		mv "$$folder/usr/bin/docker-registry" $@ || echo "Going on without docker-registry." >&2

bench: images ## Measure the speed and memory of serving
	$(BIN)/python -m benchmarks.serving $(BENCH_OPTIONS)

soak: setup ## Keep an endpoint under load and faults, and look for leaks
	$(BIN)/python -m benchmarks.soak $(SOAK_OPTIONS)

audit: setup ## Look for known vulnerabilities in the locked packages
	$(BIN)/python tools/audit.py

lint: setup ## Check style, types, import rules, Dockerfiles and shell scripts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(PACKAGES) benchmarks examples/*.py tools
	$(BIN)/mypy --python-version 3.10 --no-warn-return-any $(filter-out cli,$(PACKAGES))
	$(BIN)/mypy docker/recipe
	for program in entrypoints/*/*/train.py examples/*/src/inference.py examples/*/pipeline.py; do \
		$(BIN)/mypy --config-file=entrypoints/mypy.ini "$${program%/*}" || exit; done
	PYTHONPATH=$(subst $() ,:,$(PACKAGES)) $(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/hadolint docker/*/Dockerfile
	$(BIN)/shellcheck $(SCRIPTS)

format: setup ## Format the code, and fix what ruff can
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

generate: install ## Rewrite the Dockerfiles and the generated references
	$(BIN)/python tools/generate.py

docs: setup ## Build the manual as a site, in site/
	$(BIN)/mkdocs build

lock: setup ## Rewrite the locks after a change to a list of packages
	cd docker && ../$(BIN)/python -m recipe.lock $(LOCK_OPTIONS) $(LOCK_ROWS)
	$(COMPILE) pyproject.toml --group dev --universal -o tests/locks/dev.txt
	$(COMPILE) pyproject.toml --group demo --universal -c tests/locks/dev.txt -o tests/locks/command.txt
	$(COMPILE) docker/recipe/tools.in --universal -o docker/recipe/tools.txt
	for list in benchmarks/serving/*.in; do $(COMPILE) $$list --no-deps -o $${list%.in}.txt || exit; done
	$(COMPILE) pyproject.toml tests/locks/wheelhouse.in --override tests/locks/wheelhouse-overrides.in \
		-c docker/pytorch/gpu.pypi.txt -o tests/locks/wheelhouse.txt
	for sdk in tests/locks/sdk-v2 tests/locks/sdk-v3; do \
		$(COMPILE) $$sdk.in --excludes tests/locks/sdk-excludes.in -o $$sdk.txt || exit; done
	$(COMPILE) pyproject.toml tests/locks/s3-clients.in -o tests/locks/s3-clients.txt
	$(MAKE) generate
