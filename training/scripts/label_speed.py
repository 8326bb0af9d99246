"""How fast a trained adapter with one field labels a file, beside batched transformers on the same tokens.

    python training/scripts/label_speed.py ADAPTER FILE [--file-order]

The peer has the adapter merged, gets the prompts already tokenised and by default sorted by length, and computes
only the candidates' logits. Nimble's time includes tokenising and building results. They take turns on the rows.
"""

import sys
import time
from pathlib import Path

import torch
from peft import AutoPeftModelForCausalLM
from torch.nn.utils.rnn import pad_sequence

from nimble_core import ParallelScorer
from nimble_core.labelled import read_labelled

PARTS, BATCH = 4, 64

adapter, file, *flags = sys.argv[1:]
adapter = str(Path(adapter).resolve())
scorer = ParallelScorer(adapter, backend="cpu")
texts = [row.text for row in read_labelled(file, known=scorer.questions()).examples]
model = AutoPeftModelForCausalLM.from_pretrained(adapter, dtype=getattr(torch, scorer.backend.dtype)).merge_and_unload()


@torch.inference_mode()
def peer(prompts):
    head, tops = model.lm_head.weight[list(prompts[0].candidate_ids)].float(), []
    for start in range(0, len(prompts), BATCH):
        part = [torch.tensor(prompt.token_ids) for prompt in prompts[start : start + BATCH]]
        hidden = model.model(pad_sequence(part, batch_first=True), use_cache=False).last_hidden_state
        tops += (hidden[range(len(part)), [len(one) - 1 for one in part]].float() @ head.T).argmax(1).tolist()
    return tops


ours = theirs = same = 0
for number in range(PARTS):
    part = texts[number::PARTS]
    prompts = [scorer.prompts(text)[0] for text in part]
    order = sorted(range(len(part)), key=lambda row: row if "--file-order" in flags else len(prompts[row].token_ids))
    started = time.perf_counter()
    results = list(scorer.score_many(part))
    between = time.perf_counter()
    tops = peer([prompts[row] for row in order])
    ours, theirs = ours + between - started, theirs + time.perf_counter() - between
    for row, top in zip(order, tops, strict=True):
        logits = list(results[row]["fields"][prompts[row].field]["logits"].values())
        same += logits[top] == max(logits)
print(f"{len(texts)} rows: Nimble {ours:.1f} s, transformers {theirs:.1f} s; ratio {theirs / ours:.2f}")
print(f"The same answer on {same / len(texts):.1%}")
