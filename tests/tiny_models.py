"""Tiny random-weight models of each family, saved as the real ones are."""

import string
from functools import cache

import torch
import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

VOCABULARY = 900

# Like Qwen3.5's, it ends inside a reasoning block unless thinking is turned off.
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n"
    "{% if enable_thinking is defined and not enable_thinking %}{{ '\\n</think>\\n\\n' }}{% endif %}{% endif %}"
)
CORPUS = """Text: My parcel never came, and the invoice is wrong. Please refund my order today.
Question: Who should handle it? Is work blocked? How upset is the writer? Options: billing shipping tech calendar
The answer is "billing". Answer: calm annoyed furious update option Answer with one of the options. user assistant
Yes\nNo\n Yes No yes no"""

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
}
QWEN35 = SIZES | {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 16,  # unequal, so that a missed transpose fails
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
    },
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 1e4,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
GEMMA3 = SIZES | {
    "head_dim": 32,
    "query_pre_attn_scalar": 24,
    "sliding_window": 11,
    "sliding_window_pattern": 2,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    },
}
VISION = {"hidden_size": 16, "intermediate_size": 16}
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**SIZES, rope_parameters=dict(LLAMA3_ROPE), tie_word_embeddings=True),
    "qwen2": lambda: transformers.Qwen2Config(**SIZES),
    "qwen3": lambda: transformers.Qwen3Config(**SIZES, head_dim=32),
    "gemma3": lambda: transformers.Gemma3TextConfig(**GEMMA3),
    "qwen3.5": lambda: transformers.Qwen3_5Config(
        text_config=QWEN35, vision_config=VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 64}
    ),
    # Rarer settings of those families
    "qwen2-sliding-yarn": lambda: transformers.Qwen2Config(
        **SIZES,
        use_sliding_window=True,
        sliding_window=9,
        max_window_layers=1,
        rope_parameters={"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e4},
    ),
    "gemma3-capped": lambda: transformers.Gemma3TextConfig(**GEMMA3, final_logit_softcapping=3.0),
    "gemma3-vision": lambda: transformers.Gemma3Config(
        text_config=GEMMA3,
        vision_config=VISION | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8},
        mm_tokens_per_image=4,
    ),
    "qwen3.5-text": lambda: transformers.Qwen3_5TextConfig(
        **QWEN35 | {"num_hidden_layers": 5}, tie_word_embeddings=True
    ),
    # The plain path
    "gpt2": lambda: transformers.GPT2Config(vocab_size=VOCABULARY, n_embd=32, n_layer=2, n_head=2, n_positions=2048),
    "granite": lambda: transformers.GraniteConfig(**SIZES, logits_scaling=4.0),
}
MAIN_FAMILIES = ["llama", "qwen2", "qwen3", "gemma3", "qwen3.5"]
PLAIN_FAMILIES = ["gpt2", "granite"]
TUNED_FAMILIES = [family for family in CONFIGS if family not in PLAIN_FAMILIES]


@cache
def _trained(style):
    tokenizer = Tokenizer(models.BPE())
    if style == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:  # as SentencePiece does it
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = list(string.printable)
    capitals = [*string.ascii_uppercase, *(a + b for a in "ABCDEFGHIJ" for b in string.ascii_uppercase)]
    corpus = [CORPUS] * 5 + [f"{code} {code}" for code in capitals]
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY - 5, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus, trainer)
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>", "<|endoftext|>"])
    tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in ("<think>", "</think>")])
    return tokenizer.to_str()


def write_tokenizer(folder, template=CHAT_TEMPLATE, style="bytes"):
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained(style)), eos_token="<|im_end|>", chat_template=template
    ).save_pretrained(folder)
    return folder


def model_class(config):
    wrapped = hasattr(config, "vision_config")
    return transformers.AutoModelForImageTextToText if wrapped else transformers.AutoModelForCausalLM


def write_model(family, folder, dtype=torch.float32, **save_options):
    """No norm or bias keeps its neutral value, and recurrent state fades slowly, so that every mistake shows."""
    torch.manual_seed(0)
    config = CONFIGS[family]()
    model = model_class(config).from_config(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith("A_log"):
                weight.uniform_(-6, -1)
            elif weight.dim() == 1:
                weight.add_(torch.randn_like(weight) * 0.2)
            else:
                weight.normal_(0, weight[0].numel() ** -0.5)
    model.to(dtype).save_pretrained(folder, **save_options)
    return write_tokenizer(folder)
