"""Generates a history of the simulated network, and writes it as a site."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from roadword.harness.interventions import cell_transmission, incidents
from roadword.harness.interventions import grid_network as network
from roadword.harness.interventions.incidents import DECISION_MIN, Incident
from roadword.node.advisor.history import Event, Site, TimeGrid, store
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.advisor.history.variables import Values, infer_variable
from roadword.node.advisor.seasonal import is_weekend
from roadword.node.common.errors import RoadwordError

STEP_S = cell_transmission.STEP_MIN * 60
LAST_DAY = 19_886  # Wednesday 12 June 2024, in days since 1970
FREE_FLOW_S = 50.0  # travel time of an empty link


@dataclass(frozen=True)
class History:
    start_s: int  # a midnight in UTC
    demand: network.Floats
    responses: list[tuple[Incident, str]]
    values: Values  # steps x (journey times, then counts)

    def time_s(self, incident: Incident, after_min: int = 0) -> int:
        """Return the Unix time `after_min` minutes after the start of `incident`."""
        return self.start_s + incident.day * DAY_S + (incident.start_min + after_min) * 60

    def create_event(self, incident: Incident, intervention: str) -> Event:
        """Return the event log entry for `incident` and its `intervention`."""
        start_s = self.time_s(incident)
        end_s = self.time_s(incident, incident.end_min - incident.start_min)
        sensors = tuple(network.NAMES[link] for link in incident.links)
        event = Event(start_s, end_s, incident.cause, intervention, sensors=sensors, note="simulated")
        return replace(event, id=f"simulated-{start_s}")

    def write_site(self, directory: str | Path, events: list[Event], until_s: int | None = None) -> Site:
        """Create a site in `directory` with `events` and the readings up to `until_s`."""
        site = Site.create(directory, STEP_S)
        names = [f"{name}:{measure}" for measure in ("journey_time_s", "count") for name in network.NAMES]
        values = self.values[: None if until_s is None else (until_s - self.start_s) // STEP_S]
        with store.lock_for_writing(site.directory):
            site.refresh()
            if site.variables or site.events:
                raise RoadwordError(f"{directory} already holds a site; choose a new directory")
            grid = TimeGrid(self.start_s + STEP_S, STEP_S, len(values))
            variables = tuple(map(infer_variable, names))
            manifest = replace(
                site.manifest, grid=grid, variables=variables, places=network.LOCATIONS, events=tuple(events)
            )
            store.rewrite_values(site.directory, manifest, values)
        site.refresh()
        return site


def simulate_history(seed: int, days: int, last: Incident | None = None) -> History:
    """Simulate `days` days. If set, `last` replaces the last day's incidents and gets no intervention."""
    rng = np.random.default_rng(seed)
    day_numbers = np.arange(LAST_DAY + 1 - days, LAST_DAY + 1)
    # Demand has log-normal noise per day, and per zone and half hour.
    zone_noise = rng.lognormal(0, 0.06, (days, 48, len(network.ZONES))).repeat(30, axis=1)
    profile = network.compute_demand_profile(is_weekend(day_numbers))[..., None]
    demand = np.asarray(profile * rng.lognormal(0, 0.05, (days, 1, 1)) * zone_noise, np.float32)
    slots = np.ndindex(days - bool(last), len(incidents.SLOTS_MIN))
    sampled = [incidents.sample_incident(day, slot, rng) for day, slot in slots]
    chosen: dict[Incident, str] = {}

    def choose_intervention(incident: Incident, queue_growth: float) -> str:
        action = incidents.NO_ACTION if incident is last else incidents.choose_intervention(queue_growth, rng)
        return chosen.setdefault(incident, action)

    schedule = [*sampled, last] if last else sampled
    result = cell_transmission.simulate_traffic(demand, schedule, choose_intervention)
    handled = [(incident, chosen[incident]) for incident in sampled]
    return History(int(day_numbers[0]) * DAY_S, demand, handled, _sample_readings(result, rng))


def simulate_site(directory: str | Path, seed: int = 0, weeks: int = 8) -> Site:
    """Create a site of 48 located links and an event log in `directory`, with `weeks` of history.

    It ends at 08:30 (`site.grid.end_s`), 15 minutes after an unlogged crash. `seed` determines the site.
    """
    if not 1 <= weeks <= 104:
        raise RoadwordError(f"weeks must be from 1 to 104, got {weeks}")
    days = 7 * weeks + 1
    link = incidents.INCIDENT_LINKS[seed % len(incidents.INCIDENT_LINKS)]
    crash = Incident(days - 1, 495, 555, "crash", (link,), 0.7)
    history = simulate_history(seed, days, crash)
    events = [history.create_event(*pair) for pair in history.responses]
    return history.write_site(directory, events, history.time_s(crash, DECISION_MIN))


def _sample_readings(result: cell_transmission.TrafficResult, rng: np.random.Generator) -> Values:
    """Sample Poisson counts and journey times whose noise falls with the count, and drop 1% of readings."""
    outflow, spent_min = (part.reshape(-1, len(network.LINKS)) for part in (result.outflow, result.spent_min))
    counts = rng.poisson(outflow.clip(0)).astype(np.float32)
    signal_s = 10 / (1 - np.minimum(outflow / cell_transmission.STEP_MIN / incidents.SATURATION, 0.5))
    queue_s = 60 * (spent_min / outflow.clip(0.5) - 1).clip(0)
    noise = np.exp(rng.standard_normal(outflow.shape) * (0.04 + 0.2 / np.sqrt(counts + 1)))
    times_s = np.where(counts > 0, ((FREE_FLOW_S + signal_s + queue_s) * noise).round(1), np.nan)
    values = np.hstack([times_s, counts]).astype(np.float32)
    values[np.tile(rng.random(outflow.shape) < 0.01, 2)] = np.nan
    return values
