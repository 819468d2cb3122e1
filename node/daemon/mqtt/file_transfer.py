"""Moves an update's files through the broker, as retained chunks, so the office need not be online."""

import asyncio
import os
from pathlib import Path

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.mqtt.connection import Connection
from roadword.node.gossip.frames import InvalidFrameError
from roadword.node.security.encryption import Keyring
from roadword.node.security.manifest import UpdateFile

CHUNK_BYTES = 30_000  # within the shipped broker's max_packet_size
WINDOW_CHUNKS = 4  # a link of 50 kbit/s delivers them within the connection's timeout
CHUNK_TIMEOUT_S = 60


def list_chunk_topics(prefix: str, sha256: str, size: int) -> list[str]:
    """Return the topic of each chunk of the file with this `sha256` and `size`."""
    return [f"{prefix}/files/{sha256}/{index}" for index in range(-(-size // CHUNK_BYTES))]


async def upload_file(connection: Connection, prefix: str, file: UpdateFile, path: Path) -> None:
    """Publish the content of `path` as the chunks of `file`."""
    keyring, topics = Keyring([file.key]), list_chunk_topics(prefix, file.sha256, file.size)
    with path.open("rb") as stream:
        for start in range(0, len(topics), WINDOW_CHUNKS):
            payloads = {
                topic: keyring.seal_bytes(stream.read(CHUNK_BYTES), topic.encode())
                for topic in topics[start : start + WINDOW_CHUNKS]
            }
            await asyncio.gather(*(connection.publish(*message, 1, True) for message in payloads.items()))


async def download_file(connection: Connection, prefix: str, file: UpdateFile, path: Path) -> None:
    """Append to `path` the chunks of `file` that it lacks. The caller verifies the hash."""
    keyring, topics = Keyring([file.key]), list_chunk_topics(prefix, file.sha256, file.size)
    with path.open("ab", buffering=0) as stream:
        first_index = os.fstat(stream.fileno()).st_size // CHUNK_BYTES
        stream.truncate(first_index * CHUNK_BYTES)
        for start in range(first_index, len(topics), WINDOW_CHUNKS):
            window = topics[start : start + WINDOW_CHUNKS]
            stream.write(b"".join(await _receive_chunks(connection, keyring, window)))


async def _receive_chunks(connection: Connection, keyring: Keyring, topics: list[str]) -> list[bytes]:
    if not all(await asyncio.gather(*(connection.subscribe(topic, qos=0) for topic in topics))):
        raise RoadwordError(f"the broker refuses a subscription to {topics[0]}")
    chunks: dict[str, bytes] = {}
    while missing_topics := [topic for topic in topics if topic not in chunks]:
        try:
            batch = await asyncio.wait_for(connection.receive_batch(), CHUNK_TIMEOUT_S)
            for message in batch:
                if message.topic in topics:
                    chunks[message.topic] = keyring.open_bytes(bytes(message.payload), message.topic.encode())
        except (TimeoutError, InvalidFrameError) as error:
            hint = "check its ACL, and run `roadword fleet publish`"
            raise RoadwordError(f"the broker delivers no valid {missing_topics[0]}; {hint}") from error
    await connection.unsubscribe(topics)
    return [chunks[topic] for topic in topics]
