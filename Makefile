PYTHON ?= python3
export CXX
# The tests start hundreds of processes, and each would compile all of hucc's Python again.
unexport PYTHONDONTWRITEBYTECODE
PATH_WITHOUT_VENV := $(PATH)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

PIP := .venv/bin/python -m pip --disable-pip-version-check install --quiet
NATIVE := $(shell find native hucc/include examples benchmarks -name '*.cc' -o -name '*.[ch]')
CONSTRAINTS := tools/visdom-constraints.txt
EXTRAS := atari,bisk,dev,envpool,minari,mujoco,onnx,ray,search,video,visdom
SWEEP := multirun/demo-$(shell date +%Y%m%d-%H%M%S)
BENCHMARKS := act_rate act_networks contention replay_speed time_to_solve update_rates sac_speed sac_sweep ppo_speed \
    warm_sweep atari_rate pixel_speed large_checkpoint hanabi_rate rebel_speed search_speed launch_speed \
    variant_rates file_calls dataset_memory monitor_cost pruning race_errors report_cost report_statistics large_updates

.PHONY: run install test test-quick lint format sanitize fuzz bench wheelhouse gpu-check clean

run: .venv/.base  ## a small search, its confirmation, and their report
	.venv/bin/hucc train -m experiment=cartpole_apex max_steps=32000 seed=0,1 \
	    'optim.lr=choice(0.0002,0.002,0.02,0.2)' 'agent.n_step=choice(1,3,20)' \
	    hydra.sweeper.search=tpe hydra.sweeper.samples=10 hydra.sweeper.confirm=12 \
	    hydra.sweep.dir=$(SWEEP)
	.venv/bin/hucc report $(SWEEP) --html $(SWEEP)/report.html

install: .venv/.extras  ## builds .venv, with every extra

# More workers than cores, as the SLURM tests mostly wait.
test: install
	.venv/bin/pytest -n 4 --dist worksteal --durations=20

test-quick: install  ## leaves out the tests that are marked slow
	.venv/bin/pytest -n 2 --dist worksteal -m 'not slow'

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/python -m nanobind.stubgen --quiet -m hucc._native -o hucc/_native.pyi
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache
	@.venv/bin/clang-format --dry-run -Werror $(NATIVE)

format: install
	.venv/bin/ruff check --fix-only --quiet .
	.venv/bin/ruff format .
	@.venv/bin/clang-format -i $(NATIVE)

sanitize: sanitize-thread fuzz  ## the core's tests, and its bindings; needs GoogleTest

# Without address randomisation, with which older sanitizers fail on newer kernels.
sanitize-%: .venv/.tools
	.venv/bin/cmake -S native -B build/$@ -G Ninja -DHUCC_SANITIZE=$* -DHUCC_WERROR=ON \
	    -DPython_EXECUTABLE=$(CURDIR)/.venv/bin/python \
	    -Dnanobind_DIR=$$(.venv/bin/python -m nanobind --cmake_dir) >/dev/null
	MAKEFLAGS= .venv/bin/cmake --build build/$@ -- --quiet
	setarch -R build/$@/tests/native_tests --gtest_brief=1

TRIALS ?= 1000
SANITIZED_PYTHON = PYTHONPATH=build/$< ASAN_OPTIONS=detect_leaks=0:max_allocation_size_mb=256 \
    LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
    setarch -R .venv/bin/python
fuzz: sanitize-address,undefined install  ## calls the sanitized module with wrong arguments, and right ones
	$(SANITIZED_PYTHON) tests/fuzz_bindings.py $(TRIALS)
	$(SANITIZED_PYTHON) -m pytest -q -p sanitized tests/capture/test_operations.py tests/capture/test_images.py \
	    tests/capture/test_products.py \
	    tests/capture/test_rewrites.py tests/capture/test_torch_calls.py -k 'not a_run_draws'

bench: install  ## measures hucc beside its peers, and rewrites the tables of docs/performance.md
	$(PIP) -r benchmarks/requirements.txt
	$(PIP) --no-deps LightZero==0.2.0
	for name in $(BENCHMARKS); do \
	    HUCC_BENCH_PAGE=docs/performance.md .venv/bin/python benchmarks/$$name.py || exit; \
	done

# These two use the caller's own Python, and never .venv.
wheelhouse gpu-check: PATH := $(PATH_WITHOUT_VENV)
REQUIRE_PYTHON = $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
    "error: hucc needs Python 3.11 or newer. Name one, as in: make $@ PYTHON=python3.12")'

wheelhouse:  ## collects wheels for an offline node; takes NODE_PYTHON=3.12 and NODE_EXTRAS=atari,ray
	@$(REQUIRE_PYTHON)
	@test -x build/wheelhouse/tools/bin/pip || $(PYTHON) -m venv build/wheelhouse/tools
	@build/wheelhouse/tools/bin/python -m pip --disable-pip-version-check install -qq \
	    'pip>=25.3' 'uv>=0.10'
	@build/wheelhouse/tools/bin/python tools/wheelhouse.py \
	    --python '$(NODE_PYTHON)' --extras '$(NODE_EXTRAS)'

DEVICE := cuda
gpu-check:  ## on that node, installs, tests, trains and measures on the GPU; DEVICE=cpu rehearses
	@$(REQUIRE_PYTHON)
	@$(PYTHON) tools/gpu_check.py --device '$(DEVICE)'

clean:
	rm -rf .venv build dist wheelhouse

.venv/.tools: requirements.txt
	@sh tools/check_machine.sh '$(PYTHON)' '$(CXX)'
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	$(PIP) -c requirements.txt cmake nanobind ninja scikit-build-core setuptools
	@touch $@

INSTALL_HUCC := $(PIP) -c requirements.txt --no-build-isolation \
    --config-settings=build-dir=build/module --editable

# hucc with the one extra that `make run` needs.
.venv/.base: .venv/.tools pyproject.toml native/CMakeLists.txt $(NATIVE)
	@sh tools/check_machine.sh .venv/bin/python '$(CXX)'
	$(INSTALL_HUCC) '.[search]'
	@touch $@

# Without --use-pep517, Debian's pip would build Visdom with .venv's setuptools, which is too new.
# Hydra's Optuna sweeper needs an older Optuna, so the two get a folder of their own. So does
# Hydra 1.4, which the tests put on the path.
.venv/.extras: .venv/.tools pyproject.toml | .venv/.base
	PIP_CONSTRAINT=$(CONSTRAINTS) PIP_BUILD_CONSTRAINT=$(CONSTRAINTS) $(PIP) --use-pep517 visdom
	$(INSTALL_HUCC) '.[$(EXTRAS)]'
	$(PIP) --upgrade --no-deps --target .venv/hydra-optuna hydra-optuna-sweeper 'optuna<3' cmaes
	$(PIP) --upgrade --no-deps --target .venv/hydra-1.4 hydra-core==1.4.0rc3 omegaconf==2.4.1rc2
	-.venv/bin/hucc monitor --setup
	@touch $@
