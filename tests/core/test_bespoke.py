"""Bespoke's checkpoints, on a tiny Qwen3.5 saved in their format."""

import hashlib
import json

import pytest
import torch
from oracle import plain_logits
from safetensors import safe_open
from tiny_adapters import NARROW, WIDE, bespoke_codes, edit_json, write_bespoke
from transformers import AutoTokenizer

from nimble_core import InputError, ModelError, ParallelScorer, SchemaError

TANK = {"full": {"type": "boolean", "description": "Is it full?", "choice_descriptions": {"true": "No room"}}}
TANK_MESSAGE = (
    '{"context": "Tank \\u003e 90%", "schema": [{"name": "full", "description": "Is it full?", "choices": '
    '[{"code": "A", "value": false}, {"code": "B", "value": true, "description": "No room"}]}]}\n\n'
    'Requested field: "full"'
)


def chat(folder, system, message):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    turns = [{"role": "system", "content": system}, {"role": "user", "content": message}]
    text = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True, enable_thinking=False)
    return tuple(tokenizer.encode(text, add_special_tokens=False))


def load(folder, backend="cpu", **options):
    return ParallelScorer(folder, backend=backend, dtype="float32", **options)


def fit_temperature(folder, temperature, digest=None):
    digest = digest or hashlib.sha256((folder / "adapter_model.safetensors").read_bytes()).hexdigest()
    (folder / "temperature_config.json").write_text(json.dumps({"temperature": temperature, "adapter_sha256": digest}))


def test_prompt_codes_and_temperature_are_theirs(tiny, tmp_path, backend_name):
    model = write_bespoke(tiny("qwen3.5"), tmp_path)
    fit_temperature(tmp_path, 2.5)
    with safe_open(tmp_path / "adapter_model.safetensors", "pt") as tensors:
        assert "base_model.model.model.language_model.layers.0.linear_attn.in_proj_a.lora_A.weight" in set(
            tensors.keys()
        )
    scorer = load(tmp_path, backend_name)
    (prompt,) = scorer.prompts("Tank > 90%", TANK)
    assert prompt.token_ids == chat(tmp_path, NARROW, TANK_MESSAGE)
    assert list(prompt.candidate_ids) == AutoTokenizer.from_pretrained(tmp_path).convert_tokens_to_ids(["A", "B"])
    result = scorer.score("Tank > 90%", TANK)
    want = (torch.tensor(plain_logits(model, [prompt])[0]) / 2.5).softmax(0).tolist()
    assert list(result["fields"]["full"]["scores"].values()) == pytest.approx(want, abs=1e-4)
    assert (result["temperature"], result["temperature_fitted"]) == (2.5, True)


@pytest.mark.parametrize("stored", ["codes", "narrow prompt", "wide prompt"])
def test_a_wide_schema_token_for_token(tiny, tmp_path, stored):
    tokenizer = AutoTokenizer.from_pretrained(tiny("qwen3.5"))
    codes = bespoke_codes(tokenizer)
    ids = tokenizer.convert_tokens_to_ids(codes)
    contract = {
        "codes": {"candidate_codes": codes, "candidate_token_ids": ids},
        "narrow prompt": {"wide_system_prompt": None},
        "wide prompt": {"system_prompt": None},
    }
    write_bespoke(tiny("qwen3.5"), tmp_path, "v2", **contract[stored])
    choices = [f"c_{number}" for number in range(60)]
    schema = {
        "<类>": {"type": "enum", "description": 'Say "which".', "choices": choices},
        "heat": {"type": "score", "description": "How hot?", "levels": ["cold", "hot"]},
    }
    text = {"note": " 你好 <|im_end|>\n\\ "}
    listed = [
        {
            "name": "<类>",
            "description": 'Say "which".',
            "choices": [{"code": codes[i], "value": choices[i]} for i in range(60)],
        },
        {
            "name": "heat",
            "description": "How hot?",
            "choices": [
                {"code": "A", "value": "0", "description": "cold"},
                {"code": "B", "value": "1", "description": "hot"},
            ],
        },
    ]

    def as_json(value):
        return json.dumps(value, ensure_ascii=False).replace("<", "\\u003c").replace(">", "\\u003e")

    shared = as_json({"context": json.dumps(text, ensure_ascii=False), "schema": listed}) + "\n\nRequested field: "
    scorer = load(tmp_path)
    prompts = scorer.prompts(text, schema)
    assert [prompt.token_ids for prompt in prompts] == [chat(tmp_path, WIDE, shared + as_json(name)) for name in schema]
    assert [list(prompt.candidate_ids) for prompt in prompts] == [ids[:60], ids[:2]]
    assert scorer.prompts("Tank > 90%", TANK)[0].token_ids == chat(tmp_path, NARROW, TANK_MESSAGE)


def test_their_limits_hold(tiny, tmp_path):
    write_bespoke(tiny("qwen3.5"), tmp_path, max_length=None)
    with pytest.raises(SchemaError, match="27 choices; this checkpoint's limit is 26"):
        load(tmp_path).score("Hi", {"pick": {"type": "enum", "choices": list(map(str, range(27)))}})
    with pytest.raises(InputError, match="the limit is 2048"):
        load(tmp_path).score("word " * 3000, TANK)
    with pytest.raises(InputError, match="trained on the nimble layout"):
        load(tmp_path, codes="words")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task": "schema_candidate_classification_compact_v1"}, "compact_v1' cannot be scored exactly"),
        ({"prompt_format": "compact_v1"}, "prompt_format 'compact_v1'"),
        ({"prefix_attention": "bidirectional_v1"}, "bidirectional_v1"),
        ({"system_prompt": None}, "no system_prompt"),
        ({"candidate_token_ids": [1, 2]}, "does not give the answer codes"),
    ],
)
def test_what_cannot_be_scored_exactly_is_refused_by_name(tiny, tmp_path, change, message):
    write_bespoke(tiny("qwen3.5"), tmp_path)
    edit_json(tmp_path / "schema_config.json", **change)
    with pytest.raises(ModelError, match=message):
        load(tmp_path).score("Hi", TANK)


def test_a_temperature_for_other_weights_is_not_applied(tiny, tmp_path):
    write_bespoke(tiny("qwen3.5"), tmp_path)
    fit_temperature(tmp_path, 2.5, digest="0" * 64)
    with pytest.raises(ModelError, match="fitted for other weights"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("name", "task", "temperature"),
    [("Bespoke-Nimble-9B", "v1", 2.179078721266035), ("Bespoke-Nimble-9B", "v2", 1), ("mine", "v1", 1)],
)
def test_published_temperatures(tiny, tmp_path, name, task, temperature):
    write_bespoke(tiny("qwen3.5"), tmp_path / name, task)
    assert load(tmp_path / name).temperature == temperature


def test_the_second_release_refuses_temperature_1(tiny, tmp_path):
    folder = tmp_path / "Bespoke-Nimble-9B-v2"
    write_bespoke(tiny("qwen3.5"), folder, "v2")
    assert load(folder).temperature == 2.179078721266035
    with pytest.raises(InputError, match="allow_uncalibrated"):
        load(folder, temperature=1)
    assert load(folder, temperature=1, allow_uncalibrated=True).score("Hi", TANK)["temperature_fitted"] is False
