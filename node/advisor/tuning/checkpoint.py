"""The plan and progress of a tuning run, stored in the site so that an interrupted run can resume."""

import msgspec

from roadword.node.advisor.forecast import ForecastSettings
from roadword.node.advisor.forecast.settings import read_document
from roadword.node.advisor.history import Site
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.advisor.tuning.meta_learner import PastRun
from roadword.node.advisor.tuning.objective import Objective

DOCUMENT, VERSION = "tuning-run", 2
EVALUATIONS = 96


class Plan(msgspec.Struct, frozen=True):
    """The parameters that, with the site's data, determine the result of a tuning run."""

    until_s: int | None = None  # default: the end of the history
    objective: Objective = "error"
    level: str = "district"  # in the region hierarchy
    variables: tuple[str, ...] | None = None
    horizons_s: tuple[int, ...] | None = None
    evaluations: int = EVALUATIONS  # per region and quantity
    seed: int = 0
    warm: bool = True  # whether the meta-learner selects the initial population


class TuningOutcome(msgspec.Struct, frozen=True):
    """The result for one quantity in one region.

    Losses are on holdout data, or None with insufficient data.
    """

    region: str
    quantity: str
    variables: int
    adopted: bool = False
    old_loss: float | None = None
    new_loss: float | None = None
    settings: ForecastSettings | None = None  # the best settings found


class Checkpoint(msgspec.Struct):
    version: int
    plan: Plan
    until_s: int
    finished: bool = False
    outcomes: list[TuningOutcome] = []
    new_runs: list[PastRun] = msgspec.field(default_factory=list, name="learned")
    digest: int = 0  # of the data on which `evaluated` was scored
    evaluated: list[tuple[ForecastSettings, float]] = msgspec.field(default_factory=list, name="tried")

    def save(self, site: Site) -> None:
        """Write this checkpoint as a document of `site`."""
        site.save_document(DOCUMENT, self)


def open_checkpoint(site: Site, plan: Plan, restart: bool) -> Checkpoint:
    """Return the unfinished checkpoint of `plan`, or a new one if `restart` is set or it is a week old."""
    grid, stored = site.grid, read_document(site, DOCUMENT, VERSION, Checkpoint)
    until_s = (
        grid.end_s if plan.until_s is None else min(grid.get_time_s(grid.step_at(plan.until_s)), grid.end_s)
    )
    is_recent = stored and 0 <= until_s - stored.until_s < 7 * DAY_S
    if stored and is_recent and stored.plan == plan and not (stored.finished or restart):
        return msgspec.structs.replace(stored, version=VERSION)
    return Checkpoint(VERSION, plan, until_s)


def is_due(site: Site, every_s: int) -> bool:
    """Return whether `site` is untuned, has an unfinished run, or has grown by `every_s` since tuning."""
    checkpoint = read_document(site, DOCUMENT, VERSION, Checkpoint)
    if not site.grid.steps or not checkpoint:
        return site.grid.steps > 0
    return not checkpoint.finished or site.grid.end_s - checkpoint.until_s >= every_s
