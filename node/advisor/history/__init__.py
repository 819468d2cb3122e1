"""The site store: sensor history on one time grid, sensor locations and an event log."""

from roadword.node.advisor.history.appender import Reading
from roadword.node.advisor.history.events import Event
from roadword.node.advisor.history.sensor_locations import SensorLocation
from roadword.node.advisor.history.site import Site
from roadword.node.advisor.history.time_grid import TimeGrid, parse_duration_s
from roadword.node.advisor.history.variables import Quantity, Variable

__all__ = [
    "Event",
    "Quantity",
    "Reading",
    "SensorLocation",
    "Site",
    "TimeGrid",
    "Variable",
    "parse_duration_s",
]
