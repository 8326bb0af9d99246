"""Metrics on saved answers, against scikit-learn and against loops."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import softmax
from sklearn import metrics as sk
from sklearn.dummy import DummyClassifier

from nimble_evaluation.quality.metrics import compare, measure
from nimble_evaluation.quality.outcomes import Choices
from nimble_evaluation.quality.saved import COLUMNS


def simulate(count, choices, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(count, choices)) * 2 + np.linspace(0, 1, choices)
    return softmax(1.5 * logits, 1), (logits + rng.gumbel(size=logits.shape)).argmax(1)


def answers(scores, labels, field="f", kind="enum", size=1, soft=None):
    return [
        {"unit": row // size, "group": f"g{row // size}", "field": field, "type": kind, "label": label}
        | {"choices": list(map(str, range(len(own)))), "scores": own, "answer": own.argmax()}
        | {"soft": None if soft is None else soft[row]}
        for row, (own, label) in enumerate(zip(scores, labels, strict=True))
    ]


def choices_of(rows):
    return Choices(pa.Table.from_pylist(rows, COLUMNS))


def values(outcomes):
    return {name: one["value"] for name, one in measure(outcomes).items()}


def expected(scores, labels):
    said, known = scores.argmax(1), range(scores.shape[1])
    return {
        "accuracy": sk.accuracy_score(labels, said),
        "macro_f1": sk.f1_score(labels, said, average="macro"),
        "log_loss": sk.log_loss(labels, scores, labels=known),
        "brier": sk.brier_score_loss(labels, scores, labels=known),
    }


@pytest.mark.parametrize(("count", "choices"), [(300, 2), (3000, 5), (40, 60)])
def test_metrics_agree_with_scikit_learn(count, choices):
    scores, labels = simulate(count, choices)
    saved = choices_of(answers(scores, labels, kind="score"))
    got, said, tops = values(saved.of_model()), scores.argmax(1), scores.max(1)
    bins = [(low / 15 < tops) & (tops <= (low + 1) / 15) for low in range(15)]
    want = expected(scores, labels) | {
        "ordinal_error": sk.mean_absolute_error(labels, said),
        "ece": sum(abs((tops - (said == labels))[inside].sum()) for inside in bins) / count,
    }
    assert {name: got[name] for name in want} == pytest.approx(want)
    risks = np.cumsum((said != labels)[np.argsort(-tops)]) / np.arange(1, count + 1)
    assert got["risk_coverage_area"] == pytest.approx(risks.mean(), abs=0.01)

    baselines = {name: values(one) for name, one in saved.of_baselines().items()}
    prior = np.tile(np.bincount(labels, minlength=choices) / count, (count, 1))
    for name in ("accuracy", "log_loss", "brier"):
        assert baselines["class prior"][name] == pytest.approx(expected(prior, labels)[name])
    assert baselines["majority"]["accuracy"] == DummyClassifier().fit(scores, labels).score(scores, labels)
    assert (baselines["uniform"]["accuracy"], baselines["uniform"]["log_loss"]) == pytest.approx(
        (1 / choices, np.log(choices))
    )


def test_fields_of_different_sizes_are_averaged():
    first, second = simulate(200, 3), simulate(200, 7, seed=1)
    got = values(choices_of(answers(*first, field="a") + answers(*second, field="b")).of_model())
    for name, value in expected(*first).items():
        assert got[name] == pytest.approx((value + expected(*second)[name]) / 2)


def test_soft_labels_and_whole_pairs():
    scores, labels = simulate(200, 3)
    soft = simulate(200, 3, seed=1)[0]
    got = values(choices_of(answers(scores, labels, size=2, soft=soft)).of_model())
    assert got["log_loss"] == pytest.approx(-(soft * np.log(scores)).sum(1).mean())
    assert got["brier"] == pytest.approx(((soft - scores) ** 2).sum(1).mean())
    assert got["pair_accuracy"] == pytest.approx((scores.argmax(1) == labels).reshape(-1, 2).all(1).mean())


@pytest.mark.parametrize("count", [400, 6000])
def test_intervals_count_groups_and_not_rows(count):
    scores, labels = simulate(count, 3)
    found = measure(choices_of(answers(scores.repeat(4, 0), labels.repeat(4), size=4)).of_model())["accuracy"]
    spread = 2 * 1.96 * (found["value"] * (1 - found["value"]) / count) ** 0.5
    assert found["high"] - found["low"] == pytest.approx(spread, rel=0.15)


def test_a_perfect_score_on_few_rows_is_not_certain():
    scores, _ = simulate(10, 3)
    found = measure(choices_of(answers(scores, scores.argmax(1))).of_model())["accuracy"]
    assert found == pytest.approx({"value": 1, "low": 0.6915, "high": 1}, abs=1e-4)


def test_the_paired_test_sees_a_small_steady_gain():
    scores, labels = simulate(1000, 3)
    better = scores.copy()
    mended = np.flatnonzero(scores.argmax(1) != labels)[:12]
    better[mended] = np.eye(3)[labels[mended]]
    first, second = (choices_of(answers(own, labels)).of_model() for own in (scores, better))
    found = compare(first, second)["accuracy"]
    assert found["difference"]["value"] == pytest.approx(0.012) and found["p_value"] < 0.01
    assert compare(first, first)["accuracy"]["p_value"] == 1
