import math

import pytest
import torch
import torch.nn.functional as F

from nimble_training.losses import ABSENT, LOSS_FUNCTIONS, Targets, composite, none_as_runner_up, rlcd
from nimble_training.recipe import LOSSES

P, SHARES = [0.2, 0.5, 0.3], [0.0, 0.0, 1.0]


def targets(shares, padding=0):
    real = F.pad(torch.ones(1, len(shares)), (0, padding))
    return Targets(
        F.pad(torch.tensor([shares]), (0, padding)), real, torch.ones(1), torch.ones(1), torch.zeros_like(real)
    )


@pytest.mark.parametrize("padding", [0, 4])
@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("cross-entropy", -math.log(0.3)),
        ("label-smoothing", F.cross_entropy(torch.tensor(P).log(), torch.tensor(2), label_smoothing=0.1).item()),
        ("focal", -(0.7**2) * math.log(0.3)),
        ("brier", 0.2**2 + 0.5**2 + 0.7**2),
        ("composite", -math.log(0.3) + 1 - 0.3 / math.hypot(*P) + (0.2**2 + 0.7**2) / 2),
    ],
)
def test_values(name, want, padding):
    log_p = F.pad(torch.tensor([P]).log(), (0, padding), value=ABSENT)
    assert LOSS_FUNCTIONS[name](log_p, targets(SHARES, padding)).item() == pytest.approx(want, rel=1e-5)


def test_rlcd_estimates_the_gradient_of_the_noisy_score():
    torch.manual_seed(0)
    slopes = []
    for loss in (rlcd, lambda log_p, own: composite((log_p + 0.5 * torch.randn_like(log_p)).log_softmax(-1), own)):
        logits = torch.tensor(P).log().requires_grad_()
        loss(logits.log_softmax(0).expand(20_000, -1), targets(SHARES)).mean().backward()
        slopes.append(logits.grad)
    assert torch.allclose(*slopes, atol=0.02) and slopes[0][2] < -0.5


def test_every_named_loss_exists():
    assert tuple(LOSS_FUNCTIONS) == LOSSES


def test_none_is_taught_only_where_there_is_one():
    log_p, plain = torch.tensor([P]).log(), targets(SHARES)
    assert none_as_runner_up(log_p, plain).item() == 0
    with_none = plain._replace(none=torch.tensor([[1.0, 0, 0]]))
    assert none_as_runner_up(log_p, with_none).item() == pytest.approx(-0.5 * math.log(0.2 / 0.7))
