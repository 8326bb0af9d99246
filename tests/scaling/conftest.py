import pytest


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(
        "nimble_backends.remote.load.user_cache_path", lambda name: tmp_path_factory.getbasetemp() / name
    )
