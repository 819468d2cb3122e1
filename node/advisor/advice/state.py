"""The states of a sensor."""

from enum import IntEnum

MERGE_GAP_S = 3600  # abnormal intervals separated by at most this gap are one incident


class State(IntEnum):
    """The state of a sensor. UNUSUAL and above are alarms."""

    MISSING = 0
    FAILED = 1
    NORMAL = 2
    MIXED = 3  # deviates from the baseline, but in a minority of its variables or below the alarm threshold
    RECURRING = 4
    UNUSUAL = 5
    CONGESTED = 6
