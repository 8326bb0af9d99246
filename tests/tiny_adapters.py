"""Random LoRA adapters on the tiny models, saved by PEFT itself, and checkpoints in Bespoke's format."""

import json
import string

import torch
from oracle import load_plain
from peft import LoraConfig, get_peft_model
from tiny_models import write_tokenizer

BESPOKE_TARGETS = [
    *("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"),
    *("in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a", "out_proj"),
]
NARROW = "Pick the one-letter code that fits."
WIDE = "Pick the short code that fits."


def write_adapter(base, folder, **options):
    """Save an adapter that changes the scores a lot, and return the unmerged PEFT model."""
    torch.manual_seed(1)
    config = LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": BESPOKE_TARGETS} | options)
    model = get_peft_model(load_plain(base), config)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight.add_(torch.randn_like(weight) * 0.05)
    model.save_pretrained(folder)
    return model.eval()


def write_bespoke(base, folder, task="v1", **contract):
    model = write_adapter(base, folder)
    write_tokenizer(folder)
    edit_json(folder / "adapter_config.json", base_model_name_or_path="/where/it/was/trained")
    content = {
        "task": f"schema_candidate_classification_{task}",
        "model": str(base),
        "revision": "c202236235762e1c871ad0ccb60c8ee5ba337b9a",
        "max_length": 8192,
        "system_prompt": NARROW,
        "prompt_code_sha256": "a0a0f94d",
        "lora_rank": 4,
    }
    if task == "v2":
        content |= {"wide_system_prompt": WIDE, "max_choices": 255, "candidate_encoding": "uppercase_single_token_v1"}
    content = {key: value for key, value in (content | contract).items() if value is not None}
    (folder / "schema_config.json").write_text(json.dumps(content))
    return model


def bespoke_codes(tokenizer):
    longer = [entry for entry in tokenizer.get_vocab() if entry.isascii() and entry.isalpha() and entry.isupper()]
    longer = [code for code in longer if len(code) in (2, 3) and len(tokenizer.encode(code)) == 1]
    return [*string.ascii_uppercase, *sorted(longer, key=lambda code: (len(code), code))][:255]


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
