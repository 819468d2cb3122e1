import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.vehicle_fixture import SAMPLES, read_stored_outbox

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.mqtt.outbox import Outbox
from roadword.node.gossip.reports import Report

REPORTS = [Report(2**64 - n, n, 1_700_000_000, 300) for n in range(1, 8)]


def test_outbox_retains_newest_undelivered_reports(tmp_path):
    with closing(Outbox(tmp_path / "outbox", 4)) as outbox:
        outbox.add_reports(REPORTS[:3])
        outbox.save()
        batch = outbox.get_newest(2)
        outbox.add_reports(REPORTS[3:])  # evicts the two that are in flight, and one more
        outbox.remove(batch)
        assert (list(outbox.get_newest(9).values()), outbox.dropped) == (REPORTS[3:], 3)
        outbox.save()
        outbox.remove(outbox.get_newest(1))
    for _ in range(2):
        with closing(Outbox(tmp_path / "outbox", 4)) as outbox:
            assert list(outbox.get_newest(9).values()) == REPORTS[3:-1]


def test_report_is_stored_only_while_not_private(tmp_path):
    def save_and_read(private_reports):
        outbox.set_private_reports(private_reports)
        outbox.save()
        assert list(outbox.get_newest(9).values()) == REPORTS[:2]
        return read_stored_outbox(tmp_path)

    with closing(Outbox(tmp_path / "outbox.sqlite", 10)) as outbox:
        outbox.add_reports(REPORTS[:2])
        assert save_and_read(REPORTS[:1]) == REPORTS[1:2]
        assert save_and_read([]) == REPORTS[:2]
        assert save_and_read(REPORTS[1:2]) == REPORTS[:1]
    assert read_stored_outbox(tmp_path) == REPORTS[:1]


def test_format_1_opens_and_newer_format_is_rejected(tmp_path):
    path = Path(shutil.copy(SAMPLES / "outbox-1.sqlite", tmp_path))
    with closing(Outbox(path, 10)) as outbox:
        assert list(outbox.get_newest(9).values()) == REPORTS[:2]
    with closing(sqlite3.connect(path)) as file:
        file.execute("PRAGMA user_version = 2")
    content = path.read_bytes()
    with pytest.raises(RoadwordError, match="newer Roadword"):
        Outbox(path, 10)
    assert path.read_bytes() == content
