# `make quickstart` and `make test` each do all their own set-up, in .venv.
PYTHON ?= python$(shell cat .python-version)
BIN = .venv/bin

.PHONY: quickstart test check install lint

quickstart: install
	$(BIN)/python -m skvg_jax.train --config configs/quickstart.py

test: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadgroup

check: lint
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m "not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -r requirements.txt -e .
	touch $@

# Where micromamba is at hand, spaCy's model comes from conda-forge. Elsewhere it is fetched
# on first use. The demo's test needs a Chromium: the machine's, Debian's or Playwright's.
.venv/installed-dev: .venv/installed requirements-dev.txt
	$(BIN)/pip install --quiet --no-compile -r requirements-dev.txt
	if command -v micromamba > /dev/null; then \
	    micromamba create --quiet --yes --prefix $(CURDIR)/.venv/spacy-model --channel conda-forge \
	        --no-deps spacy-model-en_core_web_sm && \
	    cp -R $$(find .venv/spacy-model -type d -name 'en_core_web_sm*' -prune) \
	        .venv/lib/python3*/site-packages; \
	fi
	if command -v chromium > /dev/null; then true; \
	elif [ $$(id -u) = 0 ] && command -v apt-get > /dev/null; then \
	    apt-get update -qq && apt-get install -y -qq chromium > /dev/null; \
	else $(BIN)/playwright install --only-shell chromium; fi
	touch $@
