import asyncio
from contextlib import AsyncExitStack

import numpy as np
import pytest
from msgspec.structs import replace

from roadword.harness.bench.distributed.cluster_fixture import ClusterFixture, write_site
from roadword.harness.bench.polling import wait_until
from roadword.node.advisor.history import Quantity, TimeGrid, Variable
from roadword.node.aura import Memory
from roadword.node.daemon.monitoring.health import Health
from roadword.node.roadside.controller import load_access, serve_site


class City:
    """A simulated history of six sensors, partitioned among sites on a real broker."""

    grid = TimeGrid(1_700_000_100, 300, 1200)
    variables = tuple(Variable(f"s/{n}#:speed", f"s/{n}#", Quantity.SPEED) for n in range(6))

    def __init__(self, cluster, controller):
        self.cluster, self.controller, self.tasks, self.health = cluster, controller, {}, {}
        random = np.random.default_rng(0)
        self.values = random.normal(size=(1200, 6)).cumsum(axis=0).astype(np.float32) + 100  # ranges drift
        self.values[random.random(self.values.shape) < 0.05] = np.nan

    def write_partition(self, start=0, stop=1200, columns=range(6)):
        grid = replace(self.grid, start_s=self.grid.get_time_s(start), steps=stop - start)
        return self.write_site(grid, [self.variables[c] for c in columns], self.values[start:stop, columns])

    def write_site(self, grid, variables, values):
        directory = self.cluster.directory / f"site{len(list(self.cluster.directory.iterdir()))}"
        return write_site(directory, grid, variables, np.array(values, np.float32))

    async def start_sites(self, directories, processes=False, config=None, **options):
        for name, directory in directories.items():
            if processes:
                self.cluster.start_site(name, directory)
            else:
                self.health[name] = health = Health()
                access = load_access(config or self.cluster.config)
                job = serve_site(directory, *access, name=name, health=health, **options)
                self.tasks[name] = asyncio.create_task(job)
        await asyncio.to_thread(
            wait_until, lambda: directories.keys() <= set(self.controller.registry.get_names())
        )

    async def match(self, *values, **query):
        return await self.controller.match(*values, **{"deadline_s": 60} | query)

    def get_matches(self, result):
        return [(match["score"], self.grid.step_at(match["time_s"])) for match in result["matches"]]

    def search_reference(self, step, k=10, **options):
        scores, steps = (
            Memory().fit(self.values).search(self.values[step], k, **{"stop": step - 11} | options)
        )
        return list(zip(scores.tolist(), steps.tolist(), strict=True))


@pytest.fixture
async def city(tmp_path, request):
    options = getattr(request, "param", {})
    async with AsyncExitStack() as stack:
        cluster = stack.enter_context(ClusterFixture(tmp_path, **options))
        city = City(cluster, await stack.enter_async_context(cluster.create_controller()))
        yield city
        for task in city.tasks.values():
            task.cancel()
        await asyncio.gather(*city.tasks.values(), return_exceptions=True)
