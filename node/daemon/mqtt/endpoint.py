"""A broker's address and credentials, shared by all connections of a process."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import MQTT_CLIENT, MQTT_PASSWORD, MqttConfig, Paths
from roadword.node.daemon.mqtt.connection import Connection
from roadword.node.daemon.mqtt.tls import create_client_context


class Endpoint:
    def __init__(self, config: MqttConfig, paths: Paths) -> None:
        self._config = config
        self._tls = _create_tls_context(config, paths) if config.tls else None
        self._password = paths.read_secret(MQTT_PASSWORD, "the MQTT password") if config.username else None

    @asynccontextmanager
    async def connect(self, client_id: str, persistent: bool) -> AsyncIterator[Connection]:
        """An OSError, also in the `with` block, becomes the cause of a RoadwordError."""
        config = self._config
        port = config.port or (8883 if config.tls else 1883)
        connection = Connection(client_id, persistent, config.username, self._password, self._tls)
        try:
            await connection.open(config.host, port)
            yield connection
        except (OSError, UnicodeError) as error:
            raise RoadwordError(f"broker {config.host}:{port}: {error}") from error
        finally:
            connection.close()

    async def delete_session(self, client_id: str) -> None:
        """Delete the broker's persistent session `client_id` by connecting with a clean session."""
        async with self.connect(client_id, persistent=False):
            pass


def format_client_id(config: MqttConfig, role: str = "") -> str:
    """Return the client id of the session `role`.

    It has no `/`, which Mosquitto denies if a plugin is loaded. No prefix or name contains `:` or `@`.
    """
    return f"{config.prefix}/{config.name}".replace("/", ":") + (role and f"@{role}")


def _create_tls_context(config: MqttConfig, paths: Paths) -> ssl.SSLContext:
    file = paths.resolve_path(config.ca_file) if config.ca_file else None
    try:
        context = create_client_context(file)
        if config.client_certificate:
            context.load_cert_chain(file := paths.get_credential_path(MQTT_CLIENT), password="")
    except OSError as error:
        cause = "not a usable PEM file" if isinstance(error, ssl.SSLError) else error.strerror
        raise RoadwordError(f"{file}: {cause}") from error
    return context
