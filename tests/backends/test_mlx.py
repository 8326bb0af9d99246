"""What is particular to MLX. The contract itself is in test_contract.py."""

import json
import platform
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from oracle import largest_gap, load_plain, plain_logits, random_tree
from tiny_adapters import write_adapter
from tiny_models import write_tokenizer

from nimble_core import ModelError, ParallelScorer

mx = pytest.importorskip("mlx.core")
mlx_lm = pytest.importorskip("mlx_lm.utils")

TREE = random_tree(random.Random(0), count=6)


def read(folder, **options):
    backend = ParallelScorer(folder, **{"backend": "mlx", "dtype": "float32"} | options).backend
    return [reading.logits for reading in backend.read(TREE)]


def convert(source, folder, bits=None):
    """Save a model as mlx-lm's converter does. Return its weights as MLX then sees them, by transformers' names."""
    model, config = mlx_lm.load_model(source)
    if bits:
        model, config = mlx_lm.quantize_model(model, config, group_size=32, bits=bits)
    rounded = {
        name: mx.dequantize(module.weight, module.scales, module.biases, group_size=32, bits=bits)
        for name, module in model.named_modules()
        if hasattr(module, "scales")
    }
    mx.eval(rounded)
    mlx_lm.save_model(folder, model)
    mlx_lm.save_config(config, folder / "config.json")
    write_tokenizer(folder)
    names = {name: name.replace("language_model.model", "model.language_model") for name in rounded}
    return {names[name].removeprefix("language_model."): torch.tensor(np.array(rounded[name])) for name in rounded}


@torch.no_grad()
def with_weights(model, rounded):
    for name, weight in rounded.items():
        model.get_submodule(name).weight.copy_(weight)
    return model


@pytest.mark.parametrize("bits", [None, 4, 8])
@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
def test_converted_weights_match_the_oracle_on_the_same_rounded_weights(tiny, tmp_path, family, bits):
    rounded = convert(tiny(family), tmp_path, bits)
    want = plain_logits(with_weights(load_plain(tiny(family)), rounded), TREE)
    assert bool(rounded) == bool(bits)
    assert largest_gap(read(tmp_path, backend="auto" if bits else "mlx"), want) < 1e-4


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("family", "options"), [("qwen3.5", {}), ("llama", {"target_modules": ["lm_head", "q_proj"], "use_dora": True})]
)
def test_a_peft_adapter_on_4_bit_weights(tiny, tmp_path, family, options):
    rounded = convert(tiny(family), tmp_path / "base", bits=4)
    model = write_adapter(tiny(family), tmp_path / "adapter", **options)
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)  # or its unrounded head is used
    with_weights(model.base_model.model, rounded)
    assert largest_gap(read(tmp_path / "adapter", base=tmp_path / "base"), plain_logits(model, TREE)) < 1e-4


@pytest.mark.parametrize("bits", [None, 4])
def test_torch_refuses_weights_in_the_layout_of_mlx(tiny, tmp_path, bits):
    convert(tiny("qwen3.5"), tmp_path, bits)
    assert ("quantization" in json.loads((tmp_path / "config.json").read_text())) == bool(bits)
    with pytest.raises(ModelError, match="Use the mlx backend"):
        read(tmp_path, backend="cpu")


def test_bfloat16_stays_near_float32(tiny):
    assert 0 < largest_gap(read(tiny("qwen3.5"), dtype="bfloat16"), read(tiny("qwen3.5"))) < 0.25


def test_the_text_is_prefilled_once_and_the_fields_are_one_batch(tiny, monkeypatch):
    scorer, shapes = ParallelScorer(tiny("qwen3.5"), backend="mlx", cache_bytes=0), []
    model = type(scorer.backend.runner.model)
    call = model.__call__
    monkeypatch.setattr(model, "__call__", lambda self, x, *rest: shapes.append(x.shape) or call(self, x, *rest))
    scorer.score("word " * 100, {name: {"type": "boolean", "description": f"{name}?"} for name in "ABCDEFGH"})
    assert [rows for rows, _ in shapes] == [1, 8]
    assert shapes[0][1] > 100 > shapes[1][1]


def test_threads_share_one_cache(tiny, schema):
    scorer = ParallelScorer(tiny("qwen3.5"), backend="mlx", dtype="float32")
    texts = [f"My parcel never came {number % 3}" for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda text: scorer.score(text, schema), texts))
    for text, result in zip(texts[:3], results[-3:], strict=True):
        want = scorer.score(text, schema, mode="independent")["fields"]["team"]["scores"]
        assert result["fields"]["team"]["scores"] == pytest.approx(want, abs=1e-4)


def test_auto_takes_mlx_on_apple_silicon_for_the_families_it_runs(tiny, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert ParallelScorer(tiny("llama")).backend.name == "mlx"
    assert ParallelScorer(tiny("gpt2")).backend.name != "mlx"
    with pytest.raises(ModelError, match=r"cannot score .*gpt2"):
        ParallelScorer(tiny("gpt2"), backend="mlx")
