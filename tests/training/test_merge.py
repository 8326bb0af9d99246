import json
import random
import subprocess
import sys

import pytest
import torch
from oracle import largest_gap, load_plain, plain_logits, random_tree
from safetensors.torch import load_file, save_file
from tiny_adapters import write_adapter, write_bespoke
from tiny_models import write_model

from nimble_core import InputError, ModelError, ParallelScorer
from nimble_training import merge, merge_adapter

TREE = random_tree(random.Random(0), count=6)


def stored_dtypes(folder):
    return {tensor.dtype for file in folder.glob("*.safetensors") for tensor in load_file(file).values()}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("qwen3.5", {}),
        ("llama", {"target_modules": ["lm_head", "q_proj"]}),
        ("gemma3-vision", {"target_modules": r".*language_model.*(embed_tokens|v_proj)"}),
        ("gpt2", {"target_modules": ["c_attn"], "fan_in_fan_out": True}),
    ],
)
def test_the_merged_model_scores_in_plain_transformers_as_the_adapter_did(tiny, tmp_path, family, options, monkeypatch):
    monkeypatch.setattr(merge, "_SHARD_BYTES", (1, 10**9))
    want = plain_logits(write_adapter(tiny(family), tmp_path / "adapter", **options), TREE)
    check = merge_adapter(tmp_path / "adapter", tmp_path / "merged")
    assert check.passed and check.gap < 1e-5
    assert len(list((tmp_path / "merged").glob("*.safetensors"))) > 2
    assert largest_gap(plain_logits(load_plain(tmp_path / "merged"), TREE), want) < 1e-4
    readings = ParallelScorer(tmp_path / "merged", backend="cpu", dtype="float32").backend.read(TREE)
    assert largest_gap([reading.logits for reading in readings], want) < 1e-4


def test_it_saves_in_the_bases_dtype_unless_told_otherwise(tmp_path):
    write_adapter(write_model("llama", tmp_path / "base", torch.bfloat16), tmp_path / "adapter")
    rounded = merge_adapter(tmp_path / "adapter", tmp_path / "same")
    exact = merge_adapter(tmp_path / "adapter", tmp_path / "wide", dtype="float32")
    assert (stored_dtypes(tmp_path / "same"), stored_dtypes(tmp_path / "wide")) == ({torch.bfloat16}, {torch.float32})
    assert json.loads((tmp_path / "wide" / "config.json").read_text())["dtype"] == "float32"
    assert exact.gap < 1e-6 < rounded.gap < rounded.tolerance


def test_a_bespoke_checkpoint_keeps_its_prompt_and_temperature(tiny, tmp_path, schema):
    write_bespoke(tiny("qwen3.5"), tmp_path / "Bespoke-Nimble-9B-v2", "v2")
    merge_adapter(tmp_path / "Bespoke-Nimble-9B-v2", tmp_path / "merged")
    texts = [f"Ticket {number}" for number in range(50)]
    before, after = (
        ParallelScorer(tmp_path / name, backend="cpu", dtype="float32").score_many(texts, schema)
        for name in ("Bespoke-Nimble-9B-v2", "merged")
    )
    for want, got in zip(before, after, strict=True):
        assert got["temperature"] == 2.179078721266035
        assert got["fields"]["team"]["scores"] == pytest.approx(want["fields"]["team"]["scores"], abs=1e-4)


def test_nothing_is_overwritten_or_left_half_written(tiny, tmp_path):
    write_adapter(tiny("llama"), tmp_path / "adapter")
    with pytest.raises(InputError, match="already exists"):
        merge_adapter(tmp_path / "adapter", tmp_path / "adapter")
    with pytest.raises(ModelError, match="is not an adapter"):
        merge_adapter(tiny("llama"), tmp_path / "merged")

    def interrupt(done, total, label):
        if label == "Comparing scores":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        merge_adapter(tmp_path / "adapter", tmp_path / "merged", on_progress=interrupt)
    assert [path.name for path in tmp_path.iterdir()] == ["adapter"]

    def rival(done, total, label):
        (tmp_path / "merged").mkdir(exist_ok=True)
        (tmp_path / "merged" / "notes.txt").write_text("mine")

    with pytest.raises(InputError, match="Cannot write"):
        merge_adapter(tmp_path / "adapter", tmp_path / "merged", on_progress=rival)
    assert [path.name for path in (tmp_path / "merged").iterdir()] == ["notes.txt"]


def test_the_command_prints_the_gap_and_says_when_the_check_fails(tiny, tmp_path):
    write_adapter(tiny("llama"), tmp_path / "adapter")
    file = tmp_path / "adapter" / "adapter_model.safetensors"
    save_file({name: tensor * 3000 for name, tensor in load_file(file).items()}, file)  # overflows float16
    options = ["--adapter", tmp_path / "adapter", "--output", tmp_path / "merged", "--dtype", "float16"]
    done = subprocess.run(
        [sys.executable, "-m", "nimble_app", "merge-adapter", *options], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "Largest probability gap" in done.stdout and "failed that check" in done.stderr
