"""The words of a heading that make its column part of a series' key, or its table an event log."""

from roadword.node.advisor.history.variables import NON_TRAFFIC_WORDS
from roadword.node.common.tabular.headings import create_word_set

SENSOR_NOUNS = (
    *("sensor", "detector", "loop", "link", "segment", "station", "site", "report", "location"),
    *("camera", "counter", "device", "junction", "countpoint"),
)
SENSOR_SUFFIXES = ("id", "", "name", "code", "no", "number", "ref")
SENSOR_NAMES = [*(noun + suffix for noun in SENSOR_NOUNS for suffix in SENSOR_SUFFIXES), "id"]
SITE_NOUNS = create_word_set("site station junction intersection")  # each may number its detectors from 1
ID_NOUNS = {*SENSOR_NOUNS, *SITE_NOUNS, *create_word_set("det detid tmc zone arc edge zst zahlstelle")}
EQUIPMENT_WORDS = create_word_set("report camera counter device name")  # may change for one sensor
ID_WORDS = create_word_set("id identifier identifiant code key no nr number ref")
STATE_WORDS = NON_TRAFFIC_WORDS | create_word_set(
    "status state quality flag valid type class day version condition conditions sky holiday season mode"
)
EVENT_WORDS = create_word_set("incident incidents event accident crash collision closure")
LANE_WORDS = create_word_set("direction dir lane channel carriageway approach movement")
SUBGROUPS = LANE_WORDS | create_word_set("class classification type")
SUBGROUP_STOP_WORDS = create_word_set("of travel vehicle traffic id no number name code seq")
