import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_adapters import edit_json

from nimble_core import CudaCandidateScorer, InputError, ModelError, ParallelScorer, SchemaError


@pytest.fixture
def copy(tiny, tmp_path):
    return lambda family="llama": shutil.copytree(tiny(family), tmp_path / family)


def drop_a_tensor(folder):
    weights = load_file(folder / "model.safetensors")
    del weights[next(name for name in weights if ".1.mlp" in name)]
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "was not found: there is no such folder"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "not valid JSON"),
        (lambda folder: (folder / "model.safetensors").unlink(), "no weights in the safetensors format"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut short"), "Cannot read the weights"),
        (lambda folder: [file.unlink() for file in folder.glob("tokenizer*")], "tokenizer"),
        (drop_a_tensor, "lack '.*1.mlp"),
        (lambda folder: edit_json(folder / "config.json", model_type="unheard_of"), "unheard_of"),
        (
            lambda folder: edit_json(folder / "config.json", architectures=["BertForMaskedLM"]),
            "not a causal language model",
        ),
    ],
)
def test_a_broken_model_gets_one_clear_line(copy, family, damage, message):
    folder = copy(family)
    damage(folder)
    with pytest.raises(ModelError, match=message) as caught:
        ParallelScorer(folder, backend="cpu")
    assert "\n" not in str(caught.value)


def test_a_model_that_does_not_fit_is_refused_before_loading(tiny, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(ModelError, match=r"needs .* GB of memory on the cpu.*bfloat16 or a smaller model"):
        ParallelScorer(tiny("llama"), backend="cpu", dtype="float32")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu(tiny):
    with pytest.raises(ModelError, match="needs an NVIDIA GPU"):
        CudaCandidateScorer(tiny("llama"), "name", "revision", device_map={"": 0}, max_gpu_memory="20GiB")


def test_a_model_is_never_split_across_devices(tiny):
    with pytest.raises(InputError, match="must name one GPU"):
        CudaCandidateScorer(tiny("llama"), device_map={"model": 0, "lm_head": "cpu"})


def test_a_checkpoint_brings_its_prompt_limit_and_schema(copy, schema):
    folder = copy()
    with pytest.raises(SchemaError, match="holds no schema"):
        ParallelScorer(folder, backend="cpu").score("Hello")
    contract = {"format_version": 1, "codes": "letters", "wording": {"before_text": "Mail: "}, "max_input_tokens": 500}
    (folder / "schema_config.json").write_text(json.dumps(contract | {"schema": schema}))
    scorer = ParallelScorer(folder, backend="cpu")
    assert scorer.score("Hello")["fields"]["urgent"]["code_to_choice"] == {"A": False, "B": True}
    assert str(scorer.tokenizer.encode("Mail: Hello"))[1:-1] in str(scorer.prompts("Hello")[0].token_ids)
    assert scorer.max_input_tokens == 500
    (folder / "schema_config.json").write_text(json.dumps(contract | {"format_version": 99}))
    with pytest.raises(ModelError, match="format_version 99"):
        ParallelScorer(folder, backend="cpu")


def test_the_command_line_imports_no_heavy_library():
    code = "import sys, nimble_app.cli; print({'torch', 'mlx', 'transformers', 'numpy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
