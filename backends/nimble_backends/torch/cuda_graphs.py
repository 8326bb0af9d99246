"""Replays passes from CUDA graphs: launching a thousand small kernels one by one takes longer than running them."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from nimble_backends.torch.buckets import bucket, pad_to_buckets
from nimble_backends.torch.decoder import Decoder, Output, Past
from nimble_backends.torch.packing import Packed
from nimble_backends.torch.pointwise import has_triton

_MOST_GRAPHS = 64
# Past these sizes launching is a small part of a pass, and the graphs' buffers would be large.
_MOST_KEYS = 4096
_MOST_STATES = 4


@dataclass(frozen=True, slots=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Output


class GraphedForward:
    """`Decoder.forward` on a GPU. Its output is only valid until the next call."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        # Without Triton the delta rule reads its plan on the host, which a graph cannot repeat.
        self.enabled = has_triton() or not decoder.recurrent
        self.graphs: OrderedDict[object, _Graph | None] = OrderedDict()  # by sizes; None if met only once
        # One graph runs at a time, so they all share their working memory, inputs and outputs.
        self._buffers: dict[object, Tensor] = {}

    def __call__(self, packed: Packed, past: Past, save: bool) -> Output:
        with torch.cuda.device_of(self.decoder.final_norm):
            try:
                return self._forward(packed, past, save)
            except torch.OutOfMemoryError:  # give the graphs' memory to the smaller passes that follow
                self.graphs.clear()
                self._buffers.clear()
                raise

    def _forward(self, packed: Packed, past: Past, save: bool) -> Output:
        if len(packed.depths) > _MOST_KEYS:
            return self.decoder.forward(Packed(*(array.to(self.decoder.device) for array in packed)), past, save)
        packed, memory = pad_to_buckets(packed, past.memory)
        indices = torch.cat([array.flatten() for array in packed]).to(self.decoder.device)  # one copy to the device
        inputs = [indices, past.rows, past.states, *memory]

        def run(indices: Tensor, rows: Tensor, states: Tensor, *memory: Tensor) -> Output:
            arrays = zip(indices.split([array.numel() for array in packed]), packed, strict=True)
            moved = Packed(*(flat.view(array.shape) for flat, array in arrays))
            return self.decoder.forward(moved, Past(list(memory), rows, states), save)

        if not self.enabled or past.rows.shape[1] + len(packed.saved_slots) > _MOST_STATES:
            return run(*inputs)
        sizes = (*(array.shape for array in packed), past.rows.shape, save)
        if sizes not in self.graphs:  # this run compiles the kernels; the next of these sizes is recorded
            output = run(*inputs)
            self.graphs[sizes] = None
            if len(self.graphs) > _MOST_GRAPHS:
                self.graphs.popitem(last=False)
            return output
        self.graphs.move_to_end(sizes)
        entry = self.graphs[sizes] = self.graphs[sizes] or self._record(run, inputs)
        for buffer, tensor in zip(entry.inputs, inputs, strict=True):
            buffer.copy_(tensor)
        entry.graph.replay()
        return entry.output

    def _record(self, run: Callable[..., Output], inputs: list[Tensor]) -> _Graph:
        buffers = [self._buffer(place, tensor).copy_(tensor) for place, tensor in enumerate(inputs)]
        hidden, *layers = run(*buffers)  # for the shapes, and so that nothing is compiled while recording
        output = Output(
            self._buffer("hidden", hidden),
            *([self._buffer((kind, i), one) for i, one in enumerate(own)] for kind, own in enumerate(layers)),
        )

        def steps() -> None:
            for buffer, tensor in zip(_flat(output), _flat(run(*buffers)), strict=True):
                buffer.copy_(tensor)

        sibling = next((entry.graph for entry in self.graphs.values() if entry), None)
        return _Graph(_capture(steps, sibling), buffers, output)

    def _buffer(self, place: object, like: Tensor) -> Tensor:
        """Return shared memory shaped as `like`. An outgrown buffer lives on in the graphs that use it."""
        if place not in self._buffers or len(self._buffers[place]) < like.numel():
            self._buffers[place] = like.new_empty(bucket(like.numel(), 1, 1))
        return self._buffers[place][: like.numel()].view(like.shape)


def _flat(output: Output) -> list[Tensor]:
    return [output.hidden, *output.memory, *output.rows, *output.states]


def _capture(steps: Callable[[], None], sibling: torch.cuda.CUDAGraph | None) -> torch.cuda.CUDAGraph:
    """Record `steps`, in the working memory of `sibling`."""
    graph = torch.cuda.CUDAGraph()
    pool = sibling.pool() if sibling else None
    with torch.cuda.graph(graph, pool, _stream(torch.cuda.current_device()), capture_error_mode="thread_local"):
        steps()
    return graph


@functools.cache
def _stream(device: int) -> torch.cuda.Stream:
    """Graphs share memory only if they were recorded on one stream, and PyTorch's own serves just one device."""
    return torch.cuda.Stream(device)
