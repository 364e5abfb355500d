PYTHON ?= python3
SHELL := bash
BIN := .venv/bin
SOURCES := pyproject.toml setup.py $(wildcard src/h5fast/*.pyx src/h5fast/*/*.pxi src/h5fast/*/*.h)
extras = $(addprefix .venv/extra-,$(1))
TEST_TOOLS := $(call extras,test dask hdf5plugin)

.PHONY: demo test test-long lint reference bench soak cuts fuzz huge matrix sanitize windows arm macos wheel bytecode clean

demo: .venv/built
	$(BIN)/python examples/demo.py

# Many tests wait for a timer or a sync, so three share two cores.
test: $(TEST_TOOLS) bytecode
	$(BIN)/python -m pytest -n 3 --dist worksteal -m "not long"

test-long: $(TEST_TOOLS) bytecode
	$(BIN)/python -m pytest -n 2 --dist worksteal -m long

lint: $(call extras,lint dask)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint src/h5fast/*.pyx src/h5fast/*/*.pxi
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 h5fast/_os/system/windows.py
	$(BIN)/stubtest --mypy-config-file pyproject.toml --ignore-missing-stub --ignore-disjoint-bases h5fast._core
	$(BIN)/lint-imports --no-cache

reference: .venv/built
	$(BIN)/python docs/make_reference.py

# SECTION=name runs one alone. FRAME=path/to/bitshuffle.h5 gives real detector frames.
bench: $(TEST_TOOLS) $(call extras,bench) bytecode
	$(BIN)/python -m benchmarks $(SECTION) $(if $(FRAME),--frame "$(FRAME)")

soak: $(TEST_TOOLS)
	$(BIN)/python tests/stress/killing.py
	cd tests && ../$(BIN)/python -m stress.crashes
	H5FAST_KILL_EVERY=1 $(BIN)/python -m pytest -n 2 --timeout 0 tests/stress/test_kills.py -k each_change
	H5FAST_LEAK_CALLS=1000000 $(BIN)/python -m pytest -n 2 --timeout 0 tests/stress/test_leaks.py

# The real cuts mount a scratch file system, and so need root.
cuts: $(TEST_TOOLS)
	H5FAST_CUT_IMAGES=100 $(BIN)/python -m pytest -n 2 --timeout 0 tests/stress/test_power_cuts.py
	cd tests && ../$(BIN)/python -m stress.cuts.real

fuzz: $(TEST_TOOLS)
	H5FAST_FUZZ_ROUNDS=10000 $(BIN)/python -m pytest -n 2 --timeout 0 tests/stress/test_fuzz*.py \
		tests/stress/test_{lives,model}.py tests/file/test_{dataset,hyperslabs,programs}.py

huge: $(TEST_TOOLS)
	H5FAST_HUGE=1 $(BIN)/python -m pytest tests/stress/test_huge.py

matrix:
	bash tests/matrix.sh installs numpy1 debian conda releases oldest 3.10 3.13 3.14

sanitize:
	bash tests/matrix.sh sanitize

# The suite on that system; then runs that are killed there go on here, and the other way round.
windows arm: $(TEST_TOOLS)
	bash platforms/$@.sh
	H5FAST_OTHER_PYTHON=platforms/$@.sh $(BIN)/python -m pytest tests/os/test_kills.py -k another

macos wheel:
	bash platforms/$@.sh

# An installed package has it, even where PYTHONDONTWRITEBYTECODE is set.
bytecode: .venv/built
	$(BIN)/python -m compileall -q h5fast

clean:
	rm -rf .venv build dist out *.egg-info h5fast/*.so h5fast/*.pyd

.venv/built: $(SOURCES)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# One extra of pyproject.toml without the package itself, which pip would build again.
.venv/extra-%: .venv/built
	$(BIN)/python -c "import importlib.metadata as m; print(*m.requires('h5fast'), sep='\n')" \
		| sed -n 's/; *extra == "$*"//p' | $(BIN)/pip install --quiet --requirement /dev/stdin
	touch $@
