"""The merged result equals that of a single memory, or names the missing sites."""

import asyncio
import json
import os
import signal

import numpy as np
import pytest
from msgspec.structs import replace

from roadword.harness.bench.polling import wait_until
from roadword.node.advisor.history import Reading, Site, TimeGrid, Variable
from roadword.node.common.errors import RoadwordError

SPLITS = {
    "period": [(0, 300), (300, 700), (700, 1200)],
    "sensor": [(0, 1200, [0, 1]), (0, 1200, [2]), (0, 1200, [5, 4, 3])],
    "both": [(0, 400), (400, 1200, [0, 1, 2]), (400, 900, [3, 4, 5]), (900, 1200, [5, 4, 3])],
    "overlapping": [(0, 800), (500, 1200, [0, 1, 2, 3]), (600, 1200, [3, 4, 5]), (100, 200)],
}
NAMES = ["north/#", "+", "Århus 100%", "$SYS"]


@pytest.mark.parametrize("split", SPLITS)
async def test_site_processes_equal_one_memory(city, split):
    sites = {name: city.write_partition(*part) for name, part in zip(NAMES, SPLITS[split], strict=False)}
    await city.start_sites(sites, processes=True)
    for step in 1199, 850, 550, 150:
        result = await city.match(at=city.grid.get_time_s(step), k=25)
        assert city.get_matches(result) == city.search_reference(step, 25)
        assert result["complete"] and result["variables"] == np.isfinite(city.values[step]).sum()
        assert bool(result["duplicated"]) == (split == "overlapping")
    assert json.loads(json.dumps(result)) == result
    values = {v.name: float(value) for v, value in zip(city.variables, city.values[640], strict=True)}
    result = await city.match(values)
    assert (
        city.get_matches(result) == city.search_reference(640, stop=None)
        and result["matches"][0]["similarity"] == 1
    )
    result = await city.match(
        sensors=["s/1#", "s/4#:speed"], since=city.grid.format(city.grid.get_time_s(350))
    )
    assert city.get_matches(result) == city.search_reference(1199, mask=np.isin(range(6), [1, 4]), start=350)
    with pytest.raises(RoadwordError, match="no step lies"):
        await city.match(since=city.grid.get_time_s(350), until=city.grid.get_time_s(349))


@pytest.mark.parametrize("city", [{"mosquitto": False}, {}], indirect=True, ids=["amqtt", "default"])
async def test_subtotals_larger_than_a_packet(city):
    city.grid = replace(city.grid, steps=40_000)
    city.values = np.random.default_rng(1).random((40_000, 6), np.float32)
    await city.start_sites(
        {"a": city.write_partition(0, 40_000, [0, 1, 2]), "b": city.write_partition(0, 40_000, [3, 4, 5])}
    )
    async with city.cluster.create_controller() as new_controller:
        result = await new_controller.match(deadline_s=60)
    assert (
        city.get_matches(result) == city.search_reference(39_999)
        and 160_000 < result["received_bytes"] < 165_000
    )


async def test_slow_killed_and_stopped_sites_are_reported_missing(city):
    await city.start_sites(
        {
            "a": city.write_partition(0, 400),
            "b": city.write_partition(400, 800),
            "c": city.write_partition(800),
        },
        processes=True,
    )
    assert (await city.match())["complete"]
    slow = city.cluster.processes["b"]
    os.kill(slow.pid, signal.SIGSTOP)
    result = await city.match(deadline_s=3)
    assert result["missing"] == [{"site": "b", "reason": "no answer in time"}] and not result["complete"]
    assert (
        city.get_matches(result)
        == [pair for pair in city.search_reference(1199, 1200) if not 400 <= pair[1] < 800][:10]
    )
    os.kill(slow.pid, signal.SIGCONT)
    assert city.get_matches(await city.match(k=900)) == city.search_reference(
        1199, 900
    )  # the late response is ignored

    slow.kill()
    city.cluster.processes["a"].terminate()
    await asyncio.to_thread(wait_until, lambda: city.controller.registry.get_unavailable_reason("a"))
    async with city.cluster.create_controller() as new_controller:
        result = await new_controller.match(deadline_s=4)
        assert [tuple(site.values()) for site in result["missing"]] == [
            ("a", "it has stopped"),
            ("b", "no answer in time"),
        ]
        assert result["answered"] == ["c"]
        for name in "ab":
            await new_controller.forget(name, 60)
    async with city.cluster.create_controller() as new_controller:
        assert (await new_controller.match(deadline_s=60))["complete"]


async def test_sites_return_after_the_broker_restarts(city):
    await city.start_sites({"a": city.write_partition(0, 600), "b": city.write_partition(600)})
    city.cluster.broker.kill()
    city.cluster.broker.wait()
    city.cluster.start_broker()
    async with city.cluster.create_controller() as city.controller:
        await asyncio.to_thread(wait_until, lambda: city.controller.registry.get_names() == ["a", "b"])
        assert city.get_matches(await city.match()) == city.search_reference(1199)


async def test_new_readings_are_matched_and_move_the_bins(city):
    live = city.write_partition(600, 1199)
    await city.start_sites({"old": city.write_partition(0, 600), "live": live})
    await city.match()
    entry, city.values[1199] = city.controller.registry.entries["live"], [500, 100, 100, 100, 100, 3]
    readings = zip(city.variables, city.values[1199].tolist(), strict=True)
    Site(live).append([Reading(city.grid.end_s, variable.name, value) for variable, value in readings])
    await asyncio.to_thread(wait_until, lambda: entry.announcement.catalogue != entry.catalogue_digest)
    results = await asyncio.gather(*(city.match(until=city.grid.end_s) for _ in range(3)))
    assert [city.get_matches(result) for result in results] == [city.search_reference(1199, stop=None)] * 3


async def test_labels_match_by_text_and_type_conflicts_are_rejected(city):
    start_s = city.grid.start_s
    first = [Variable("sky", labels=("dry", "rain")), Variable("mode")]
    second = [Variable("sky", labels=("rain", "snow", "dry")), Variable("mode", labels=("on",))]
    await city.start_sites(
        {
            "a": city.write_site(TimeGrid(start_s, 300, 2), first, [[0, 1], [1, 1]]),
            "b": city.write_site(TimeGrid(start_s + 600, 300, 3), second, [[0, 0], [1, 0], [2, 0]]),
        }
    )
    assert city.get_matches(await city.match({"sky": "rain"})) == [(196, 1), (196, 2)]
    assert city.get_matches(await city.match({"sky": "snow"})) == [(196, 3)]
    result = await city.match(at=start_s + 1200, until=start_s + 1200)
    assert city.get_matches(result) == [(196, 0), (196, 4)] and result["left_out"][0]["variable"] == "mode"
    for values, message in [
        ({"mode": 1}, "text at one site and a number at another"),
        ({"sky": "hail"}, "no site has the label"),
        ({"wind": 3}, "no site has 'wind'"),
        ({"Sky": "rain"}, "the nearest is 'sky'"),
        ({}, "nothing to match"),
    ]:
        with pytest.raises(RoadwordError, match=message):
            await city.match(values)


@pytest.mark.parametrize("grid", [TimeGrid(1_700_000_100, 900, 9), TimeGrid(1_700_000_160, 300, 9)])
async def test_misaligned_grids_are_rejected(city, grid):
    await city.start_sites(
        {"a": city.write_partition(), "odd": city.write_site(grid, city.variables, city.values[:9])}
    )
    with pytest.raises(RoadwordError, match=r"time steps differ.*'odd' every"):
        await city.match()
    assert city.get_matches(await city.match(sites=["a"])) == city.search_reference(1199)


async def test_empty_site_is_ignored(city):
    await city.start_sites(
        {"a": city.write_partition(), "new": Site.create(city.cluster.directory / "new", step_s=60).directory}
    )
    result = await city.match()
    assert city.get_matches(result) == city.search_reference(1199) and result["complete"]
