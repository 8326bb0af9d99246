"""Tiny random-weight encoders, saved as the real ones are."""

import json
import string

import torch
import transformers
from tiny_models import CORPUS
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
BART = {"d_model": 32, "decoder_start_token_id": 2} | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in (("layers", 1), ("ffn_dim", 64), ("attention_heads", 4))
}
NLI = {"id2label": dict(enumerate(["contradiction", "entailment", "neutral"]))}
SPECIALS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]


def write_encoder(family, kind, folder):
    """`kind` is `mean` or `cls` for sentence vectors, `nli`, or `bare` for a masked language model."""
    letters = string.ascii_lowercase + string.digits
    words = [*SPECIALS, *letters, *string.punctuation, *(f"##{one}" for one in letters), *CORPUS.lower().split()]
    vocabulary = {word: index for index, word in enumerate(dict.fromkeys(words))}
    fast = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    fast.normalizer, fast.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    marks = processors.BertProcessing if "bert" in (family, family[-4:]) else processors.RobertaProcessing
    fast.post_processor = marks(("[SEP]", 2), ("[CLS]", 0))
    names = dict(zip(("cls_token", "pad_token", "sep_token", "unk_token"), SPECIALS, strict=True))
    inputs = ["input_ids", "attention_mask", *["token_type_ids"] * (family == "bert")]
    transformers.PreTrainedTokenizerFast(tokenizer_object=fast, model_input_names=inputs, **names).save_pretrained(
        folder
    )

    ids = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2, "cls_token_id": 0, "sep_token_id": 2}
    spread = {"init_std" if family == "bart" else "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(vocabulary),
        max_position_embeddings=128,
        **(BART if family == "bart" else SIZES) | ids | spread | (NLI if kind == "nli" else {}),
        **({"type_vocab_size": 1} if family == "roberta" else {}),
    )
    torch.manual_seed(0)
    heads = {"nli": transformers.AutoModelForSequenceClassification, "bare": transformers.AutoModelForMaskedLM}
    heads.get(kind, transformers.AutoModel).from_config(config).save_pretrained(folder)
    if kind in ("mean", "cls"):
        modules = [{"path": "", "type": "models.Transformer"}, {"path": "1_Pooling", "type": "models.Pooling"}]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "1_Pooling").mkdir()
        modes = {"pooling_mode_mean_tokens": kind == "mean", "pooling_mode_cls_token": kind == "cls"}
        (folder / "1_Pooling" / "config.json").write_text(json.dumps(modes))
    return folder
