"""Scores relaying and forecasts: `python -m roadword.harness.scoring.roadside [--map MAP] [--seeds N]`."""

import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import click
import numpy as np

from roadword.harness.days import EPOCH_MS
from roadword.harness.environment import Simulation
from roadword.harness.experiments.experiment import open_drivable_map
from roadword.harness.experiments.process_pool import ProgressCallback, run_jobs
from roadword.harness.fleets.messages import Fleet
from roadword.harness.job import Job
from roadword.harness.mobility.traffic_assignment import compute_segment_flows, sample_trips
from roadword.harness.mobility.traffic_state import TrafficState
from roadword.harness.output.metric_formats import AIR, REGRET, SINGLE_SEED_WARNING, TRIP, format_count
from roadword.harness.output.statistics import compute_paired_difference
from roadword.harness.scenario import Scenario, load_scenario
from roadword.harness.seeding import create_generator
from roadword.harness.simulation import run_job
from roadword.node.advisor.forecast import Forecaster
from roadword.node.advisor.history import Reading, Site
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.common.errors import RoadwordError
from roadword.node.gossip.reports import Kind, Report, quantize_travel_time
from roadword.node.roads.routing import Router
from roadword.node.roadside.bulletin import HORIZONS_S, Bulletin, SegmentForecast
from roadword.node.roadside.readings import MEASURE, format_sensor_name
from roadword.node.roadside.ties import Ties

ARMS = NO_UNITS, RELAYING, FORECASTING = "no units", "relaying", "forecasting"
RSU_COUNT, SENSOR_COUNT, HISTORY_DAYS = 8, 200, 7
STEP_S, CYCLE_S = 300, 20  # the daemon's defaults
SAMPLE_S = 60
EPOCH_S = EPOCH_MS // 1000
type Metrics = dict[str, float]


class SimulatedSensors:
    """Simulated journey-time sensors on the busiest segments, which are chosen from the map alone."""

    def __init__(self, router: Router, scenario: Scenario, seed: int, count: int = SENSOR_COUNT) -> None:
        roads = router.roads
        trips = sample_trips(router, create_generator(0, "sensors"))
        load = compute_segment_flows(roads, trips) * roads.length_m
        self.segments = np.argsort(-load, kind="stable")[:count]
        self._names = [
            f"{format_sensor_name(segment_id)}:{MEASURE}" for segment_id in roads.ids[self.segments].tolist()
        ]
        self._current_state = TrafficState(router, scenario, seed)
        self._history_state = TrafficState(router, scenario, seed)
        self._noise, self._random = scenario.driving.noise, create_generator(seed, "sensor noise")

    def generate_history(self) -> Iterator[Reading]:
        """Yield readings for the days before the run, with the same congestion schedule and other jitter.

        Simulated time starts at zero, so days after any run are simulated and backdated.
        """
        for end_s in range(STEP_S - HISTORY_DAYS * DAY_S, 1, STEP_S):
            yield from self._sample_readings(self._history_state, end_s, (HISTORY_DAYS + 7) * DAY_S)

    def read_step(self, end_s: int) -> list[Reading]:
        """Return the readings of the step that ends `end_s` seconds into the run."""
        return self._sample_readings(self._current_state, end_s, 0)

    def _sample_readings(self, state: TrafficState, end_s: int, shift_s: int) -> list[Reading]:
        samples_s = []
        for time_s in range(end_s - STEP_S + SAMPLE_S // 2, end_s, SAMPLE_S):
            state.advance((time_s + shift_s) * 1000)
            samples_s.append(state.times_s[self.segments])
        noise_factors = self._random.uniform(1 - self._noise, 1 + self._noise, np.shape(samples_s))
        means_s = (noise_factors * samples_s).mean(axis=0).tolist()
        return [Reading(EPOCH_S + end_s, *pair) for pair in zip(self._names, means_s, strict=True)]


class ForecastStation:
    """Runs the device's forecast cycle on the simulation's clock."""

    def __init__(self, router: Router, sensors: SimulatedSensors, seed: int, directory: Path) -> None:
        self._sensors, self._ids = sensors, create_generator(seed, "forecast ids")
        self.site = Site.create(directory, STEP_S)
        self.site.append(sensors.generate_history(), EPOCH_S)
        ties = Ties(router.roads)
        ties.update(self.site.sensors, {})
        self._bulletin = Bulletin(router.roads)
        self._bulletin.follow(self.site.variables, ties.tied)
        self._forecaster = Forecaster(self.site, threads=1)

    def get_due_forecasts(self, now_s: int) -> list[SegmentForecast]:
        """Return the forecasts to broadcast. Call it every CYCLE_S seconds from `now_s` = 0."""
        utc_s = EPOCH_S + now_s
        if now_s % STEP_S == 0:
            if now_s:
                self.site.append(self._sensors.read_step(now_s), utc_s)
            self._forecasts = self._forecaster.forecast(utc_s, HORIZONS_S, self._bulletin.variables)
        return self._bulletin.due(self._forecasts, utc_s)

    def before_step(self, simulation: Simulation, fleet: Fleet) -> None:
        """Every `CYCLE_S` seconds, pass the due forecasts to the first roadside unit of `simulation`."""
        if simulation.units and simulation.now_ms % (CYCLE_S * 1000) == 0:
            now_s = simulation.now_ms // 1000
            reports = [self._create_report(f, EPOCH_S + now_s) for f in self.get_due_forecasts(now_s)]
            simulation.units.forecast(simulation.units.numbers[0], reports)

    def _create_report(self, forecast: SegmentForecast, utc_s: int) -> Report:
        report_id = int(self._ids.integers(1 << 63))
        segment_id = self._bulletin.roads.ids.item(forecast.segment)
        return Report(
            report_id,
            segment_id,
            utc_s,
            quantize_travel_time(forecast.travel_s),
            Kind.FORECAST,
            forecast.horizon_min,
        )


def run_arm(router: Router, spec: tuple[str, int, int, float], progress: ProgressCallback = float) -> Metrics:
    """Simulate `spec`, which is (arm, seed, vehicle count, minutes), and return its metrics."""
    arm, seed, vehicles, minutes = spec
    units = {"count": 0 if arm == NO_UNITS else RSU_COUNT}
    job = Job(
        load_scenario("recurring", roadside=units, vehicles=vehicles, minutes=minutes), "roadword", seed
    )
    if arm != FORECASTING:
        return run_job(router, job, progress).metrics
    with tempfile.TemporaryDirectory() as directory:
        station = ForecastStation(router, SimulatedSensors(router, job.scenario, seed), seed, Path(directory))
        return run_job(router, job, progress, station.before_step).metrics


def format_table(runs: dict[str, list[Metrics]]) -> Iterator[str]:
    """Yield the lines of a table: each arm's means, and its paired differences from the previous arm."""
    formats = REGRET, TRIP, AIR
    values = {arm: [[run[m.key] for run in runs[arm]] for m in formats] for arm in ARMS}
    rows = {"": [f"{m.name} ({m.unit})" for m in formats]}
    for arm in ARMS:
        rows[arm] = [m.format_number(fmean(column)) for m, column in zip(formats, values[arm], strict=True)]
    for base, arm in pairwise(ARMS):
        differences = map(compute_paired_difference, values[arm], values[base], strict=True)
        rows[f"{arm} - {base}"] = [m.format_change(d) for m, d in zip(formats, differences, strict=True)]
    for name, cells in rows.items():
        yield f"{name:<24}" + "".join(f"{cell:>16}" for cell in cells)


@click.command()
@click.option(
    "--map", "source", metavar="MAP", help="As for `roadword simulate`.  [default: a generated city]"
)
@click.option("--seeds", type=click.IntRange(1, 1000), default=3, show_default=True)
@click.option("--vehicles", type=int, default=100, show_default=True)
@click.option("--minutes", type=click.FloatRange(1, 1440), default=60, show_default=True)
@click.option("--jobs", type=click.IntRange(1), default=1, show_default=True, help="Runs at a time.")
def main(source: str | None, seeds: int, vehicles: int, minutes: float, jobs: int) -> None:
    """Compare no roadside units, units that relay, and units that also forecast, on recurring congestion."""
    specs = [(arm, seed, vehicles, minutes) for seed in range(1, seeds + 1) for arm in ARMS]

    def print_run(index: int, metrics: Metrics) -> None:
        arm, seed, *_ = specs[index]
        summary = ", ".join(
            f"{m.name.lower()} {m.format_amount(metrics[m.key])}" for m in (REGRET, TRIP, AIR)
        )
        click.echo(f"seed {seed}, {arm}: {summary}", err=True)

    try:
        results = run_jobs(run_arm, open_drivable_map(source), specs, jobs, float, print_run)
    except RoadwordError as error:
        raise click.ClickException(str(error)) from None
    click.echo("\n".join(format_table({arm: results[index :: len(ARMS)] for index, arm in enumerate(ARMS)})))
    note = "± is a paired 95% interval." if seeds > 1 else SINGLE_SEED_WARNING
    click.echo(f"Simulated, {format_count(seeds, 'seed')}. {note}")


if __name__ == "__main__":
    main()
