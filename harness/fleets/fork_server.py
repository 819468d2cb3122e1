"""The fork server loads the code and the map once, so that node processes share those pages.

Standard input carries the pickled configuration, and then stays open as the parent-death pipe. Standard
output carries one JSON line with the nodes' process ids and ports, then one line of text for each node that
exits.
"""

import gc
import json
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from roadword.harness.fleets.bus import BusClient, RpcServer
from roadword.harness.fleets.messages import FleetConfig
from roadword.harness.fleets.node_process import NodeProcess
from roadword.harness.fleets.preloading import preload_node
from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.allocator import trim_heap
from roadword.node.plugins.policy_registry import load_policy
from roadword.node.roads.routing import Router

STDIN, STDOUT, STDERR = 0, 1, 2


class ForkServer:
    def __init__(
        self, directory: Path, config: FleetConfig, key: bytes, create_client: Callable[[int], BusClient]
    ) -> None:
        self._directory, self._config, self._key, self._create_client = directory, config, key, create_client
        self._router = Router(config.roads)
        self._status_fd = os.dup(STDOUT)
        os.dup2(STDERR, STDOUT)  # a user's ranker may print

    def run(self) -> None:
        """Fork every node, write their pids and ports as a status, then write a status per exit."""
        indexes, ports = {}, []
        try:
            self._preloaded = preload_node(self._config, self._router)
            trim_heap()
            gc.freeze()  # garbage collection would write to shared objects and copy their pages
            for index in range(self._config.scenario.node_count):
                with closing(self._create_client(index)) as client:
                    ports.append(client.port)
                    indexes[os.fork() or self._run_node(index, client)] = index
            self._write_status(json.dumps({"pids": list(indexes), "ports": ports}))
        except RoadwordError as error:
            self._write_status(str(error))
        except OSError as error:
            self._write_status(f"cannot start node {len(indexes)}: {error.strerror}; check ulimit -u and RAM")
        while indexes:
            pid, status = os.wait()
            code = os.waitstatus_to_exitcode(status)
            cause = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
            hint = "; the system may be out of memory" if code == -signal.SIGKILL else ""
            self._write_status(f"node {indexes.pop(pid)} (process {pid}) died: {cause}{hint}")

    def _run_node(self, index: int, client: BusClient) -> NoReturn:
        status, config = 1, self._config
        try:
            policy = load_policy(config.policy)  # each process needs its own ONNX session
            process = NodeProcess(config, index, self._router, policy, self._key, self._directory)
            with closing(process):
                client.serve(RpcServer(process.handle_request).handle_packet, STDIN)
            status = 0
        except (RoadwordError, OSError) as error:
            self._write_status(f"node {index} failed: {error}")
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def _write_status(self, line: str) -> None:
        with suppress(BrokenPipeError):  # the harness has exited, and the nodes are exiting
            os.write(self._status_fd, f"{line}\n".encode(errors="replace"))


if __name__ == "__main__":
    with suppress(EOFError, pickle.UnpicklingError), TemporaryDirectory(prefix="roadword-") as directory:
        ForkServer(Path(directory), *pickle.load(sys.stdin.buffer)).run()
