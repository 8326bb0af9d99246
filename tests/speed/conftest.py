from dataclasses import replace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from nimble_evaluation.speed import random_model, write_random_model
from nimble_evaluation.speed.random_tokenizer import write_tokenizer

TINY_HYBRID = random_model.Size(
    num_hidden_layers=4,
    hidden_size=64,
    intermediate_size=96,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=32,
    linear_num_key_heads=2,
    linear_num_value_heads=4,
    linear_key_head_dim=32,
    linear_value_head_dim=16,
    vocab_size=4096,
)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 1e4,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
ATTENTION_ONLY = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama3": ("llama", {"rope_parameters": LLAMA3_ROPE, "attention_bias": True}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma3": (
        "gemma3_text",
        {
            "head_dim": 16,
            "sliding_window": 8,
            "layer_types": ["sliding_attention", "full_attention"],
            "final_logit_softcapping": 2.0,
        },
    ),
}


@pytest.fixture(scope="session")
def bench_model(tmp_path_factory):
    """A function from a family's name to the folder of a tiny random model. `random:tiny` works meanwhile."""
    root = tmp_path_factory.mktemp("bench-models")

    def folder_of(family):
        folder = root / family
        if not folder.exists():
            if family in ATTENTION_ONLY:
                write_attention_only(folder, *ATTENTION_ONLY[family])
            else:
                write_random_model({"qwen3.5": "tiny", "qwen3.5-tied": "tiny-tied"}[family], folder)
        return folder

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(random_model.SIZES, "tiny", TINY_HYBRID)
        patch.setitem(random_model.SIZES, "tiny-tied", replace(TINY_HYBRID, tie_word_embeddings=True))
        yield folder_of


def write_attention_only(folder, model_type, options):
    config = AutoConfig.for_model(
        model_type,
        vocab_size=4096,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=4096,
        **options,
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        # Stock weights are so small that attention is uniform, and stock biases are zero: both would hide mistakes.
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    write_tokenizer(folder, config.max_position_embeddings)
