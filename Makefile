# Each target makes its own virtual environment, and reuses it until pyproject.toml changes.
PYTHON ?= python$(shell cat .python-version)
PYTEST = .venv-test/bin/pytest -n auto --maxprocesses 8 --dist worksteal -q

.PHONY: train test test-slow lint benchmark
.PRECIOUS: .venv-%/installed

train: .venv/installed
	.venv/bin/canter train ppo CartPole-v1

test: .venv-test/installed
	$(PYTEST) -m 'not slow'

test-slow: .venv-test/installed
	$(PYTEST) -m slow

lint: .venv-lint/installed
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

benchmark: .venv-benchmark/installed
	.venv-benchmark/bin/python benchmarks/speed.py

PIP = $(@D)/bin/python -m pip install --quiet --disable-pip-version-check
WHOLE = $(filter test benchmark,$*)

# Box2D has no wheel. Built in place, it finds the SWIG that Gymnasium asks pip for.
define install
	$(PYTHON) -m venv --clear $(@D)
	$(if $(WHOLE),$(PIP) swig setuptools)
	$(if $(WHOLE),PATH="$(CURDIR)/$(@D)/bin:$$PATH" $(PIP) --no-build-isolation box2d-py)
	$(PIP) --editable '$(1)'
	$(if $(WHOLE),$(PIP) --no-deps 'gymnax>=1.1')
	touch $@
endef

.venv/installed: pyproject.toml
	$(call install,.)

.venv-%/installed: pyproject.toml
	$(call install,.[$*])
