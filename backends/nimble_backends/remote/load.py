"""Connects to an engine, and checks that it holds this checkpoint's tokenizer and weights."""

import hashlib
from contextlib import suppress
from itertools import chain

from platformdirs import user_cache_path

from nimble_backends.remote.backend import RemoteBackend, understood
from nimble_backends.remote.client import Client
from nimble_backends.remote.engines import ENGINES
from nimble_core.backend import Backend, BackendOptions
from nimble_core.calibration.identity import probe_readout, weights_digest
from nimble_core.calibration.stored import read_calibration
from nimble_core.checkpoint import ADAPTER_CONFIG, CALIBRATION, Checkpoint
from nimble_core.errors import InputError, ModelError, NimbleError
from nimble_core.files import read_json, write_json
from nimble_core.probes import PROBES_A_TEXT, TOLERANCE, largest_gap, probe, probe_readouts
from nimble_core.settings import token_limit
from nimble_core.tokenizer import Tokenizer
from nimble_core.tree import Readout

_SAMPLE = "My parcel never came. Please refund order 4815, café naïve 发票"


def load(checkpoint: Checkpoint, options: BackendOptions) -> Backend:
    name, _, address = options.name.partition(":")
    if options.dtype != "auto":
        raise InputError(f"The {name} server has its own precision. Leave out dtype.")
    client, tokenizer = Client(name, address), Tokenizer(checkpoint.tokenizer)
    with understood(client):
        engine = ENGINES[name](client)
        if tuple(engine.tokenize(_SAMPLE)) != tokenizer.encode(_SAMPLE):
            raise ModelError(f"{client.name} has another tokenizer than model {checkpoint.name!r}. Serve that model.")
    backend = RemoteBackend(engine, name)
    readouts, wanted = _probes(checkpoint, tokenizer)
    if (gap := largest_gap(wanted, probe(backend, readouts))) > TOLERANCE:
        fix = "Serve the output of `nimble merge-adapter`." if checkpoint.adapter else "Serve these, at 8 bits or more."
        raise ModelError(
            f"{client.name} does not hold the weights of model {checkpoint.name!r}: a probe's probability is off by "
            f"{gap:.2g}, and the tolerance is {TOLERANCE}. {fix}"
        )
    return backend


def _probes(checkpoint: Checkpoint, tokenizer: Tokenizer) -> tuple[list[Readout], list[list[float]]]:
    """Take the calibration's probes. For a model without any, compute some here once, and keep them."""
    weights, contract = weights_digest(checkpoint), checkpoint.contract
    if (checkpoint.folder / CALIBRATION).exists() and (
        stored := read_calibration(checkpoint.folder)
    ).weights == weights:
        return list(map(probe_readout, stored.probes)), [list(one.probabilities) for one in stored.probes]
    by_text = probe_readouts(tokenizer, contract.form, contract.schema, token_limit(checkpoint, None))
    readouts = list(chain(*(own[:PROBES_A_TEXT] for own in by_text)))
    adapter = checkpoint.adapter and read_json(checkpoint.adapter / ADAPTER_CONFIG)
    key = ascii((weights, checkpoint.config, adapter, [(one.tokens, one.candidates) for one in readouts]))
    file = user_cache_path("nimble") / f"probes-{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    with suppress(NimbleError, KeyError):
        return readouts, read_json(file)["probabilities"]

    from nimble_backends.torch import load as local

    found = probe(local.load(checkpoint, BackendOptions("cpu", "float32"), streamed=True), readouts)
    with suppress(OSError, NimbleError):  # they are then computed again next time
        file.parent.mkdir(parents=True, exist_ok=True)
        write_json(file, {"probabilities": found})
    return readouts, found
