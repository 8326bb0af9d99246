import pytest
from server_tools import EXACT, serving
from tiny_data import tickets, write_csv

from nimble_core import ParallelScorer
from nimble_core.calibration import calibrate


@pytest.fixture(scope="session")
def safe_router(router, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    held = write_csv(folder / "held.csv", tickets(300, seed=3))
    calibrate(router[0], held, folder / "safe", max_error=0.1, **EXACT)
    return folder / "safe"


@pytest.fixture(scope="module")
def client(tiny, safe_router):
    with serving([tiny("llama"), safe_router]) as client:
        yield client


@pytest.fixture(scope="module")
def alone(tiny):
    return ParallelScorer(tiny("llama"), cache_bytes=0, **EXACT)
