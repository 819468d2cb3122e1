"""`Controller`: queries all sites concurrently, and merges their responses into one result."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from roadword.node.advisor.history import TimeGrid
from roadword.node.aura.validation import validate_integer
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import MqttConfig, Paths
from roadword.node.daemon.monitoring.health import Health
from roadword.node.roadside.controller import merging
from roadword.node.roadside.controller import messages as m
from roadword.node.roadside.controller.global_binning import (
    GlobalBinning,
    UnknownVariableError,
    compute_global_binning,
    create_numeric_binning,
)
from roadword.node.roadside.controller.scatter_gather import MALFORMED_RESPONSE, CallContext, ScatterGather
from roadword.node.roadside.controller.site_registry import decode_catalogue
from roadword.node.roadside.controller.time_resolution import (
    TimeArgument,
    get_latest_common_time_s,
    resolve_time_s,
)
from roadword.node.roadside.controller.transport import SiteTransport, validate_site_name

type Record = dict[str, Any]

DEADLINE_S = 5.0
EXCLUSION_ZONE_S = 3600  # steps this close to a query are trivially similar, and are excluded
HORIZONS_S = (900, 1800, 3600)
EPISODE_SEPARATION_S = 3 * 3600  # between two episodes of a problem


class Controller:
    """An async context manager that connects in the background. Calls may overlap.

    Times are Unix seconds, or ISO 8601 text in the sites' time zone. Results are JSON-serializable.
    """

    def __init__(self, mqtt: MqttConfig, paths: Paths, health: Health | None = None) -> None:
        self._health = health or Health()
        self._transport = SiteTransport(mqtt, paths, self._health)
        self._rpc = ScatterGather(self._transport)
        self.registry = self._rpc.registry
        self._synchronized_connection = 0  # the connection whose retained announcements have all arrived
        self._cached_binning: tuple[object, GlobalBinning] | None = None

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._transport.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.wait([self._task], timeout=1)

    async def sites(self, deadline_s: float = DEADLINE_S) -> Record:
        """Return the extent of each site that responds within `deadline_s` seconds."""
        context = await self._start_call((), deadline_s)
        await self._fetch_catalogues(context, context.sites, is_last=True)
        summaries = [
            {
                "site": site,
                "variables": len(c.names),
                "steps": c.grid.steps,
                "step_s": c.grid.step_s,
                "from": c.grid.format(c.grid.start_s) if c.grid.steps else None,
                "to": c.grid.format(c.grid.end_s) if c.grid.steps else None,
            }
            for site in context.sites
            if site not in context.missing and (c := self.registry.entries[site].catalogue)
        ]
        return {"sites": summaries, **context.get_summary()}

    async def match(
        self,
        values: Mapping[str, float | str | None] | None = None,
        *,
        at: TimeArgument | None = None,
        sensors: Sequence[str] = (),
        k: int = 10,
        since: TimeArgument | None = None,
        until: TimeArgument | None = None,
        sites: Sequence[str] = (),
        deadline_s: float = DEADLINE_S,
    ) -> Record:
        """Return the `k` steps most similar to `values` (by variable name), or to the readings `at` a time.

        The default is the latest readings. `sensors` restricts the query to those sensors or variables.
        Readings match steps up to an hour before their own time, unless `until` is set.
        """
        k = validate_integer("k", k, 1, m.MAX_K)
        if values is not None and at is not None:
            raise RoadwordError("`values` and `at` are mutually exclusive")
        if not self._cached_binning:  # load the JIT kernels before the deadline starts
            await asyncio.to_thread(_load_kernels)
        context = await self._start_call(sites, deadline_s)
        binning = await self._get_binning(context)
        if not binning:
            empty: Record = {"at": None, "variables": 0, "matches": [], "answered": []}
            return empty | {"left_out": [], "duplicated": []} | context.get_summary()
        grids = [catalogue.grid for catalogue in binning.catalogues.values()]
        grid = TimeGrid(grids[0].start_s % grids[0].step_s, grids[0].step_s, 0, grids[0].timezone)
        step, start, stop = 0, 0, m.MAX_STEP
        try:
            mask = binning.select_variables(sensors)
            if values is not None:
                bins = np.where(mask, binning.encode(values), m.MISSING).astype(np.uint8)
        except UnknownVariableError as error:
            raise context.create_error(error) from None
        if values is None:
            step = grid.step_at(get_latest_common_time_s(grids) if at is None else resolve_time_s(at, grids))
            stop = grid.step_at(grid.get_time_s(step) - EXCLUSION_ZONE_S) + 1
            bins = await self._fetch_query_bins(context, binning, mask, step)
        if since is not None:
            start = grid.step_at(resolve_time_s(since, grids) - 1) + 1
        if until is not None:
            stop = grid.step_at(resolve_time_s(until, grids)) + 1
        if since is not None and start >= stop:
            raise RoadwordError(f"no step lies from {since} to {grid.format(grid.get_time_s(stop - 1))}")
        if (bins == m.MISSING).all() and not context.missing:
            raise RoadwordError("there is nothing to match: no values, or no readings at that time")

        requests = binning.create_search_requests(bins, step, k, start, stop)
        responses = await self._rpc.run_round(
            context, requests, m.SearchResponse, is_last=True, specs=binning.specs
        )
        for site, response in list(responses.items()):
            if not merging.is_valid_response(requests[site], response):
                del responses[site]
                context.missing[site] = MALFORMED_RESPONSE
        scores, steps = await asyncio.to_thread(merging.merge_responses, requests, responses, k)
        variable_count = int((bins < m.BIN_COUNT).sum()) + sum(r.local_count for r in responses.values())
        matches = [
            _format_time(grid, grid.get_time_s(match))
            | {"score": score, "similarity": round(score / max(variable_count * m.MAX_VARIABLE_SCORE, 1), 4)}
            for score, match in zip(scores.tolist(), steps.tolist(), strict=True)
        ]
        duplicated, names = np.flatnonzero(binning.duplicated & (bins != m.MISSING)), list(binning.indices)
        return {
            "at": None if values is not None else grid.format(grid.get_time_s(step)),
            "variables": variable_count,
            "matches": matches,
            "answered": sorted(responses),
            "left_out": [{"variable": name, "reason": text} for name, text in binning.incomparable.items()],
            "duplicated": [names[index] for index in duplicated],
            **context.get_summary(),
        }

    async def impact(
        self,
        site: str,
        *,
        at: TimeArgument | None = None,
        sensors: Sequence[str] = (),
        k: int = 10,
        horizons_s: Sequence[int] = HORIZONS_S,
        deadline_s: float = DEADLINE_S,
    ) -> Record:
        """Return the effects at other sites, `horizons_s` after up to `k` episodes of `site`'s problem."""
        k = validate_integer("k", k, 1, m.MAX_EPISODES)
        horizons = sorted({validate_integer("horizons_s", h, 1, m.MAX_HORIZON_S) for h in horizons_s})
        validate_integer("the number of horizons", len(horizons), 1, m.MAX_HORIZONS)
        context = await self._start_call((), deadline_s)
        if site not in context.sites:
            raise RoadwordError(f"no site is named {site!r}; there are {', '.join(map(repr, context.sites))}")
        await self._fetch_catalogues(context, self.registry.find_outdated_sites([site]))
        result: Record = {"site": site, "at": None, "problem": [], "episodes": [], "impacts": []}
        if site in context.missing or not (catalogue := self.registry.entries[site].catalogue):
            return result | context.get_summary()
        grid = catalogue.grid
        at_s = resolve_time_s(grid.end_s if at is None else at, [grid])
        request = m.FindEpisodesRequest(at_s, list(sensors), k, max(EPISODE_SEPARATION_S, horizons[-1]))
        result["at"] = grid.format(at_s)
        responses = await self._rpc.run_round(context, {site: request}, m.FindEpisodesResponse)
        if history := responses.get(site):
            result["problem"] = msgspec.to_builtins(history.problem)
            result["episodes"] = [
                _format_time(grid, t) | {"similarity": score} for t, score in history.episodes
            ]
        if history and history.episodes:
            effects_request = m.GetEffectsRequest([time_s for time_s, _ in history.episodes], horizons, at_s)
            others = {other: effects_request for other in context.sites if other != site}
            effects = await self._rpc.run_round(context, others, m.GetEffectsResponse, is_last=True)
            result["impacts"] = [
                {"site": other, "episodes": r.episodes, "effects": msgspec.to_builtins(r.effects)}
                for other, r in sorted(effects.items(), key=lambda pair: -len(pair[1].effects))
            ]
        return result | context.get_summary()

    async def forget(self, site: str, deadline_s: float = DEADLINE_S) -> None:
        """Remove `site` from every controller's registry, until it announces itself again."""
        if site not in (await self._start_call((), deadline_s)).sites:
            raise RoadwordError(f"no site is named {site!r}")
        ticket = entry.announcement.ticket if (entry := self.registry.entries.get(site)) else b""
        await self._transport.announce_site(site, m.Announcement("forgotten", ticket, b""))
        self._synchronized_connection = 0
        await self._synchronize_registry(deadline_s)

    async def _start_call(self, sites: Sequence[str], deadline_s: float) -> CallContext:
        if not 0 < deadline_s <= m.MAX_DEADLINE_S:
            raise RoadwordError(f"the deadline must be in (0, {m.MAX_DEADLINE_S}] seconds, not {deadline_s}")
        now_s = asyncio.get_running_loop().time()
        await self._synchronize_registry(deadline_s)
        names = sorted(set(map(validate_site_name, sites))) or self.registry.get_names()
        missing = {name: reason for name in names if (reason := self.registry.get_unavailable_reason(name))}
        return CallContext(now_s, now_s + deadline_s, names, missing)

    async def _synchronize_registry(self, deadline_s: float) -> None:
        try:
            async with asyncio.timeout(deadline_s):
                await self._transport.connected.wait()
                if self._synchronized_connection != (connection := self._transport.connection_count):
                    await self._rpc.wait_for_echo()
                    self._synchronized_connection = connection
        except TimeoutError:
            default = "the broker delivered no message in time; may this account use the topics under sites/?"
            error = self._health.warnings.get("mqtt", default)
            raise RoadwordError(error.removesuffix("; trying again")) from None

    async def _fetch_catalogues(
        self, context: CallContext, sites: Sequence[str], is_last: bool = False
    ) -> None:
        requests = dict.fromkeys(sites, m.GetCatalogueRequest())
        responses = await self._rpc.run_round(context, requests, m.GetCatalogueResponse, is_last=is_last)
        for site, response in responses.items():
            entry = self.registry.entries[site]
            try:
                entry.catalogue = await asyncio.to_thread(decode_catalogue, response)
                entry.catalogue_digest = m.compute_digest(response.compressed)
            except m.MessageRejectedError as error:
                context.missing[site] = f"it sent {error}"

    async def _get_binning(self, context: CallContext) -> GlobalBinning | None:
        """Return the binning. A missing site's last catalogue is included, so that the bins stay constant."""
        if not context.sites:
            raise RoadwordError("no site has announced itself; start one with `roadword match serve`")
        await self._fetch_catalogues(context, self.registry.find_outdated_sites(context.sites))
        entries = {site: e for site in context.sites if (e := self.registry.entries.get(site))}
        catalogues = {site: c for site, e in entries.items() if (c := e.catalogue) and c.names and c.steps}
        if not catalogues:
            return None
        cache_key = [(site, entries[site].catalogue_digest) for site in catalogues]
        if not self._cached_binning or self._cached_binning[0] != cache_key:
            self._cached_binning = cache_key, await asyncio.to_thread(compute_global_binning, catalogues)
        return self._cached_binning[1]

    async def _fetch_query_bins(
        self, context: CallContext, binning: GlobalBinning, mask: NDArray[np.bool_], step: int
    ) -> NDArray[np.uint8]:
        """Return the query for `step`. A site sends a reading's bin only if another site has the variable."""
        bins, requests = np.full(len(mask), m.MISSING, np.uint8), {}
        for site, columns in binning.columns.items():
            if step in binning.catalogues[site].steps:
                shared = binning.site_counts[columns] > 1
                bins[columns[mask[columns] & ~shared]] = m.LOCAL
                if (requested := mask[columns] & shared).any():
                    query = np.where(requested, m.LOCAL, m.MISSING).astype(np.uint8).tobytes()
                    requests[site] = m.GetBinsRequest(
                        spec_digest=binning.digests[site], bins=query, step=step
                    )
        responses = await self._rpc.run_round(context, requests, m.GetBinsResponse, specs=binning.specs)
        for site, response in responses.items():
            columns, received = binning.columns[site], np.frombuffer(response.bins, np.uint8)
            if len(received) == len(columns):
                is_new = (received < m.BIN_COUNT) & (bins[columns] == m.MISSING)
                bins[columns[is_new]] = received[is_new]
            else:
                context.missing[site] = MALFORMED_RESPONSE
        return bins


def _load_kernels() -> None:
    create_numeric_binning(np.zeros((2, 1), np.float32)).encode([0.0])


def _format_time(grid: TimeGrid, time_s: int) -> Record:
    return {"time": grid.format(time_s), "time_s": time_s}
