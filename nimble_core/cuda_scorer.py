"""The scorer on an NVIDIA GPU, with the arguments and result keys of Bespoke Nimble's class of this name."""

import hashlib
import json
from collections.abc import Mapping
from importlib.metadata import version
from os import PathLike
from typing import Any

from nimble_core.compiled import Asked
from nimble_core.errors import InputError
from nimble_core.scorer import ParallelScorer, Result
from nimble_core.tree import Readout

_ATTENTION = (None, "sdpa", "eager", "flash_attention_2")


class CudaCandidateScorer(ParallelScorer):
    def __init__(
        self,
        model_path: str | PathLike[str] | None = None,
        model_id: str | None = None,
        revision: str | None = None,
        max_input_tokens: int | None = None,
        temperature: float | None = None,
        device_map: str | int | Mapping[str, str | int] | None = None,
        max_gpu_memory: str | float | None = None,
        dtype: str = "bfloat16",
        attention: str | None = None,
        allow_uncalibrated: bool = False,
        **options: Any,
    ) -> None:
        """`device_map` names one GPU. `attention` has no effect: the token tree has one kernel of its own."""
        if attention not in _ATTENTION:
            raise InputError(f"attention must be one of {', '.join(map(str, _ATTENTION))}, not {attention!r}.")
        super().__init__(
            model_path,
            model_id,
            revision,
            max_input_tokens,
            temperature,
            _device(device_map),
            dtype,
            allow_uncalibrated=allow_uncalibrated,
            max_gpu_memory=max_gpu_memory,
            **options,
        )
        self._runtime = {
            "dtype": self.backend.dtype,
            "torch": version("torch"),
            "transformers": version("transformers"),
        }

    def _result(self, *args: Any, **kwargs: Any) -> Result:
        return super()._result(*args, **kwargs) | {"runtime": dict(self._runtime)}

    def _prompt_facts(self, field: Asked, readouts: list[Readout]) -> Result:
        tokens = readouts[0].tokens if readouts else ()
        digest = hashlib.sha256(json.dumps(tokens).encode()).hexdigest()
        prompt = {"prompt_token_count": len(tokens), "prompt_token_sha256": digest}
        return super()._prompt_facts(field, readouts) | prompt


def _device(device_map: object) -> str:
    places = set(map(str, device_map.values() if isinstance(device_map, Mapping) else [device_map]))
    place = places.pop() if len(places) == 1 else ""
    if place in ("None", "auto"):
        return "cuda"
    if place.isdecimal() or place.startswith("cuda"):
        return f"cuda:{place}" if place.isdecimal() else place
    raise InputError(f"device_map must name one GPU, as in 'cuda:0', not {device_map!r}. A model is never split.")
