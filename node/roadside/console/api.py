"""The console's routes, backed by an advisor service in this process or another. See docs/api.md."""

from pathlib import Path

import msgspec
from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from roadword.node.advisor.history.events import EventConflictError
from roadword.node.daemon.web.api import create_json_response
from roadword.node.daemon.web.static_files import get_page_routes
from roadword.node.roadside.service import messages as m
from roadword.node.roadside.service.event_form import EventForm

ASSETS = Path(__file__).parent / "assets"


class ConsoleInfo(Struct):
    """The settings that the page loads before any other request."""

    name: str
    at: str | None = None  # the initial time; None for now
    has_node: bool = msgspec.field(default=False, name="unit")  # and so a map, sensor mappings and a status
    linked: bool = False  # to other sites
    site: str | None = None  # this site's name


def get_console_routes(call: m.RequestHandler, info: ConsoleInfo) -> list[BaseRoute]:
    """Return the routes of the page and of the API, whose requests are validated and passed to `call`."""

    def create_route(path: str, method: str, request_type: type[m.Request]) -> Route:
        async def handle_request(request: Request) -> Response:
            try:
                body = await request.body() or b"{}"
                fields = dict(request.query_params) if method == "GET" else msgspec.json.decode(body)
                message = msgspec.convert(fields, request_type, strict=False)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                raise HTTPException(400, str(error)) from error
            try:
                return create_json_response(await call(message))
            except EventConflictError as error:
                raise HTTPException(409, str(error)) from error

        return Route(f"/api/{path}", handle_request, methods=[method])

    async def get_info(request: Request) -> Response:
        return create_json_response(info)

    return [
        *get_page_routes(ASSETS),
        Route("/api/console", get_info),
        create_route("advice", "GET", m.OverviewRequest),
        create_route("chart", "POST", m.ChartRequest),
        create_route("events", "POST", EventForm),
        create_route("events", "GET", m.LogRequest),
        create_route("events/delete", "POST", m.DeleteEventRequest),
        create_route("events/restore", "POST", m.RestoreEventRequest),
        create_route("sites", "POST", m.SitesRequest),
        create_route("match", "POST", m.MatchRequest),
        create_route("impact", "POST", m.ImpactRequest),
    ]
