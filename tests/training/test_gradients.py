"""The tree's gradients against PEFT's own model, given one whole prompt at a time."""

import random

import pytest
import torch
from accelerate import PartialState
from peft import PeftModel
from tiny_models import MAIN_FAMILIES
from transformers import AutoModelForCausalLM

from nimble_backends.tensor_files import plain_name
from nimble_backends.torch.buckets import bucket
from nimble_core.checkpoint import open_checkpoint
from nimble_core.labelled import Example, Label
from nimble_core.prompts import CompiledSchema
from nimble_core.schema import parse_schema
from nimble_core.tokenizer import Tokenizer
from nimble_training.encoding import Encoder
from nimble_training.network import open_network
from nimble_training.prompting import new_contract
from nimble_training.recipe import Recipe
from nimble_training.trainer import Trainer

WORDS = ["parcel", "never", "came", "refund", "my", "order", "today", "invoice", "wrong"]


def rows(schema):
    """Uneven texts, one repeated and one that begins another, with soft, missing and weighted labels."""
    schema["team"]["choices"] += ["calendar", "calendar update"]  # so that word codes need two readouts
    rng, questions = random.Random(0), parse_schema(schema)
    texts = [" ".join(rng.choices(WORDS, k=size)) for size in (1, 4, 150, 30)]
    texts += [texts[1], texts[3] + " today"]
    labels = [{q.name: Label(rng.randrange(len(q.choices))) for q in questions} for _ in texts]
    del labels[0]["urgent"]
    labels[1]["anger"] = Label(2, (0.1, 0.2, 0.7))
    return [
        Example(text, questions, own, weight=1 + i % 3) for i, (text, own) in enumerate(zip(texts, labels, strict=True))
    ]


def trainer_for(folder, examples, device, **settings):
    parent, recipe = open_checkpoint(str(folder)), Recipe(**{"rank": 4, "dtype": "float32"} | settings)
    tokenizer = Tokenizer(parent.tokenizer)
    contract = new_contract(parent, tokenizer, examples, recipe)
    network = open_network(parent, contract, recipe, tokenizer, torch.device(device))
    with torch.no_grad():
        for weight in network.adapter.parameters.values():  # B starts at 0, where A would have no gradient
            weight.add_(torch.randn(weight.shape).to(device) * 0.03)
    trainer = Trainer(network, Encoder(tokenizer, contract.form, 4096), "cross-entropy", PartialState(cpu=True))
    return trainer, CompiledSchema(tokenizer, contract.form, examples[0].questions, 4096)


def plain_gradients(base, adapter, compiled, examples, dtype=torch.float32):
    model = AutoModelForCausalLM.from_pretrained(base, dtype=dtype)
    model = PeftModel.from_pretrained(model, adapter, is_trainable=True).eval()
    loss = 0
    for example in examples:
        for field, readouts in zip(compiled.fields, compiled.readouts(compiled.body(example.text)), strict=True):
            if (label := example.labels.get(field.question.name)) is None:
                continue
            shares = label.soft or [float(choice == label.choice) for choice in range(len(field.codes))]
            for fork, readout in zip(field.forks, readouts, strict=True):
                logits = model(input_ids=torch.tensor([readout.tokens]), use_cache=False).logits[0, -1].float()
                for step, members in zip(logits[list(readout.candidates)].log_softmax(0), fork.members, strict=True):
                    loss = loss - example.weight * step * sum(shares[choice] for choice in members)
    loss = loss / sum(len(example.labels) for example in examples)
    loss.backward()
    return loss.item(), {plain_name(name): w.grad for name, w in model.named_parameters() if w.grad is not None}


def check(tiny, family, schema, tmp_path, device, piece_tokens=None, **settings):
    examples = rows(schema)
    trainer, compiled = trainer_for(tiny(family), examples, device, **settings)
    trainer.network.piece_tokens = piece_tokens or trainer.network.piece_tokens
    trainer.network.adapter.save(tmp_path)
    want_loss, want = plain_gradients(tiny(family), tmp_path, compiled, examples)
    assert trainer.backward(examples) == pytest.approx(want_loss, rel=1e-4)
    got = {plain_name(name): weight.grad.cpu() for name, weight in trainer.weights.items()}
    assert got.keys() == want.keys()
    for name, gradient in want.items():
        assert gradient.abs().max() > 0, name
        assert (got[name] - gradient).abs().max() < 1e-3 * gradient.abs().max(), name


@pytest.mark.parametrize("family", MAIN_FAMILIES)
@pytest.mark.parametrize(
    "settings",
    [{"gradient_checkpointing": False}, {"layout": "text-first", "gradient_checkpointing": True}],
    ids=["learned", "words-checkpointed"],
)
def test_gradients_match_one_prompt_a_row(tiny, family, schema, tmp_path, torch_device, settings):
    check(tiny, family, schema, tmp_path, torch_device, **settings)


@pytest.mark.parametrize("family", ["gemma3-capped", "gemma3-vision", "qwen3.5-text", "gpt2"])
def test_rarer_models_and_a_step_in_pieces(tiny, family, schema, tmp_path, torch_device):
    check(tiny, family, schema, tmp_path, torch_device, piece_tokens=100, gradient_checkpointing=True)


@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
def test_bfloat16_gradients_are_as_near_to_float32_as_pefts(tiny, family, schema, tmp_path, torch_device):
    examples = rows(schema)
    trainer, compiled = trainer_for(tiny(family), examples, torch_device, dtype="bfloat16")
    trainer.network.adapter.save(tmp_path)
    trainer.backward(examples)
    want, theirs = (
        plain_gradients(tiny(family), tmp_path, compiled, examples, dtype)[1]
        for dtype in (torch.float32, torch.bfloat16)
    )
    ours = {plain_name(name): weight.grad.cpu() for name, weight in trainer.weights.items()}
    our_error, their_error = (sum((got[name] - want[name]).square().sum() for name in want) for got in (ours, theirs))
    assert our_error <= their_error


def test_a_shared_opening_and_text_go_forward_once(tiny, schema, monkeypatch):
    examples = rows(schema)
    trainer, compiled = trainer_for(tiny("llama"), examples, "cpu")
    decoder, sizes = trainer.network.decoder, []
    forward = decoder.forward
    monkeypatch.setattr(
        decoder, "forward", lambda packed, *rest: sizes.append(len(packed.tokens)) or forward(packed, *rest)
    )
    trainer.backward(examples)
    prompts = [
        readout.tokens
        for example in examples
        for field, (readout,) in zip(compiled.fields, compiled.readouts(compiled.body(example.text)), strict=True)
        if field.question.name in example.labels
    ]
    distinct = len({tokens[:end] for tokens in prompts for end in range(1, len(tokens) + 1)})
    assert sizes == [bucket(distinct, 32, 16)]
