import pytest

from nimble_core import ParallelScorer


@pytest.fixture
def scorer_for(tiny):
    def make(family="llama", **options):
        return ParallelScorer(tiny(family), **{"backend": "cpu", "dtype": "float32"} | options)

    return make
