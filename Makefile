PYTHON ?= python3
# Which pinned environment to build: cpu, cuda or mlx.
PLATFORM ?= $(if $(filter Darwin-arm64,$(shell uname -s)-$(shell uname -m)),mlx,cpu)
VENV ?= .venv
BIN := $(VENV)/bin

export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: demo test lint bench test-gpu

demo: $(VENV)/.$(PLATFORM)
	$(BIN)/nimble score --model HuggingFaceTB/SmolLM2-1.7B-Instruct --schema examples/ticket.json "$$(cat examples/ticket.txt)"

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# llama.cpp is compiled for this processor, which takes a few minutes.
bench: $(VENV)/.$(PLATFORM)
	$(BIN)/pip install --quiet --no-binary llama-cpp-python -r requirements/bench.txt
	$(BIN)/nimble bench --model HuggingFaceTB/SmolLM2-135M-Instruct

# Needs no network: it uses the packages that $(PYTHON) has, which are those of requirements/cuda.txt and pytest.
test-gpu: export PYTHONPATH := $(CURDIR):$(CURDIR)/backends:$(CURDIR)/training:$(CURDIR)/curation:$(CURDIR)/evaluation:$(CURDIR)/app:$(PYTHONPATH)
test-gpu: export HF_HUB_OFFLINE := 1
test-gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'PyTorch sees no GPU'"
	$(PYTHON) -m pytest -m gpu tests/backends tests/encoders tests/gpu tests/speed tests/training/test_gradients.py
	$(PYTHON) -m nimble_app bench --backend cuda --model random:qwen3.5-9b --shape question --repeats 20
	$(PYTHON) -m nimble_app bench --backend cuda --model random:qwen3.5-4b --shape document --repeats 20

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.cpu $(VENV)/.cuda $(VENV)/.mlx: $(VENV)/.%: requirements/%.txt requirements/common.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet $(PIP_FLAGS) -r $< --editable .
	touch $@

$(VENV)/.dev: requirements/dev.txt $(VENV)/.$(PLATFORM)
	$(BIN)/pip install --quiet $(PIP_FLAGS) -r $<
	touch $@
