"""The engines that Nimble is compared with. Each optional library is imported only when its peer is opened."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

from nimble_evaluation.speed.peers.hugging_face import CachedPrefix, PromptPerField, load_model
from nimble_evaluation.speed.peers.protocol import LeftOut, Peer

# Each peer, with the backends whose hardware it shares.
PEERS = {
    "transformers-cached": ("cpu", "cuda"),
    "transformers-per-field": ("cpu", "cuda"),
    "llama.cpp": ("cpu",),
    "mlx-lm": ("mlx",),
}


@contextmanager
def open_peers(
    names: Sequence[str] | None, weights: Path, backend: str, dtype: str, threads: int
) -> Iterator[tuple[dict[str, Peer], dict[str, str]]]:
    """Yield the peers that can run, and why each of the others cannot. `None` names all that suit the backend."""
    if names is None:
        names = [name for name, backends in PEERS.items() if backend in backends]
    peers: dict[str, Peer] = {}
    left_out: dict[str, str] = {}
    shared_model = cache(partial(load_model, weights, backend, dtype))
    with ExitStack() as stack:
        stack.callback(shared_model.cache_clear)
        stack.callback(peers.clear)
        for name in names:
            try:
                if backend not in PEERS[name]:
                    raise LeftOut(f"it is compared only with the {' or '.join(PEERS[name])} backend")
                if name == "transformers-cached":
                    peers[name] = CachedPrefix(shared_model())
                elif name == "transformers-per-field":
                    peers[name] = PromptPerField(shared_model())
                elif name == "llama.cpp":
                    peers[name] = _llama_cpp(weights, dtype, threads, stack)
                else:
                    peers[name] = _mlx_lm(weights, dtype)
            except LeftOut as reason:
                left_out[name] = str(reason)
        yield peers, left_out


def _llama_cpp(weights: Path, dtype: str, threads: int, stack: ExitStack) -> Peer:
    try:
        from nimble_evaluation.speed.peers.llama import open_llama_cpp
    except ImportError as error:
        raise LeftOut(f"{error.name} is not installed; pip install 'nimble-core[bench]' adds it") from error
    return stack.enter_context(open_llama_cpp(weights, dtype, threads))


def _mlx_lm(weights: Path, dtype: str) -> Peer:
    from nimble_evaluation.speed.peers.mlx_lm import MlxLm

    return MlxLm(weights, dtype)
