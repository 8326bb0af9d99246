"""Calibration: honest probabilities, and a guarantee on which answers are safe to act on."""

from nimble_core.calibration.calibrating import calibrate
from nimble_core.calibration.cascade_file import Cascade
from nimble_core.calibration.drift import Drift, DriftMonitor, check_drift
from nimble_core.calibration.fitting import calibrate_logits
from nimble_core.calibration.goals import Goals
from nimble_core.calibration.stored import Calibration, Fit

__all__ = [
    "Calibration",
    "Cascade",
    "Drift",
    "DriftMonitor",
    "Fit",
    "Goals",
    "calibrate",
    "calibrate_logits",
    "check_drift",
]
