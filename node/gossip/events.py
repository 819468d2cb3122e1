"""Events that a node returns to its caller."""

from msgspec import Struct

from roadword.node.gossip.reports import Report


class Event(Struct, frozen=True, gc=False):
    """Something that happened inside a node. An application may define its own subclasses."""


class ReportCreated(Event, frozen=True):
    """The node published a report of its own."""

    report: Report


class ReportAccepted(Event, frozen=True):
    """The node validated and applied a received report. This can happen again after an eviction."""

    report: Report
    via_backhaul: bool
