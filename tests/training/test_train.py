import json
import random
from pathlib import Path

import pytest
import torch
from oracle import largest_gap, load_plain, plain_logits
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from tiny_adapters import write_adapter, write_bespoke
from tiny_data import QUICK, tickets, write_csv

from nimble_core import InputError, ModelError, ParallelScorer, SchemaError
from nimble_core.labelled import Example, Label
from nimble_core.schema import parse_schema
from nimble_training import merge_adapter, train
from nimble_training.batches import batches, shuffle_choices

RECIPES = Path(__file__).parents[2] / "training" / "recipes"
NEW = list(tickets(50, seed=1))


def scorer(folder, backend="cpu", **options):
    return ParallelScorer(folder, backend=backend, dtype="float32", **options)


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def write_jsonl(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def test_a_table_becomes_a_model_that_is_right_on_new_rows(router):
    folder, result = router
    assert result["before"]["accuracy"] < 0.7 and result["after"]["accuracy"] > 0.9
    outputs = [one["output"] for one in scorer(folder).score_many(row["text"] for row in NEW)]
    assert (
        sum(out == {"team": row["team"], "urgent": row["urgent"]} for out, row in zip(outputs, NEW, strict=True)) > 45
    )
    looks = [line for line in metrics(folder) if "validation" in line]
    assert (
        result["best_step"] == min(reversed(looks[1:]), key=lambda line: line["validation"]["scaled_log_loss"])["step"]
    )
    assert not any(row["text"].encode() in file.read_bytes() for file in folder.iterdir() for row in tickets(200))


def test_learned_codes_score_as_in_peft_on_every_backend(router, backend_name):
    own = scorer(router[0], backend_name)
    prompts = own.prompts(NEW[0]["text"] + own.tokenizer._fast.decode(list(own.form.learned[0].tokens)))
    want = plain_logits(AutoPeftModelForCausalLM.from_pretrained(router[0]).eval(), prompts)
    assert largest_gap(own.read(prompts), want) < 1e-4


def test_learned_codes_survive_merging_and_leave_the_embedding_alone(router, tiny, tmp_path):
    assert merge_adapter(router[0], tmp_path / "merged").gap < 1e-4
    unmerged, merged = scorer(router[0]), scorer(tmp_path / "merged")
    prompts = [prompt for row in NEW for prompt in merged.prompts(row["text"])]
    plain = load_plain(tmp_path / "merged")
    assert largest_gap(merged.read(prompts), unmerged.read(prompts)) < 1e-4
    assert largest_gap(plain_logits(plain, prompts[:4]), unmerged.read(prompts[:4])) < 1e-4
    assert torch.equal(plain.get_input_embeddings().weight, load_plain(tiny("llama")).get_input_embeddings().weight)
    assert not plain.config.tie_word_embeddings


def test_learned_rows_answer_only_their_own_question(router):
    own, text = scorer(router[0]), NEW[0]["text"]
    want = own.score(text)["fields"]["team"]["scores"]
    same = {"renamed": {"type": "enum", "description": "team", "choices": ["tech", "billing", "shipping"]}}
    assert own.score(text, same)["fields"]["renamed"]["scores"] == pytest.approx(want, abs=1e-5)
    for other in (
        {"happy": {"type": "boolean"}},
        {"urgent": {"type": "boolean", "description": "Can it wait?"}},
        {"team": {"type": "enum", "choices": ["billing", "shipping", "sales"]}},
    ):
        with pytest.raises(SchemaError, match="answers nothing else"):
            own.score(text, other)
    with pytest.raises(InputError, match="trained with learned codes"):
        scorer(router[0], codes="words")


def test_a_schema_for_each_row_gives_a_general_adapter(tiny, tmp_path, schema):
    rows = [
        {"text": row["text"], "labels": {name: row[name]}, "schema": {name: schema[name]}}
        for row in tickets(60)
        for name in ("team", "urgent")
    ]
    files = [write_jsonl(tmp_path / f"{part}.jsonl", rows[part::2]) for part in range(2)]
    result = train(tiny("qwen3"), files, tmp_path / "run", epochs=3, batch_size=16, learning_rate=5e-3, **QUICK)
    assert result["after"]["log_loss"] < result["before"]["log_loss"]
    own = scorer(tmp_path / "run")
    assert (own.form.layout, own.form.codes, own.checkpoint.contract.schema) == ("text-first", "words", None)
    assert own.score("My parcel", {"anger": schema["anger"]})["output"]["anger"] in range(3)


def test_groups_stay_in_one_batch_and_labels_follow_their_choices(schema):
    questions = parse_schema(schema)
    labels = {"team": Label(0, (0.7, 0.2, 0.1)), "anger": Label(2)}
    rows = [Example(str(row), questions, labels, group=f"g{row % 20}") for row in range(40)]
    epoch = [batch for _, batch in zip(range(10), batches(rows, 5, seed=0), strict=False)]
    assert sorted(int(row.text) for batch in epoch for row in batch) == list(range(40))
    assert all([row.group for row in batch].count(batch[0].group) == 2 for batch in epoch)
    shuffled = [shuffle_choices(rows[0], random.Random(seed)) for seed in range(40)]
    assert len({row.questions[0] for row in shuffled}) == 6
    for row in shuffled:
        keys, label = [choice.key for choice in row.questions[0].choices], row.labels["team"]
        assert keys[label.choice] == "billing"
        assert dict(zip(keys, label.soft, strict=True)) == {"billing": 0.7, "shipping": 0.2, "tech": 0.1}
        assert (row.questions[2], row.labels["anger"]) == (questions[2], Label(2))


def test_going_on_keeps_the_old_fields_and_flags_a_drop(router, tmp_path):
    rows = [{"text": row["text"], "tone": "rude" if row["urgent"] else "kind"} for row in tickets(100, seed=2)]
    file, options = write_csv(tmp_path / "tone.csv", rows), {"backend": "cpu", "dtype": "float32", "epochs": 2}
    gentle = train(router[0], file, tmp_path / "gentle", learning_rate=1e-7, **options)["earlier"]["tickets.csv"]
    assert gentle["before"] == gentle["after"] > 0.9 and not gentle["dropped"]
    prompts = scorer(router[0]).prompts(NEW[0]["text"])
    assert scorer(tmp_path / "gentle").prompts(NEW[0]["text"])[:2] == prompts
    assert largest_gap(scorer(tmp_path / "gentle").read(prompts), scorer(router[0]).read(prompts)) < 0.01
    harsh = train(tmp_path / "gentle", file, tmp_path / "harsh", learning_rate=0.05, **options)["earlier"]
    assert harsh["tickets.csv"]["after"] < 0.8 and harsh["tickets.csv"]["dropped"]


def test_going_on_from_other_adapters(tiny, table, tmp_path):
    options = {"backend": "cpu", "dtype": "float32", "epochs": 0.1, "learning_rate": 1e-9}
    write_bespoke(tiny("qwen3.5"), tmp_path / "bespoke")
    write_adapter(tiny("llama"), tmp_path / "uneven", target_modules=["v_proj", "up_proj"], rank_pattern={"v_proj": 2})
    for name, form in (("bespoke", {}), ("uneven", {"layout": "text-first"})):
        train(tmp_path / name, table, tmp_path / f"{name}-2", **form, **options)
        old, new = scorer(tmp_path / name), scorer(tmp_path / f"{name}-2")
        prompts = old.prompts("My parcel", {"late": {"type": "boolean"}})
        assert new.prompts("My parcel", {"late": {"type": "boolean"}}) == prompts
        assert largest_gap(new.read(prompts), old.read(prompts)) < 1e-4
    write_adapter(tiny("llama"), tmp_path / "dora", use_dora=True)
    with pytest.raises(ModelError, match="Merge it"):
        train(tmp_path / "dora", table, tmp_path / "dora-2", **options)


def test_a_model_on_the_plain_path_trains_too(tiny, table, tmp_path):
    result = train(tiny("gpt2"), table, tmp_path / "run", epochs=0.5, learning_rate=5e-3, **QUICK)
    assert result["after"]["log_loss"] < result["before"]["log_loss"]
    own = scorer(tmp_path / "run")
    prompts = own.prompts("My parcel")
    want = plain_logits(AutoPeftModelForCausalLM.from_pretrained(tmp_path / "run").eval(), prompts)
    assert largest_gap(own.read(prompts), want) < 1e-4


def test_bespokes_recipe_on_qwen35(tiny, tmp_path, schema):
    file = write_csv(tmp_path / "rows.csv", tickets(100))
    train(tiny("qwen3.5"), file, tmp_path / "run", schema, recipe=RECIPES / "bespoke.toml", backend="cpu")
    rates = [line["learning_rate"] for line in metrics(tmp_path / "run") if "loss" in line]
    assert rates == pytest.approx(
        [5e-5 * step / 3 for step in (1, 2, 3)] + [5e-5 * left / 27 for left in range(27, 20, -1)]
    )
    own = scorer(tmp_path / "run")
    assert own.max_input_tokens == 2048
    assert own.score("My parcel")["fields"]["team"]["code_to_choice"] == {"A": "tech", "B": "shipping", "C": "billing"}
    tensors = load_file(tmp_path / "run" / "adapter_model.safetensors")
    assert all(len(w) == 16 if "lora_A" in name else w.abs().max() > 0 for name, w in tensors.items())


def test_validation_rows_are_never_trained_on(tiny, table, tmp_path):
    held, plans = [row | {"text": row["text"].upper()} for row in tickets(30)], []
    file = write_csv(tmp_path / "held.csv", held)
    train(tiny("llama"), table, tmp_path / "run", validation=file, epochs=0.1, on_plan=plans.append, **QUICK)
    (plan,) = plans
    assert (len(plan.validation), plan.overlapping, len(plan.training) + len(plan.calibration)) == (30, 30, 170)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"team": "biling"}, {}, "row 42: the label 'biling'.*Did you mean 'billing'"),
        ({"text": "parcel " * 500}, {"max_input_tokens": 400}, r"row 42: The prompt has \d+ tokens; the limit is 400"),
        ({}, {"loss": "hinge"}, "loss must be one of"),
        ({}, {"epoch": 1}, "'epoch' is not a setting.*'epochs'"),
        ({}, {"learning_rate": float("nan")}, "learning_rate must be a number above 0"),
        ({}, {"codes": "learned", "layout": "text-first"}, "Learned codes need"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tiny, tmp_path, schema, change, options, message):
    rows = list(tickets(60))
    rows[40] |= change
    del schema["anger"]
    with pytest.raises(InputError, match=message):
        train(tiny("llama"), write_csv(tmp_path / "rows.csv", rows), tmp_path / "run", schema, **options)
    assert not (tmp_path / "run").exists()


def test_a_field_with_no_labels_is_not_given_untrained_rows(tiny, table, tmp_path, schema):
    with pytest.raises(InputError, match="No training row has a label for field 'anger'"):
        train(tiny("llama"), table, tmp_path / "run", schema)
