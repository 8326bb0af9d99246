"""Labelled data, for training, calibration and evaluation."""

from nimble_core.labelled.examples import Dataset, Example, Label, text_digest
from nimble_core.labelled.reading import Data, read_labelled

__all__ = ["Data", "Dataset", "Example", "Label", "read_labelled", "text_digest"]
