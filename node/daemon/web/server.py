"""Serves an ASGI app behind AuthMiddleware, as one task of a daemon."""

import asyncio
import errno
import logging
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import HTTP_SERVER, HTTP_TOKEN, HttpConfig, Paths
from roadword.node.daemon.web.auth_middleware import AuthMiddleware

MIN_TOKEN_CHARACTERS = 16
MAX_CONNECTIONS = 64
_IP_FREEBIND = 15


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the daemon handles them


class WebServer:
    """The constructor validates the token and the certificate; `listen` binds, and `run` serves."""

    def __init__(self, app: ASGIApp, config: HttpConfig, paths: Paths) -> None:
        self._address = config.get_address()
        self._settings = uvicorn.Config(
            AuthMiddleware(app, _read_token(paths) if config.needs_token else None),
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",  # malformed requests must not fill the journal
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=1,
        )
        self._settings.load()
        if config.tls:
            self._settings.ssl = _create_tls_context(paths)

    def listen(self, port: int | None = None) -> socket.socket:
        """Return a listening socket on the configured address. `port` overrides the configured port."""
        host, port = self._address[0], self._address[1] if port is None else port
        listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)  # the address may be assigned later
            # Otherwise a response's body waits for the acknowledgement of its headers.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            listener.bind((host, port))
            listener.listen()
        except OSError as error:
            listener.close()
            hint = "; choose another address or port" if error.errno == errno.EADDRINUSE else ""
            raise RoadwordError(f"cannot listen for HTTP on {host}:{port}: {error.strerror}{hint}") from error
        return listener

    async def run(self, listener: socket.socket) -> None:
        """Serve HTTP on the socket `listener` until cancelled."""
        server = _Server(self._settings)
        server_task = asyncio.create_task(server.serve([listener]))
        try:
            await asyncio.shield(server_task)
        finally:
            # Otherwise each request that the shutdown interrupts is logged with a traceback.
            logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
            server.should_exit = True
            await asyncio.wait([server_task])


def _read_token(paths: Paths) -> str:
    token = paths.read_secret(HTTP_TOKEN, "the token that these [http] settings require").strip()
    if len(token) < MIN_TOKEN_CHARACTERS:
        raise RoadwordError(
            f"{paths.get_secret_path(HTTP_TOKEN)}: the token needs {MIN_TOKEN_CHARACTERS} characters or more"
        )
    return token


def _create_tls_context(paths: Paths) -> ssl.SSLContext:
    context, file = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), paths.get_credential_path(HTTP_SERVER)
    try:
        context.load_cert_chain(file, password="")
    except OSError as error:
        raise RoadwordError(f"{file}: must contain the certificate and its private key, as PEM") from error
    return context
