"""Appends a node's training examples to a file. A full or failing file only causes a warning."""

import secrets
from contextlib import suppress

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import ExamplesConfig, Paths
from roadword.node.daemon.monitoring.health import Health
from roadword.node.gossip.example_labeler import ExamplesLabelled
from roadword.node.training_data import ExampleWriter
from roadword.node.vehicle import Output


class TrainingDataSink:
    def __init__(
        self, config: ExamplesConfig, features: list[str], goal: str, paths: Paths, health: Health
    ) -> None:
        self._path = paths.state / config.file  # the only directory that the service may write to
        self._health = health
        self._group = secrets.randbits(48)  # assigns one run's examples to one fold; identifies no vehicle
        self._writer: ExampleWriter | None = None
        try:
            self._writer = ExampleWriter(self._path, features, goal, round(config.max_mb * 1e6))
        except OSError as error:
            self._stop_writing(error.strerror)
        except RoadwordError as error:
            if not isinstance(error.__cause__, OSError):  # an incompatible file is a configuration error
                raise
            self._stop_writing(error.__cause__.strerror)

    def handle_events(self, output: Output) -> None:
        """Write the labelled examples in `output`. An I/O error or the size limit stops writing."""
        batches = [event.batch for event in output.events if isinstance(event, ExamplesLabelled)]
        if self._writer and batches:
            try:
                for matrix, labels in batches:
                    self._writer.write(matrix, labels, self._group)
                if self._writer.full:
                    self._stop_writing("it has reached examples.max_mb")
            except OSError as error:
                self._stop_writing(error.strerror)

    def close(self) -> None:
        if self._writer:
            with suppress(OSError):
                self._writer.close()
        self._writer = None

    def _stop_writing(self, cause: str | None) -> None:
        self._health.set_warning("examples", f"no longer writing {self._path}: {cause}")
        self.close()
