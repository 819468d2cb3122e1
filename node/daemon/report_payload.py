"""A report's payload in JSON, for the HTTP API and `roadword mqtt watch`."""

from roadword.node.gossip.reports import Kind, Report


def describe_payload(report: Report) -> dict[str, float]:
    """Return the travel time of `report`, or the raw payload fields if it is of another kind."""
    if report.kind in Kind:
        return {"travel_s": report.travel_s}
    return {"value": report.travel_ds, "extra": report.horizon_min}
