"""An embedded MQTT broker: amqtt on loopback, in a process that exits when its standard input closes."""

import asyncio
import logging
import os
import socket
import sys
from functools import partial

from roadword.harness.fleets.broker_url import BrokerAddress
from roadword.harness.fleets.subprocesses import start_module
from roadword.harness.fleets.udp import LOOPBACK
from roadword.node.common.errors import RoadwordError, require_extra


class EmbeddedBroker:
    def __init__(self) -> None:
        with require_extra("broker"):
            import amqtt  # noqa: F401
        # The parent owns the socket, so clients can connect before startup and during a restart.
        self._listener = socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN)
        self.address = BrokerAddress(*self._listener.getsockname())
        self._start()

    def restart(self) -> None:
        """Simulate a crash, which loses all connections, subscriptions and messages in flight."""
        self._kill()
        self._start()

    def check_alive(self) -> None:
        """Raise `RoadwordError` if the broker process has exited."""
        if self._process.poll() is not None:
            raise RoadwordError(f"the MQTT broker (process {self.pid}) died")

    def close(self) -> None:
        self._kill()
        self._listener.close()

    def _start(self) -> None:
        descriptor = self._listener.fileno()
        self._process = start_module(__name__, str(descriptor), pass_fds=[descriptor])
        self.pid = self._process.pid

    def _kill(self) -> None:
        self._process.kill()
        self._process.communicate()


async def _serve(listener: socket.socket) -> None:
    from amqtt.broker import Broker

    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    broker = Broker({"listeners": {"default": {"type": "external"}}, "plugins": plugins})
    await broker.start()

    async def accept_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await broker.stream_connected(reader, writer, "default")

    asyncio.get_running_loop().add_reader(sys.stdin, partial(os._exit, 0))
    server = await asyncio.start_server(accept_connection, sock=listener, backlog=socket.SOMAXCONN)
    await server.serve_forever()


if __name__ == "__main__":
    logging.disable()  # amqtt logs every disconnection as an error
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
