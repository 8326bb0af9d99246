import random
import shutil

import pytest
from oracle import largest_gap, load_plain, plain_logits, random_tree
from safetensors.torch import load_file, save_file
from tiny_adapters import edit_json, write_adapter

from nimble_core import ModelError, ParallelScorer

TREE = random_tree(random.Random(0), count=6)
KINDS = {
    "plain": ("llama", {}),
    "hybrid": ("qwen3.5", {}),
    "with the vision tower": ("qwen3.5", {"target_modules": "all-linear"}),
    "rslora and patterns": (
        "qwen3",
        {"use_rslora": True, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {r"layers\.1\.mlp\.up_proj": 20}},
    ),
    "dora": ("gemma3", {"use_dora": True}),
    "biases": ("qwen2", {"target_modules": ["q_proj", "v_proj"], "bias": "all", "lora_bias": True}),
    "tied head": ("llama", {"target_modules": ["lm_head"]}),
    "tied embedding": ("llama", {"target_modules": ["embed_tokens"]}),
    "saved modules": ("qwen3.5-text", {"modules_to_save": ["lm_head", "input_layernorm"]}),
}


def read(folder, backend, **options):
    scorer = ParallelScorer(folder, backend=backend, dtype="float32", **options)
    return [reading.logits for reading in scorer.backend.read(TREE)]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_an_adapter_scores_as_in_peft(tiny, tmp_path, backend_name, kind):
    family, options = KINDS[kind]
    want = plain_logits(write_adapter(tiny(family), tmp_path, **options), TREE)
    assert largest_gap(read(tmp_path, backend_name), want) < 1e-4
    assert largest_gap(plain_logits(load_plain(tiny(family)), TREE), want) > 0.01


def test_an_adapter_on_the_plain_path(tiny, tmp_path):
    model = write_adapter(tiny("gpt2"), tmp_path, target_modules=["c_attn", "c_proj"], fan_in_fan_out=True)
    assert largest_gap(read(tmp_path, "cpu"), plain_logits(model, TREE)) < 1e-4


def rename(tensors):
    return {name.replace("layers.2.", "layers.7."): tensor for name, tensor in tensors.items()}


def drop_half_a_pair(tensors):
    return {name: tensor for name, tensor in tensors.items() if "1.mlp.up_proj.lora_B" not in name}


def reshape(tensors):
    return {name: tensor[:, :-1].contiguous() if "lora_A" in name else tensor for name, tensor in tensors.items()}


@pytest.mark.parametrize(
    ("damage", "message"),
    [(rename, "layers.7.*matches no module"), (drop_half_a_pair, "up_proj.*incomplete"), (reshape, "do not fit")],
)
def test_a_tensor_without_its_module_is_an_error(tiny, tmp_path, backend_name, damage, message):
    write_adapter(tiny("llama"), tmp_path)
    save_file(damage(load_file(tmp_path / "adapter_model.safetensors")), tmp_path / "adapter_model.safetensors")
    with pytest.raises(ModelError, match=message):
        read(tmp_path, backend_name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peft_type": "IA3"}, "type IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa_niter_4"),
        ({"alora_invocation_tokens": [5]}, "alora_invocation_tokens"),
        ({"r": 8}, "do not fit"),
        ({"base_model_name_or_path": "/moved"}, "The base of adapter.*no such folder"),
    ],
)
def test_what_cannot_be_scored_exactly_is_refused_by_name(tiny, tmp_path, change, message):
    write_adapter(tiny("llama"), tmp_path)
    edit_json(tmp_path / "adapter_config.json", **change)
    with pytest.raises(ModelError, match=message):
        read(tmp_path, "cpu")


def test_the_base_and_its_revision_come_from_the_checkpoint(tiny, tmp_path, monkeypatch):
    """A hub cache with two commits of one model, and the real client in offline mode."""
    from huggingface_hub import constants

    repository = tmp_path / "hub" / "models--acme--base"
    shutil.copytree(tiny("llama"), repository / "snapshots" / ("a" * 40))
    shutil.copytree(tiny("qwen2"), repository / "snapshots" / ("b" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("b" * 40)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    want = plain_logits(write_adapter(tiny("llama"), tmp_path / "adapter", target_modules=["q_proj"]), TREE)
    edit_json(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path="acme/base", revision="a" * 40)
    assert largest_gap(read(tmp_path / "adapter", "cpu"), want) < 1e-4
    assert ParallelScorer("acme/base", backend="cpu").checkpoint.revision == "b" * 40
    with pytest.raises(ModelError, match="'acme/absent' was not found"):
        ParallelScorer("acme/absent")
