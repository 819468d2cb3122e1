"""Removes the persistent sessions that a node no longer uses, so that the broker stops queueing for them."""

import asyncio
import logging

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import MqttConfig
from roadword.node.daemon.mqtt import messages, report_session
from roadword.node.daemon.mqtt.client import MAX_BACKOFF_S, MIN_BACKOFF_S, Handler, MqttClient, Subscription
from roadword.node.daemon.mqtt.connection import ConnectionRejectedError
from roadword.node.daemon.mqtt.endpoint import format_client_id

log = logging.getLogger(__name__)


async def remove_obsolete_sessions(
    config: MqttConfig, main_client: MqttClient, report_handler: Handler
) -> None:
    """Retry until the removal succeeds, or the broker rejects the client id."""
    backoff_s = MIN_BACKOFF_S
    while True:
        await main_client.connected.wait()
        try:
            if not config.take_reports:
                await main_client.endpoint.delete_session(format_client_id(config, report_session.ROLE))
            await _migrate_legacy_session(config, main_client, report_handler)
            return
        except RoadwordError as error:
            if isinstance(error.__cause__, ConnectionRejectedError):
                return
        await asyncio.sleep(backoff_s)
        backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)


async def _migrate_legacy_session(
    config: MqttConfig, main_client: MqttClient, report_handler: Handler
) -> None:
    """Handle the messages queued for the client id of Roadword 0.3, and then delete that session."""
    client_id, topic = f"{config.prefix}/{config.name}", messages.format_reports_topic(config.prefix)
    subscriptions = dict(main_client.subscriptions)
    if config.take_reports:
        subscriptions[topic] = Subscription(report_handler, None)
    async with main_client.endpoint.connect(client_id, persistent=True) as connection:
        if connection.session_present:
            dispatcher = asyncio.create_task(main_client.dispatch_messages(connection, subscriptions))
            dispatcher.add_done_callback(lambda _: connection.close())
            try:
                await connection.unsubscribe([topic, *main_client.subscriptions, *main_client.unused_filters])
                await connection.wait_until_drained(config.prefix)
            finally:
                dispatcher.cancel()
                await asyncio.gather(dispatcher, return_exceptions=True)
            log.info("mqtt: drained %d messages from session %s", connection.received_count, client_id)
    await main_client.endpoint.delete_session(client_id)
