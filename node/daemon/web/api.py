"""The HTTP API of docs/api.md. Handlers are coroutines, so they run on the node's thread."""

import math
from typing import Any, Protocol

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.clock import DeviceClock
from roadword.node.daemon.destination import Point, StopList
from roadword.node.daemon.gps.position_sources import PositionSource, PositionState
from roadword.node.daemon.node_driver import NodeDriver
from roadword.node.daemon.node_factory import NodeFactory
from roadword.node.daemon.trip import Trip
from roadword.node.daemon.web import geojson, guidance
from roadword.node.daemon.web.static_files import ASSETS, get_page_routes
from roadword.node.roads.geojson import Json


class DeviceView(Protocol):
    """The part of a Device that the API uses."""

    clock: DeviceClock
    driver: NodeDriver
    trip: Trip
    factory: NodeFactory
    position_source: PositionSource

    def get_status(self) -> dict[str, Any]: ...
    def get_position_state(self) -> PositionState: ...


def create_json_response(value: object, status: int = 200, media_type: str = "application/json") -> Response:
    """Return an HTTP response with `value` encoded as JSON and the code `status`."""
    return Response(msgspec.json.encode(value), status, media_type=media_type)


def create_app(routes: list[BaseRoute]) -> Starlette:
    """Return an app that serves `routes`. Errors become `{"error": ...}`; a RoadwordError has status 422."""

    async def handle_error(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            response = create_json_response({"error": error.detail}, error.status_code)
            response.headers.update(error.headers or {})
            return response
        return create_json_response({"error": str(error)}, 422 if isinstance(error, RoadwordError) else 400)

    error_types = (HTTPException, RoadwordError, ClientDisconnect)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(error_types, handle_error))


def create_geojson_response(value: Json) -> Response:
    """Return an HTTP response with the GeoJSON `value`."""
    return create_json_response(value, media_type="application/geo+json")


class Api:
    def __init__(self, device: DeviceView) -> None:
        self._device = device

    def get_routes(self) -> list[BaseRoute]:
        return [
            *get_page_routes(ASSETS),
            Route("/api/destination", self.handle_destination, methods=["GET", "PUT", "DELETE"]),
            Route("/api/stops", self.handle_stops, methods=["GET", "PUT"]),
            Route("/api/route", self.get_route),
            Route("/api/search", self.search_streets),
            Route("/api/labels", self.get_labels),
            *self.get_node_routes(),
        ]

    def get_node_routes(self) -> list[BaseRoute]:
        """Return the routes that every role serves."""
        return [
            Route("/metrics", self.get_metrics),
            Route("/api/status", self.get_status),
            Route("/api/position", self.get_position),
            Route("/api/estimates", self.get_estimates),
            Route("/api/reports", self.get_reports),
            Route("/api/roads", self.get_roads),
            Route("/api/applications/{name}", self.handle_application, methods=["GET", "POST"]),
        ]

    async def get_metrics(self, request: Request) -> Response:
        from roadword.node.daemon.web.metrics import CONTENT_TYPE, render_metrics

        return Response(render_metrics(self._device.get_status()), media_type=CONTENT_TYPE)

    async def get_status(self, request: Request) -> Response:
        return create_json_response(self._device.get_status())

    async def get_position(self, request: Request) -> Response:
        return create_geojson_response(geojson.build_position(self._device.position_source.fix))

    async def handle_destination(self, request: Request) -> Response:
        trip = self._device.trip
        if request.method == "PUT":
            trip.set_point(await _decode_body(request, Point, '{"lat": 41.88, "lon": -87.63}'))
        elif request.method == "DELETE":
            trip.set_point(None)
        return create_geojson_response(guidance.build_destination(trip))

    async def handle_stops(self, request: Request) -> Response:
        device = self._device
        if request.method == "PUT":
            body = await _decode_body(request, StopList, '{"stops": [{"lat": 41.88, "lon": -87.63}]}')
            device.trip.set_stops(body.stops)
            device.driver.handle_timer()  # plans the first leg, whose time is in the response
        return create_geojson_response(
            guidance.build_stops(
                device.trip, device.driver.node, device.clock.now(), device.get_position_state()
            )
        )

    async def get_route(self, request: Request) -> Response:
        device = self._device
        return create_geojson_response(
            guidance.build_route(
                device.trip, device.driver.node, device.clock.now(), device.get_position_state()
            )
        )

    async def search_streets(self, request: Request) -> Response:
        if (query := request.query_params.get("q")) is None:
            raise HTTPException(400, "the parameter q is missing, as in /api/search?q=Main+Street")
        device = self._device
        return create_geojson_response(
            guidance.build_search_results(device.factory.geometry, query, device.position_source.fix)
        )

    async def get_labels(self, request: Request) -> Response:
        return create_geojson_response(
            guidance.build_labels(self._device.factory.geometry, get_bbox(request))
        )

    async def get_estimates(self, request: Request) -> Response:
        return create_geojson_response(geojson.build_estimates(self._device.driver.node))

    async def get_reports(self, request: Request) -> Response:
        device = self._device
        names = {
            kind: name
            for name, application in device.factory.applications.items()
            for kind in application.kinds
        }
        return create_geojson_response(geojson.build_reports(device.driver.node, device.clock.now(), names))

    async def handle_application(self, request: Request) -> Response:
        """Pass a POST's body to the application, or return its output for a GET."""
        device, name, body = self._device, request.path_params["name"], await request.body()
        if name not in device.factory.applications:
            raise HTTPException(404, f"no application is named {name!r}; add it under [node.applications]")
        if request.method != "POST":
            output = device.driver.node.get_output(device.clock.now(), name)
            try:
                return create_json_response(output)
            except (TypeError, msgspec.EncodeError) as error:
                raise HTTPException(500, f"the output of {name!r} is not JSON: {error}") from error
        try:
            data = msgspec.json.decode(body)
            msgspec.msgpack.encode(data)  # a recording cannot store integers beyond 64 bits
        except (msgspec.DecodeError, UnicodeError, RecursionError, OverflowError) as error:
            raise HTTPException(400, f"the body is not valid JSON: {error}") from error
        device.driver.schedule_timer()  # it fires after this handler, also if the input is rejected
        device.driver.node.send_input(device.clock.now(), name, data)
        return create_json_response({})

    async def get_roads(self, request: Request) -> Response:
        return create_geojson_response(geojson.build_roads(self._device.factory.geometry, get_bbox(request)))


async def _decode_body[Body](request: Request, body_type: type[Body], example: str) -> Body:
    try:
        return msgspec.json.decode(await request.body(), type=body_type, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HTTPException(400, f"expected a body like {example}: {error}") from error


def get_bbox(request: Request) -> geojson.Box | None:
    """Return the query parameter `bbox` of `request`, if it has one."""
    if not (text := request.query_params.get("bbox")):
        return None
    try:
        bbox = tuple(map(float, text.split(",", 4)))
    except ValueError:
        bbox = ()
    if len(bbox) != 4 or not all(map(math.isfinite, bbox)):
        raise HTTPException(400, f"bbox must be west,south,east,north in degrees, not {text[:100]!r}")
    return bbox
