"""Rows a second in training, beside transformers and PEFT with one padded prompt for each labelled field.

    python training/scripts/train_speed.py MODEL SET [--batch-size 32] [--steps 4] [--codes letters]

Both get the same tokens, precision and adapted layers, and take turns. The peer computes only the candidates' logits,
keeps its adapter in the base's precision, and is timed on as much of each step as it gets through in ten seconds.
"""

import argparse
import time
from statistics import median

import torch
from accelerate import PartialState
from peft import LoraConfig, get_peft_model
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from nimble_training.batches import batches
from nimble_training.network import open_network
from nimble_training.plan import make_plan
from nimble_training.trainer import Trainer

PEER_TOKENS, PEER_SECONDS = 4096, 10

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("model")
parser.add_argument("set")
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--codes")
parser.add_argument("--layers", type=int)
arguments = parser.parse_args()

cpu = torch.device("cpu")
settings = {"codes": arguments.codes, "layers": arguments.layers}
plan = make_plan({"model": arguments.model, "data": [arguments.set], "settings": settings}, cpu)
network = open_network(plan.parent, plan.contract, plan.recipe, plan.tokenizer, cpu)
trainer = Trainer(network, plan.encoder, "cross-entropy", PartialState(cpu=True))

own = network.adapter.config
base = AutoModelForCausalLM.from_pretrained(plan.parent.weights, dtype=getattr(torch, plan.recipe.dtype))
get_peft_model(base, LoraConfig(r=own.r, target_modules=own.target_modules), autocast_adapter_dtype=False)
optimiser = torch.optim.AdamW([weight for weight in base.parameters() if weight.requires_grad], 1e-4, fused=True)


def nimble(batch):
    trainer.step(batch, 1e-4)
    return len(batch)


def peer(batch):
    prompts = [one for piece in plan.encoder.pieces(batch, PEER_TOKENS) for one in piece.readouts]
    size, done, started = max(PEER_TOKENS // max(map(len, prompts)), 1), 0, time.perf_counter()
    while done < len(prompts) and time.perf_counter() - started < PEER_SECONDS:
        part = prompts[done : done + size]
        tokens = pad_sequence([torch.tensor(one.tokens) for one in part], batch_first=True)  # right: needs no mask
        hidden = base.model(tokens, use_cache=False).last_hidden_state[range(len(part)), [len(p) - 1 for p in part]]
        logits = [base.lm_head.weight[list(one.candidates)] @ row for one, row in zip(part, hidden, strict=True)]
        sum(-row.float().log_softmax(0)[0] for row in logits).backward()  # which choice is right costs the same
        done += len(part)
    optimiser.step()
    optimiser.zero_grad()
    return len(batch) * done / len(prompts)


rates = {nimble: [], peer: []}
for _, batch in zip(range(arguments.steps + 1), batches(plan.training, arguments.batch_size, 0), strict=False):
    for step, found in rates.items():
        started = time.perf_counter()
        found.append(step(batch) / (time.perf_counter() - started))
ours, theirs = (found[1:] for found in rates.values())  # the first step warms up
ratio = median(a / b for a, b in zip(ours, theirs, strict=True))
print(f"Rows a second: Nimble {median(ours):.3g}, transformers and PEFT {median(theirs):.3g}; ratio {ratio:.2f}")
