"""What ties a calibration to the model that it was fitted on."""

import hashlib
from dataclasses import replace

from nimble_core.calibration.stored import Calibration, Probe
from nimble_core.checkpoint import ADAPTER_WEIGHTS, Checkpoint
from nimble_core.probes import PROBES_A_TEXT, TOLERANCE, largest_gap, probe, probe_readouts
from nimble_core.scorer import ParallelScorer
from nimble_core.tree import Passage, Readout

_BLOCK_BYTES, _BLOCKS = 2**14, 2**11


def weights_digest(checkpoint: Checkpoint) -> str:
    """Digest each weight file: whole up to 32 MiB, else that much in evenly spaced blocks, so that it is quick."""
    files = sorted(checkpoint.weights.glob("*.safetensors"))
    digest = hashlib.sha256()
    for file in [*files, checkpoint.adapter / ADAPTER_WEIGHTS] if checkpoint.adapter else files:
        size = file.stat().st_size
        digest.update(str(size).encode())
        with file.open("rb") as stream:
            for start in range(0, size, max(size // _BLOCKS, _BLOCK_BYTES)):
                stream.seek(start)
                digest.update(stream.read(_BLOCK_BYTES))
    return digest.hexdigest()


def make_probes(scorer: ParallelScorer) -> tuple[Probe, ...]:
    schema = scorer.checkpoint.contract.schema if scorer.form.layout == "schema-first" else None
    by_text = probe_readouts(scorer.tokenizer, scorer.form, schema, scorer.checkpoint.window or scorer.max_input_tokens)
    # Joined, as they will be when they are checked: in bfloat16 even the cuts of the tree can show.
    readouts = [replace(one, parts=(one.tokens,), reusable=0) for own in by_text for one in own[:PROBES_A_TEXT]]
    return tuple(
        Probe(token_ids=one.tokens, candidate_ids=one.candidates, statements=one.statements, probabilities=tuple(found))
        for one, found in zip(readouts, probe(scorer.backend, readouts), strict=True)
    )


def probe_readout(probe: Probe) -> Readout:
    statements = tuple(tuple(map(Passage._make, own)) for own in probe.statements)
    return Readout((probe.token_ids,), probe.candidate_ids, statements=statements)


def mismatch(stored: Calibration, scorer: ParallelScorer) -> str | None:
    """Say why the calibration is not this scorer's, if it is not."""
    if (stored.layout, stored.codes) != (scorer.form.layout, scorer.form.codes):
        return f"it was fitted with layout {stored.layout} and codes {stored.codes}"
    readouts = list(map(probe_readout, stored.probes))
    highest = max((max(*one.tokens, *one.candidates, 0) for one in readouts), default=0)
    if stored.weights != weights_digest(scorer.checkpoint) or highest >= (scorer.checkpoint.vocabulary or highest + 1):
        return "it was fitted on other weights"
    gap = largest_gap([one.probabilities for one in stored.probes], probe(scorer.backend, readouts))
    if gap > TOLERANCE:
        where = f"{scorer.backend.name} in {scorer.backend.dtype}"
        return f"on {where}, a probe's probability is off by {gap:.2g}, and the tolerance is {TOLERANCE}"
    return None
