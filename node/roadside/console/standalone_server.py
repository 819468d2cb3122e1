"""Serves the console of a site without a node."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from roadword.node.advisor.history import Site
from roadword.node.common.errors import RoadwordError
from roadword.node.common.toml_file import convert_settings
from roadword.node.daemon.config import HttpConfig, Paths, find_paths, is_loopback, read_config_tables
from roadword.node.daemon.monitoring.health import Health
from roadword.node.daemon.web.api import create_app
from roadword.node.daemon.web.server import WebServer
from roadword.node.roadside.console.api import ConsoleInfo, get_console_routes
from roadword.node.roadside.controller import SITES_KEY, load_access
from roadword.node.roadside.service.advisor_service import open_advisor_service


class _HttpSection(Struct):
    http: HttpConfig = field(default_factory=HttpConfig)


def describe_console(site: Site, at: str | None, config: Path | None) -> ConsoleInfo:
    """Return the page's settings for `site`, with the initial time `at` and the file `config`."""
    info = ConsoleInfo(
        site.directory.resolve().name, site.grid.format(site.resolve_time_s(at)) if at else None
    )
    if config and "mqtt" in read_config_tables(config):
        mqtt, paths = load_access(config)
        return replace(info, linked=paths.get_credential_path(SITES_KEY).exists(), site=mqtt.name)
    return info


async def serve_console(
    directory: Path,
    info: ConsoleInfo,
    host: str,
    ports: list[int],
    config: Path | None,
    on_ready: Callable[[str], object],
) -> None:
    """Serve the site in `directory` on the first free one of `ports`, until SIGTERM or SIGINT.

    The file `config` locates the secrets. `on_ready` receives the URL.
    """
    if not (config or is_loopback(host)):
        raise RoadwordError(f"--host {host} is not loopback, so it needs --config and secrets/http.token")
    paths = find_paths(config) if config else Paths(directory, directory, directory)
    defaults = (
        convert_settings(read_config_tables(config), _HttpSection, config).http if config else HttpConfig()
    )
    host = f"[{host.strip('[]')}]" if ":" in host else host
    http = convert_settings(
        {"listen": host, "require_token": defaults.require_token, "tls": defaults.tls}, HttpConfig, "--host"
    )
    async with open_advisor_service(directory, config if info.linked else None, Health()) as service:
        server = WebServer(create_app(get_console_routes(service.call, info)), http, paths)
        for port in ports[:-1]:
            with suppress(RoadwordError):
                listener = server.listen(port)
                break
        else:
            listener = server.listen(ports[-1])
        with listener:
            task = asyncio.create_task(server.run(listener))
            for signal_number in signal.SIGTERM, signal.SIGINT:
                asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
            on_ready(f"{'https' if http.tls else 'http'}://{host}:{listener.getsockname()[1]}/")
            with suppress(asyncio.CancelledError):
                await task
