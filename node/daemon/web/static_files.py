"""Routes for the static files of the vehicle's page and the console."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

ASSETS = Path(__file__).parent / "assets"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


def get_page_routes(page_directory: Path) -> list[BaseRoute]:
    """Return routes for the shared files in `ASSETS` and those in `page_directory`, which override them."""
    files = {
        f"/{file.relative_to(directory).as_posix()}": file
        for directory in (ASSETS, page_directory)
        for file in directory.rglob("*")
        if file.suffix in _MEDIA_TYPES
    }
    files["/"] = page_directory / "index.html"
    return [_create_file_route(url, file) for url, file in files.items()]


def _create_file_route(url: str, file: Path) -> Route:
    async def send_file(request: Request) -> Response:
        return Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix])

    return Route(url, send_file)
