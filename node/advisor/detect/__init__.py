"""Anomaly and sensor fault detection against a seasonal baseline, for any numeric variable."""

from roadword.node.advisor.detect.detector import Detector
from roadword.node.advisor.detect.rules import DetectorSettings, Flag

__all__ = ["Detector", "DetectorSettings", "Flag"]
