"""The backend seam: token ids and candidate ids in, floats out. Backends are found here, by name, when first used."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Protocol, cast

from nimble_core.checkpoint import Checkpoint
from nimble_core.errors import InputError, ModelError, did_you_mean
from nimble_core.extras import require
from nimble_core.tree import Readout

DTYPES = ("auto", "float32", "bfloat16")
ENGINES = ("vllm", "sglang", "llama.cpp")
_MODULES = {"auto": "torch", "cpu": "torch", "cuda": "torch", "mlx": "mlx"} | dict.fromkeys(ENGINES, "remote")

Between = Callable[[int], object]


@dataclass(frozen=True, slots=True)
class Reading:
    """One readout's candidate logits. A token that several readouts share is counted for the first of them."""

    logits: list[float]
    computed_tokens: int
    cached_tokens: int = 0


class Backend(Protocol):
    name: str
    dtype: str

    def read(self, readouts: Sequence[Readout], *, cache: bool = True, between: Between | None = None) -> list[Reading]:
        """Answer in order. With `cache` false the prefix cache is neither read nor changed. Safe across threads.

        `between` is called between passes with the tokens left to compute. It may raise to end the call, and may
        itself read, with `cache` false.
        """

    def clear_cache(self) -> None:
        """Forget every cached prefix."""


@dataclass(frozen=True, slots=True)
class BackendOptions:
    name: str = (
        "auto"  # "cuda" may name a device, as in "cuda:1", and an engine needs its address, as in "vllm:http://host"
    )
    dtype: str = "auto"
    cache_bytes: int = 0
    gpu_bytes: int | None = None  # the most GPU memory that the process may take

    def __post_init__(self) -> None:
        kind, _, index = str(self.name).partition(":")
        if kind not in _MODULES or (index and kind not in ENGINES and not (kind == "cuda" and index.isdecimal())):
            raise InputError(
                f"backend must be one of {', '.join(_MODULES)}, not {kind if '/' in index else self.name!r}."
            )
        if self.dtype not in DTYPES:
            hint = did_you_mean(self.dtype, DTYPES)
            raise InputError(f"dtype must be one of {', '.join(DTYPES)}, not {self.dtype!r}.{hint}")
        if type(self.cache_bytes) is not int or self.cache_bytes < 0:
            raise InputError(f"cache_bytes must be a whole number, 0 or more, not {self.cache_bytes!r}.")


def batch_tokens(backend: Backend) -> int:
    """Return how many tokens to gather for one call. More would gain no speed."""
    return 2048 if backend.name == "cpu" else 16_384


def open_backend(checkpoint: Checkpoint, options: BackendOptions) -> Backend:
    """Load the checkpoint's weights into the named backend."""
    module = _MODULES[options.name.partition(":")[0]]
    if checkpoint.contract.form.is_encoder:
        if module != "torch":
            raise ModelError(f"Model {checkpoint.name!r} is an encoder, which runs only on the cpu and cuda backends.")
        return cast(Backend, import_module("nimble_backends.encoders.load").load(checkpoint, options))
    apple_silicon = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    if options.name == "auto" and (checkpoint.mlx_quantised or (apple_silicon and find_spec("mlx_lm"))):
        module = "mlx"
    for needed in {"mlx": ["mlx_lm"], "remote": ["urllib3", "platformdirs"]}.get(module, ()):
        require(needed, f"The {options.name.partition(':')[0]} backend", module)
    if module != "mlx" and checkpoint.mlx_quantised:
        raise ModelError(f"Model {checkpoint.name!r} holds quantised MLX weights. Use the mlx backend.")
    backend: Backend = import_module(f"nimble_backends.{module}.load").load(checkpoint, options)
    return backend
