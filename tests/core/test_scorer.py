import json
import math
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, islice

import pytest
import torch
from oracle import largest_gap, load_plain, plain_logits
from safetensors.torch import load_file, save_file
from tiny_models import write_model
from transformers import AutoTokenizer

from nimble_core import InputError, ModelError, ParallelScorer, SchemaError
from nimble_core.decisions import decide
from nimble_core.layouts import reply_around
from nimble_core.schema import parse_schema

TEXT = "My parcel never came"
TEXTS = [TEXT, f"{TEXT}, and the invoice is wrong.", f"{TEXT}. Please refund my order today."]


def scores(result):
    return [list(field["scores"].values()) for field in result["fields"].values()]


@pytest.mark.parametrize("layout", ["text-first", "schema-first"])
@pytest.mark.parametrize("codes", ["words", "letters"])
def test_a_result_is_the_softmax_of_plain_transformers(scorer_for, tiny, schema, codes, layout):
    scorer = scorer_for(codes=codes, layout=layout, temperature=2.0)
    prompts = scorer.prompts(TEXT, schema)
    want = plain_logits(load_plain(tiny("llama")), prompts)
    result = scorer.score(TEXT, schema)
    assert [prompt.field for prompt in prompts] == list(schema)
    assert largest_gap(scorer.read(prompts), want) < 1e-4
    assert largest_gap([list(field["logits"].values()) for field in result["fields"].values()], want) < 1e-4
    assert largest_gap(scores(result), [(torch.tensor(row) / 2).softmax(0).tolist() for row in want]) < 1e-5
    best = [row.index(max(row)) for row in want]
    assert result["output"] == {"team": schema["team"]["choices"][best[0]], "urgent": best[1] == 1, "anger": best[2]}
    assert [list(field["scores"]) for field in result["fields"].values()][1:] == [["false", "true"], ["0", "1", "2"]]
    assert [type(value) for value in result["output"].values()] == [str, bool, int]
    assert result["metrics"]["prompt_tokens"] == sum(len(prompt.token_ids) for prompt in prompts)
    assert json.loads(json.dumps(result)) == result


def test_a_score_field_has_a_mean_and_a_spread(schema):
    answer = decide(parse_schema(schema)[2], [math.log(p) for p in (0.2, 0.3, 0.5)], 1.0)
    assert (answer["value"], answer["expected"], answer["std"]) == pytest.approx((2, 1.3, math.sqrt(0.61)))


def test_probabilities_are_not_rounded():
    (question,) = parse_schema({"pick": {"type": "enum", "choices": list(map(str, range(60)))}})
    answer = decide(question, [math.log(0.75)] + [math.log(0.25 / 59)] * 59, 1.0)
    assert list(answer["scores"].values()) == pytest.approx([0.75] + [0.25 / 59] * 59, rel=1e-12)


def test_word_codes_multiply_restricted_softmaxes(scorer_for, tiny):
    choices = ["calendar", "calendar_update", "calendar_update_all", "calm", "billing", 'calendar"']
    schema = {"intent": {"type": "enum", "description": "Which?", "choices": choices}}
    scorer, model = scorer_for(), load_plain(tiny("llama"))
    result = scorer.score(TEXT, schema)["fields"]["intent"]
    tokenizer = AutoTokenizer.from_pretrained(tiny("llama"))
    prompt = tokenizer.decode(scorer.prompts(TEXT, schema)[0].token_ids)
    end = reply_around(scorer.form, scorer.questions(schema)[0])[1] + tokenizer.eos_token
    whole = [tokenizer.encode(prompt + " " * prompt.endswith(":") + code + end) for code in result["code_to_choice"]]
    for choice, tokens in zip(choices, whole, strict=True):
        logits, want = model(torch.tensor([tokens])).logits[0], 0.0
        for place in range(1, len(tokens)):
            rivals = sorted({other[place] for other in whole if other[:place] == tokens[:place]})
            want += logits[place - 1, rivals].log_softmax(0)[rivals.index(tokens[place])].item()
        assert result["logits"][choice] == pytest.approx(want, abs=1e-4)
        assert result["scores"][choice] == pytest.approx(math.exp(want), abs=1e-4)


@pytest.mark.parametrize("codes", ["words", "letters"])
@pytest.mark.parametrize("size", [1, 27, 256, 600])
def test_every_one_of_many_choices_has_its_own_probability(scorer_for, codes, size):
    choices = [str(number) for number in range(size)]
    field = scorer_for(codes=codes).score(TEXT, {"pick": {"type": "enum", "choices": choices}})["fields"]["pick"]
    assert list(field["scores"]) == choices == list(field["code_to_choice"].values())
    assert len(set(field["scores"].values())) == size and min(field["scores"].values()) > 0
    assert sum(field["scores"].values()) == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_logits_that_would_tie_in_bfloat16_stay_apart(tmp_path, family):
    folder = write_model(family, tmp_path, torch.bfloat16)
    weights = load_file(folder / "model.safetensors")
    head = next(tensor for name, tensor in weights.items() if name.endswith(("embed_tokens.weight", "wte.weight")))
    head[898] = head[899] = head[898] * 20
    head[898, :8], head[899, :8] = 0, 2**-11
    save_file(weights, folder / "model.safetensors")
    scorer = ParallelScorer(folder, backend="cpu", dtype="bfloat16")
    (prompt,) = scorer.prompts(TEXT, {"on": {"type": "boolean"}})
    ((low, high),) = scorer.read([replace(prompt, candidate_ids=(898, 899))])
    assert 0 < abs(high - low) < abs(low) * 2**-9  # two bfloat16 numbers are never this close


@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
def test_no_mode_batch_or_cache_changes_an_answer(scorer_for, schema, family):
    scorer = scorer_for(family)
    want = [scores(scorer.score(text, schema, mode="independent")) for text in TEXTS]
    runs = [
        [scorer.score(text, schema) for text in TEXTS],
        [scorer.score(text, schema) for text in TEXTS[::-1]][::-1],
        [scorer.score(text, schema, mode="cached_serial") for text in TEXTS],
        [scorer.score(text, schema, field_batch_size=2) for text in TEXTS],
        list(scorer.score_many(TEXTS, schema)),
        list(scorer_for(family, cache_bytes=0).score_many(TEXTS[::-1], schema))[::-1],
    ]
    for run in runs:
        assert max(largest_gap(scores(got), row) for got, row in zip(run, want, strict=True)) < 1e-4


@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
def test_each_distinct_token_is_computed_once(scorer_for, schema, family):
    scorer, text = scorer_for(family), "word " * 500
    prompts = scorer.prompts(text, schema)
    distinct = len({prompt.token_ids[:end] for prompt in prompts for end in range(1, len(prompt.token_ids) + 1)})
    cold = scorer.score(text, schema)["metrics"]
    assert (cold["computed_tokens"], cold["cached_tokens"]) == (distinct, 0)
    warm = scorer.score(text, {"new": {"type": "boolean", "description": "Is it polite?"}})["metrics"]
    assert warm["computed_tokens"] + warm["cached_tokens"] == warm["prompt_tokens"]
    assert warm["cached_tokens"] > len(scorer.tokenizer.encode(text))
    slow = scorer.score(text, schema, mode="independent")["metrics"]
    assert (slow["computed_tokens"], slow["cached_tokens"]) == (cold["prompt_tokens"], 0)


def test_score_many_streams_and_packs(scorer_for, schema):
    scorer, drawn, passes = scorer_for(), count(), []
    run = scorer.backend.runner.run
    scorer.backend.runner.run = lambda work: passes.append(len(work.reads)) or run(work)
    results = list(islice(scorer.score_many((f"Ticket {number}" for number in drawn), schema), 5))
    assert [result["context"] for result in results] == [f"Ticket {number}" for number in range(5)]
    assert next(drawn) <= 256 and passes[0] > 3 * len(schema)


def test_a_bad_row_fails_alone(scorer_for, schema):
    scorer = scorer_for(max_input_tokens=400)
    results = list(scorer.score_many([None, TEXT, "long " * 900, "\ud83d", {"state": 1}, " "], schema))
    assert [list(result) == ["error"] for result in results] == [True, False, True, True, False, True]
    assert "the limit is 400" in results[2]["error"]
    assert largest_gap(scores(results[1]), scores(scorer.score(TEXT, schema))) < 1e-4
    with pytest.raises(InputError, match="For one text, use score"):
        scorer.score_many(TEXT, schema)
    with pytest.raises(SchemaError):
        scorer.score_many([TEXT], {})


def test_a_cut_text_is_flagged(scorer_for, schema):
    text = "filler " * 200 + "Please cancel my order"
    whole = max(len(prompt.token_ids) for prompt in scorer_for().prompts(text, schema))
    scorer = scorer_for(max_input_tokens=400, truncate=True)
    cut = max(len(prompt.token_ids) for prompt in scorer.prompts(text, schema))
    assert 395 < cut <= 400
    for result in (scorer.score(text, schema), *scorer.score_many([text], schema)):
        assert result["truncated"] == {"from_tokens": whole, "to_tokens": cut}
    assert "truncated" not in scorer.score(TEXT, schema)


@pytest.mark.parametrize("family", ["qwen3.5", "gpt2"])
def test_threads_get_their_own_answers(scorer_for, schema, family):
    scorer, rng = scorer_for(family, cache_bytes=200_000), random.Random(0)
    texts = [f"{rng.choice(TEXTS)} {rng.randrange(6)}" for _ in range(32)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda text: scorer.score(text, schema), texts))
    for result, want in zip(results, scorer.score_many(texts, schema), strict=True):
        assert largest_gap(scores(result), scores(want)) < 1e-4


@pytest.mark.parametrize(
    "change", [{"token_ids": ()}, {"token_ids": (-1,)}, {"candidate_ids": (900,)}, {"token_ids": (1.5,)}]
)
def test_read_refuses_bad_ids(scorer_for, schema, change):
    scorer = scorer_for()
    with pytest.raises(InputError, match="whole numbers from 0 to 899"):
        scorer.read([replace(scorer.prompts(TEXT, schema)[0], **change)])


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("backend", "gpu"),
        ("dtype", "float16"),
        ("codes", "digits"),
        ("layout", "nimble"),
        ("temperature", 0),
        ("temperature", math.nan),
        ("max_input_tokens", 0),
        ("cache_bytes", -1),
        ("max_gpu_memory", "plenty"),
    ],
)
def test_bad_options_are_named(scorer_for, option, value):
    with pytest.raises(InputError, match=option):
        scorer_for(**{option: value})


def test_the_fingerprint_follows_what_decides_an_answer(scorer_for, schema):
    others = [scorer_for("qwen2"), scorer_for(temperature=2), scorer_for(codes="letters"), scorer_for(dtype="bfloat16")]
    prints = [scorer.fingerprint(schema) for scorer in (scorer_for(), *others)]
    assert len({*prints, scorer_for().fingerprint({"urgent": schema["urgent"]})}) == 6
    assert scorer_for(cache_bytes=0).fingerprint(schema) == prints[0]


def test_broken_logits_are_an_error_not_an_answer(schema):
    with pytest.raises(ModelError, match=r"Field 'urgent'.*not finite"):
        decide(parse_schema(schema)[1], [math.nan, 1.0], 1.0)
