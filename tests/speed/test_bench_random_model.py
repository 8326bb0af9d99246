import math

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from nimble_core.errors import InputError, ModelError
from nimble_evaluation.speed import random_model, write_random_model
from nimble_evaluation.speed.shapes import sample_text


@pytest.mark.parametrize(("name", "billions"), [("qwen3.5-0.8b", 0.75), ("qwen3.5-4b", 4.21), ("qwen3.5-9b", 8.95)])
def test_tensors_are_those_that_transformers_expects(name, billions):
    size = random_model.SIZES[name]
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**random_model.model_config(size, 0)).text_config)
    shapes = random_model.tensor_shapes(size)
    assert {key.replace("language_model.", ""): shape for key, shape in shapes.items()} == {
        key: tuple(parameter.shape) for key, parameter in model.named_parameters()
    }
    assert sum(map(math.prod, shapes.values())) / 1e9 == pytest.approx(billions, abs=0.01)


@pytest.mark.usefixtures("bench_model")
def test_shards_load_whole_and_early_tokens_matter(tmp_path, monkeypatch):
    monkeypatch.setattr(random_model, "_SHARD_BYTES", 200_000)
    write_random_model("tiny", tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    model, loading = AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(loading.values())
    assert model.dtype == torch.bfloat16

    tokens = torch.arange(100).repeat(2, 1)
    tokens[1, :50] += 500
    with torch.inference_mode():
        output = model.float()(tokens, output_hidden_states=True)
    assert 0.5 < output.logits.std() < 2
    after_recurrent_layer = output.hidden_states[1][:, -1]
    assert (after_recurrent_layer[0] - after_recurrent_layer[1]).abs().max() > 1e-3


def test_the_tokenizer_takes_about_a_token_a_word(bench_model):
    tokenizer = AutoTokenizer.from_pretrained(bench_model("qwen3.5"))
    text = sample_text("contract")
    assert len(tokenizer.encode(text)) < 1.2 * len(text.split())
    assert all(len(tokenizer.encode(word)) == 1 for word in ("yes", " yes", "No", " no", " B"))
    assert tokenizer.decode(tokenizer.encode("Grüße, 世界")) == "Grüße, 世界"
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Hi"}], tokenize=False, add_generation_prompt=True, enable_thinking=False
    )
    assert chat == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"


def test_an_unknown_name_or_a_used_folder_is_refused(tmp_path):
    with pytest.raises(ModelError, match=r"Did you mean 'qwen3\.5-9b'"):
        write_random_model("Qwen3.5-9B", tmp_path)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="new or empty"):
        write_random_model("qwen3.5-9b", tmp_path)
