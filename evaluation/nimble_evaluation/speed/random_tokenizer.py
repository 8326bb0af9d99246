"""A tokenizer for the random models: byte-level BPE trained on the samples, so a word is about one token."""

import json
import re
import string
from dataclasses import astuple
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from nimble_core.wording import Wording
from nimble_evaluation.speed.shapes import SHAPES, sample_schema, sample_text

_END_OF_TEXT, _END_OF_TURN = "<|endoftext|>", "<|im_end|>"

# A word with the character before it, a digit, a run of punctuation, or white space.
_PIECE = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"

_CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}"
    "{{ '<|im_start|>assistant\\n<think>\\n' }}"
    "{% if enable_thinking is defined and not enable_thinking %}{{ '\\n</think>\\n\\n' }}{% endif %}"
    "{% endif %}"
)


def write_tokenizer(folder: Path, window: int) -> int:
    """Write the tokenizer's files, and return the id that ends a turn."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_PIECE), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=8000,  # more than the samples can fill, so merging ends with every word whole
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(_corpus(), trainer)
    tokenizer.add_special_tokens([_END_OF_TEXT, "<|im_start|>", _END_OF_TURN])
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": _END_OF_TURN,
        "pad_token": _END_OF_TEXT,
        "model_max_length": window,
        "chat_template": _CHAT_TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2))
    return tokenizer.get_vocab()[_END_OF_TURN]


def _corpus() -> list[str]:
    # Without the prompt's own wording, what surrounds each question would cost several tokens a word.
    templates = [re.sub(r"{\w+}", "", part) for part in astuple(Wording()) if isinstance(part, str)]
    texts = [*templates, "\n\n", "?\n", "?\n\n"]
    words = ["system", "user", "assistant", "yes", "no", "true", "false", *string.ascii_uppercase]
    for sample in sorted({shape.sample for shape in SHAPES.values()}):
        texts.append(sample_text(sample))
        for field in sample_schema(sample).values():
            texts += [field["description"], *field.get("choice_descriptions", {}).values()]
            words += [*field.get("choices", ()), *field.get("levels", ())]
    forms = [form for word in words for form in (word, word.capitalize())]
    return [space + text for text in texts + forms for space in ("", " ")]
