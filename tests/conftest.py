import os
from functools import cache
from importlib.util import find_spec

import pytest
from tiny_data import QUICK, tickets, write_csv

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the folder of a family's tiny model. Tests must not change it."""
    from tiny_models import write_model

    return cache(lambda family: write_model(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """The same for a family and a kind of encoder."""
    from tiny_encoders import write_encoder

    return cache(lambda family, kind: write_encoder(family, kind, tmp_path_factory.mktemp(f"{family}-{kind}")))


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu), "mlx"])
def backend_name(request):
    if request.param == "mlx" and not find_spec("mlx_lm"):
        pytest.skip("needs mlx-lm")
    return request.param


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def torch_device(request):
    return request.param


@pytest.fixture
def schema():
    return {
        "team": {
            "type": "enum",
            "description": "Who should handle it?",
            "choices": ["billing", "shipping", "tech"],
            "choice_descriptions": {"billing": "Invoices and refunds"},
        },
        "urgent": {"type": "boolean", "description": "Is work blocked?"},
        "anger": {"type": "score", "description": "How upset is the writer?", "levels": ["calm", "annoyed", "furious"]},
    }


@pytest.fixture(scope="session")
def shapes():
    """A field of each shape that is more than one plain question."""
    return {
        "team": {"type": "enum", "description": "Who handles it?", "choices": ["billing", "tech"], "allow_none": True},
        "queue": {
            "type": "enum",
            "description": "Which queue?",
            "choices": ["refund", "invoice", "outage"],
            "depends_on": "team",
            "allowed": {"billing": ["refund", "invoice"], "tech": ["outage"]},
        },
        "tags": {"type": "multi", "description": "What went wrong?", "choices": ["delay", "damage"]},
    }


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("data") / "tickets.csv", tickets(200))


@pytest.fixture(scope="session")
def router(tiny, table, tmp_path_factory):
    """A run with learned codes on a model whose head is tied. Tests must not change it."""
    from nimble_training import train

    folder = tmp_path_factory.mktemp("runs") / "router"
    return folder, train(tiny("llama"), table, folder, learning_rate=5e-3, batch_size=16, **QUICK)


@pytest.fixture(scope="session")
def cascade(encoder, router, table, tmp_path_factory):
    """A half-trained encoder, and then the router."""
    from nimble_core.calibration import calibrate
    from nimble_training import train

    folder, exact = tmp_path_factory.mktemp("cascade"), {"backend": "cpu", "dtype": "float32"}
    train(encoder("bert", "mean"), table, folder / "small", learning_rate=1e-3, batch_size=16, epochs=3, **exact)
    held = write_csv(folder / "held.csv", tickets(400, seed=3))
    calibrate([folder / "small", router[0]], held, folder / "chain", max_error=0.1, **exact)
    return folder / "chain"


def pytest_collection_modifyitems(items):
    """Start with the real models, which are the slowest, so that no worker is left to run them alone."""
    items.sort(key=lambda item: item.get_closest_marker("hub") is None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")
