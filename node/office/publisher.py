"""Publishes the manifest and the update files on the broker, as retained messages."""

import asyncio
import secrets
from pathlib import Path

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import MqttConfig, Paths
from roadword.node.daemon.mqtt import messages
from roadword.node.daemon.mqtt.connection import Connection
from roadword.node.daemon.mqtt.endpoint import Endpoint
from roadword.node.daemon.mqtt.file_transfer import list_chunk_topics, upload_file
from roadword.node.office.registry import Registry, lock_registry, read_registry
from roadword.node.office.rollout import get_files_directory
from roadword.node.security.encryption import Keyring
from roadword.node.security.manifest import UpdateFile, decode_manifest

READ_BACK_TIMEOUT_S = 10


def create_client_id() -> str:
    """Return a random id, so that commands and `serve` do not disconnect each other."""
    return f"roadword-{secrets.token_hex(6)}"


async def publish_office(config: MqttConfig, paths: Paths, with_files: bool) -> int:
    """Publish the current manifest, and with `with_files` its files. Return the manifest's version."""
    async with Endpoint(config, paths).connect(create_client_id(), persistent=False) as connection:
        version = 0
        # If another command has issued a manifest meanwhile, this one may have overwritten its pages.
        while (registry := read_registry(paths)).version != version:
            version = registry.version
            await _publish_manifest(connection, config.prefix, registry)
        if with_files:
            # Deletion comes first, so that the upload restores a file that another command has added again.
            await _delete_unused_files(connection, config.prefix, paths)
            for file in _list_files(read_registry(paths)).values():
                await upload_file(connection, config.prefix, file, get_files_directory(paths) / file.sha256)
    return version


async def _publish_manifest(connection: Connection, prefix: str, registry: Registry) -> None:
    authority = registry.authority
    transport = Keyring([authority.transport_key])
    for index, page in enumerate(decode_manifest(authority.public_key, registry.manifest).signed_pages):
        topic = messages.format_manifest_topic(prefix, index)
        await connection.publish(topic, transport.seal_bytes(page, topic.encode()), 1, True)
    # A broker also acknowledges a message that its ACL drops, so check that the last page is delivered.
    await connection.subscribe(topic, qos=0)
    try:
        async with asyncio.timeout(READ_BACK_TIMEOUT_S):
            await connection.publish(topic, payload := transport.seal_bytes(page, topic.encode()), 1, True)
            while all(message.payload != payload for message in await connection.receive_batch()):
                pass
    except TimeoutError as error:
        raise RoadwordError(f"the broker dropped {topic}; let the office read and write it") from error
    await connection.unsubscribe([topic])


async def _delete_unused_files(connection: Connection, prefix: str, paths: Paths) -> None:
    """Delete a file after its chunks, so that the next call finishes an interrupted deletion."""

    def is_unused(path: Path) -> bool:
        return path.exists() and path.name not in _list_files(read_registry(paths))

    for path in sorted(get_files_directory(paths).glob("[0-9a-f]" * 64)):
        with lock_registry(paths):  # a command stores a file before the registry names it
            topics = list_chunk_topics(prefix, path.name, path.stat().st_size) if is_unused(path) else []
        for topic in topics:
            await connection.publish(topic, b"", 1, True)
        with lock_registry(paths):
            if topics and is_unused(path):
                path.unlink()


def _list_files(registry: Registry) -> dict[str, UpdateFile]:
    updates = registry.rollout.canary, registry.rollout.stable
    return {file.sha256: file for update in updates for file in update.files.values()}
