"""Only ageing, or an import with --limit-mb, evicts steps, and each eviction is recorded."""

import pytest

from roadword.node.advisor.history import Reading, Site
from roadword.node.advisor.history.export import summarize_site
from roadword.node.advisor.history.time_grid import DAY_S
from roadword.node.common.errors import RoadwordError

START_S = 1_710_316_800


@pytest.fixture
def site(tmp_path):
    """A site with 1,000 steps and a capacity of 5,242."""
    site = Site.create(tmp_path / "site", limit_mb=0.1)
    site.append([Reading(START_S + 300 * step, "a:speed", 50) for step in range(1000)])
    return site


def append_steps(site, steps):
    site.append([Reading(START_S + 300 * step, "a:speed", 50) for step in steps])


def append_sensors(site, numbers):
    return site.append([Reading(site.grid.end_s, f"new{number}:speed", 50) for number in numbers])


def get_capacity_days(site):
    return site.manifest.get_max_steps(site.manifest.width) * site.grid.step_s / DAY_S


@pytest.fixture
def month_site(tmp_path):
    """A site with 30 days of history and a limit of 8 MB."""
    site = Site.create(tmp_path / "site", limit_mb=8)
    append_steps(site, range(30 * 288))
    return site


def test_a_burst_of_new_variables_neither_reduces_capacity_nor_excludes_later_ones(month_site):
    capacity_days = get_capacity_days(month_site)
    burst = [Reading(month_site.grid.end_s, f"new{number}:speed", 1) for number in range(2000)]
    assert month_site.append([*burst, Reading(month_site.grid.end_s, "a:speed", 40)]) == 1
    assert get_capacity_days(month_site) == capacity_days
    append_steps(month_site, range(30 * 288, 40 * 288))
    assert (month_site.manifest.evicted_steps, append_sensors(month_site, [0])) == (0, 1)


def test_variables_added_one_by_one_preserve_a_year_of_retention(month_site):
    assert sum(append_sensors(month_site, [number]) for number in range(30)) == 16
    assert get_capacity_days(month_site) >= 365


def test_widening_never_evicts_a_history_longer_than_the_minimum_retention(tmp_path):
    site = Site.create(tmp_path / "site", step_s=DAY_S, limit_mb=0.1)
    site.append([Reading(START_S - DAY_S * step, "a:speed", 50) for step in range(1000)])
    assert sum(append_sensors(site, [number]) for number in range(30)) == 22
    assert (site.grid.steps, site.manifest.evicted_steps) == (1000, 0)


@pytest.mark.parametrize("step_s", [10, 60, 300])
def test_a_new_site_accepts_thousands_of_sensors_under_the_default_limit(tmp_path, step_s):
    site = Site.create(tmp_path / "site", step_s)
    append_steps(site, [0, 1])
    assert [append_sensors(site, range(start, start + 5000)) for start in (0, 5000)] == [5000, 5000]


def test_a_burst_in_the_first_append_is_also_limited(tmp_path):
    site = Site.create(tmp_path / "site", limit_mb=8)
    assert site.append([Reading(START_S, f"new{number}:speed", 1) for number in range(2000)]) == 0


def test_ageing_is_logged_and_recorded(site, caplog):
    site.append([Reading(START_S + 300 * step, "a:speed", 50) for step in range(1000, 5243)])
    summary = summarize_site(Site(site.directory))
    assert summary["evicted_steps"] == (site.grid.start_s - START_S) // 300 == 526
    assert summary["evictions"][0] in caplog.text and "526 steps, 2024-03-13T08:00:00 to" in caplog.text


def test_a_time_jump_evicts_nothing(site):
    with pytest.raises(RoadwordError, match="check the clock"):
        site.append([Reading(START_S + 300 * 5300, "a:speed", 50)])
    assert site.append([Reading(START_S - 10**8, "a:speed", 50), Reading(4e9, "a:speed", 50)]) == 0
    assert (Site(site.directory).grid.start_s, site.grid.steps) == (START_S, 1000)


def test_an_import_evicts_only_on_request_and_never_for_a_future_time(site, import_texts):
    with pytest.raises(RoadwordError, match="future time"):
        import_texts("time,a:speed\n2124-03-13 08:00,1\n", limit_mb=0.1, allow_gap=True)
    with pytest.raises(RoadwordError, match="--limit-mb"):
        import_texts("time,a:speed\n2025-03-13 08:00,1\n", allow_gap=True)
    with pytest.raises(RoadwordError, match="older than the size limit allows"):
        import_texts("time,a:speed\n2004-03-13 08:00,1\n", limit_mb=0.1, allow_gap=True)
    rows = f"time,a:speed\n2004-03-13 08:00,1\n{site.grid.format(START_S)},1\n"
    site = import_texts(rows, limit_mb=0.1, allow_gap=True)
    assert site.manifest.evicted_steps == 0
    (eviction,) = import_texts(limit_mb=0.01).manifest.evictions
    assert (eviction.cause, eviction.step_count) == ("import", 5242 - 524)
