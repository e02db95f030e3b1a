# Each target installs its own dependencies in .venv.
# PYTHON may be any version: it only installs uv, which finds or downloads the version in .python-version.
PYTHON ?= python3
UV = .uv/bin/uv
BIN = .venv/bin
OUT ?= runs/reach
# The tests start hundreds of processes, and each would otherwise recompile every module.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo train test lint realtime quick slow bench soak mutants

demo: .venv/sim.installed
	$(BIN)/deploy demo

train: .venv/learn.installed
	test -e $(OUT)/summary.json || $(BIN)/learn reach --out $(OUT) --resume
	$(BIN)/deploy run --policy $(OUT)/touch.onnx

# The real-time tests run alone, since the emulated iiwa with its drivers takes most of two slow cores.
test: .venv/dev.installed
	$(MAKE) --no-print-directory realtime
	$(MAKE) --no-print-directory --jobs 2 lint quick

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	nice $(BIN)/mypy
	$(BIN)/lint-imports

realtime: .venv/dev.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet -m "realtime and not slow"

quick: .venv/dev.installed
	OMP_NUM_THREADS=1 nice $(BIN)/pytest --quiet --numprocesses 2 --dist loadfile -m "not realtime and not slow"

slow: .venv/dev.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow

bench: .venv/bench.installed
	@$(BIN)/python -m benchmarks $(NAMES)

soak: .venv/dev.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 tests/controllers/guard/test_limits.py -k long_adversarial --adversarial-ticks 10000000

mutants: .venv/dev.installed
	$(BIN)/python tests/support/mutation/run_mutants.py

# uv can supply NumPy to PyBullet's build. PYTHON runs outside the checkout, where pyenv does not read .python-version.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet uv

.venv/pyvenv.cfg: | $(UV)
	$(UV) venv --quiet --seed --allow-existing --no-project --python $(file < .python-version) .venv

.venv/dev.installed .venv/bench.installed: .venv/older.installed
.venv/%.installed: pyproject.toml | $(UV) .venv/pyvenv.cfg
	$(UV) pip install --python .venv --editable ".[$*]"
	touch $@

.venv/older.installed: pyproject.toml | $(UV) .venv/pyvenv.cfg
	$(UV) venv --quiet --clear --no-project --python ">=3.11,<3.14" .venv/older
	$(UV) pip install --quiet --python .venv/older --group older
	touch $@
