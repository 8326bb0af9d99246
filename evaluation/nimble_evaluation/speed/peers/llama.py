"""llama.cpp on the CPU, through the low-level bindings of llama-cpp-python."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import llama_cpp

from nimble_evaluation.speed.peers.gguf_file import write_gguf
from nimble_evaluation.speed.peers.protocol import LeftOut, Logits, Run
from nimble_evaluation.speed.sequences import Plan

# The quickest of 128 to 2,048 for SmolLM2-135M in bfloat16 on Zen 5; up to a fifth faster than the default of 512.
_MICRO_BATCH = 256


@contextmanager
def open_llama_cpp(weights: Path, dtype: str, threads: int) -> Iterator["LlamaCpp"]:
    """Convert the weights into a temporary GGUF file and load it."""
    with ExitStack() as stack:
        log = logging.getLogger("llama-cpp-python")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL + 1)

        path = Path(stack.enter_context(TemporaryDirectory(prefix="nimble-gguf-"))) / "model.gguf"
        write_gguf(weights, path, dtype)
        llama_cpp.llama_backend_init()
        options = llama_cpp.llama_model_default_params()
        options.n_gpu_layers = 0
        model = llama_cpp.llama_model_load_from_file(bytes(path), options)
        if not model:
            raise LeftOut("llama.cpp could not load the converted model")
        stack.callback(llama_cpp.llama_model_free, model)
        yield LlamaCpp(model, threads)


class LlamaCpp:
    """One batch a request, in which the prefix's tokens belong to every sequence."""

    shares_prefix = True

    def __init__(self, model: Any, threads: int) -> None:
        self._model = model
        self._threads = threads

    @contextmanager
    def prepare(self, plan: Plan) -> Iterator[Run]:
        count = len(plan.sequences)
        if count > (most := llama_cpp.llama_max_parallel_sequences()):
            raise LeftOut(f"llama.cpp takes at most {most} sequences in a batch")
        size = plan.shared + sum(len(tokens) - plan.shared for tokens in plan.sequences)
        with ExitStack() as stack:
            context = self._new_context(size, count)
            stack.callback(llama_cpp.llama_free, context)
            batch = llama_cpp.llama_batch_init(size, 0, count)
            stack.callback(llama_cpp.llama_batch_free, batch)
            slots = _fill(batch, plan)
            memory: Any = llama_cpp.llama_get_memory(context)

            def run() -> Logits:
                llama_cpp.llama_memory_clear(memory, False)
                if status := llama_cpp.llama_decode(context, batch):
                    raise LeftOut(f"llama_decode failed with status {status}")
                rows = [llama_cpp.llama_get_logits_ith(context, slot) for slot in slots]
                return [[row[token] for token in read.candidates] for row, read in zip(rows, plan.reads, strict=True)]

            yield run

    def _new_context(self, tokens: int, sequences: int) -> Any:
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = options.n_batch = tokens
        options.n_ubatch = _MICRO_BATCH
        options.n_seq_max = sequences
        options.n_threads = options.n_threads_batch = self._threads
        options.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED
        options.kv_unified = True
        options.op_offload = False  # a GPU build would otherwise move large products off the CPU
        context = llama_cpp.llama_init_from_model(self._model, options)
        if not context:
            raise LeftOut(f"llama.cpp could not make a context of {tokens} tokens")
        return context


def _fill(batch: Any, plan: Plan) -> list[int]:
    """Fill the batch, and return the slot of each read in it."""
    everyone = range(len(plan.sequences))
    entries = [(plan.sequences[0][position], position, everyone) for position in range(plan.shared)]
    offsets = []
    for sequence, tokens in enumerate(plan.sequences):
        offsets.append(len(entries) - plan.shared)
        alone = range(sequence, sequence + 1)
        entries += [(tokens[position], position, alone) for position in range(plan.shared, len(tokens))]

    batch.n_tokens = len(entries)
    for slot, (token, position, owners) in enumerate(entries):
        batch.token[slot] = token
        batch.pos[slot] = position
        batch.n_seq_id[slot] = len(owners)
        for index, owner in enumerate(owners):
            batch.seq_id[slot][index] = owner
        batch.logits[slot] = False
    slots = [offsets[read.sequence] + read.position for read in plan.reads]
    for slot in slots:
        batch.logits[slot] = True
    return slots
