import time

import pytest

from roadword.node.common.timestamps import format_iso_time
from roadword.node.daemon.mqtt import messages
from roadword.node.office.config import OfficeConfig
from roadword.node.office.device_table import DeviceTable
from roadword.node.office.registry import create_office
from roadword.node.security.encryption import Keyring

NOW_S = int(time.time())


@pytest.fixture
def registry(tmp_path):
    registry = create_office(tmp_path / "office", None)
    for name in "abcdef":
        registry.enroll_device(name)
    return registry


def send_status(table, key, name, age_s, **changes):
    status = {
        "release": "0.4.0",
        "role": "vehicle",
        "warnings": {},
        "map": {"digest": "00"},
        "clock": {"time": format_iso_time(1000 * (NOW_S - age_s))},
        "position": {"lat": 41.5, "lon": -87.5},
    }
    topic = f"roadword/status/{name}"
    table.receive_status(topic, messages.seal_json(Keyring([key]), topic, status | changes), NOW_S)


def get_row(table, name, now_s=NOW_S):
    return next(row for row in table.list_devices(now_s) if row["name"] == name)


def test_silent_devices_come_first_also_after_a_restart(tmp_path, registry):
    registry.revoke_devices(["f"])
    table = DeviceTable(tmp_path / "devices.json", OfficeConfig(), registry)
    for name, age_s in ("a", 5), ("b", 400), ("c", 9000), ("legacy", 5), ("c", 9999):
        send_status(table, registry.fleet_key, name, age_s)
    send_status(table, registry.fleet_key, "d", 5, warnings={"radio": "down"})
    table.save_records()
    rows = DeviceTable(tmp_path / "devices.json", OfficeConfig(), registry).list_devices(NOW_S)
    assert rows == table.list_devices(NOW_S)
    assert [row["name"] for row in rows] == ["c", "b", "e", "d", "a", "legacy", "f"]
    assert rows[0]["last_contact_s"] == NOW_S - 9000 and not rows[5]["enrolled"]


@pytest.mark.parametrize("show_positions", [False, True])
def test_a_position_is_shown_only_if_turned_on_and_never_stored(tmp_path, registry, show_positions):
    table = DeviceTable(tmp_path / "devices.json", OfficeConfig(show_positions=show_positions), registry)
    send_status(table, registry.fleet_key, "a", 0)
    table.save_records()
    assert ("41.5" in str(table.list_devices(NOW_S))) == show_positions
    assert "41.5" not in (tmp_path / "devices.json").read_text()


def test_a_retired_key_attests_only_earlier_times_and_malformed_statuses_are_counted(tmp_path, registry):
    old_key = registry.fleet_key
    registry.revoke_devices(["f"])
    table = DeviceTable(tmp_path / "devices.json", OfficeConfig(), registry)
    send_status(table, old_key, "a", 1000)
    send_status(table, old_key, "b", -3600)
    send_status(table, registry.fleet_key, "c", 0, warnings=[1])
    assert [get_row(table, name)["state"] for name in "abc"] == ["silent", "never_seen", "never_seen"]
    assert table.counts == {"status_accepted": 1, "status_refused": 2}


def test_a_destination_is_sent_then_answered_or_expired(tmp_path, registry):
    table, keyring = (
        DeviceTable(tmp_path / "devices.json", OfficeConfig(), registry),
        Keyring([registry.fleet_key]),
    )
    topic, status_topic = "roadword/destination/a", "roadword/status/a"
    command = messages.seal_json(keyring, topic, messages.DestinationCommand(1000 * NOW_S, None))
    table.receive_destination(topic, command)
    assert [get_row(table, "a", NOW_S + age_s)["destination"]["state"] for age_s in (1, 301)] == [
        "sent",
        "no_reply",
    ]
    reply = messages.DestinationReply(1000 * NOW_S, "no road near 41.5,-87.5")
    table.receive_status(status_topic, messages.seal_reply(keyring, status_topic, reply), NOW_S)
    table.receive_destination(topic, command)  # the retained copy
    assert get_row(table, "a")["destination"]["state"] == "refused" and "41.5" not in str(get_row(table, "a"))


def test_a_reused_name_does_not_show_the_status_of_the_revoked_device(tmp_path, registry):
    table = DeviceTable(tmp_path / "devices.json", OfficeConfig(show_positions=True), registry)
    send_status(table, registry.fleet_key, "a", 20)
    registry.revoke_devices(["a"])
    registry.devices[0].revoked_s = NOW_S - 10
    registry.enroll_device("a")
    table.set_registry(registry)
    row = get_row(table, "a")
    assert (row["state"], row["release"], row.get("position")) == ("never_seen", None, None)
    send_status(table, registry.fleet_key, "a", 0)
    assert get_row(table, "a")["state"] == "online"


def test_a_destination_belongs_to_the_device_that_last_used_the_mqtt_name(tmp_path, registry):
    table = DeviceTable(tmp_path / "devices.json", OfficeConfig(), registry)
    for name in "ba":
        fleet = {"name": name, "manifest_version": 1, "update": {"state": "current", "files": {}}}
        send_status(table, registry.fleet_key, "a", 0, fleet=fleet)
    topic, command = "roadword/destination/a", messages.DestinationCommand(1000 * NOW_S, None)
    table.receive_destination(topic, messages.seal_json(Keyring([registry.fleet_key]), topic, command))
    assert get_row(table, "a")["destination"] and not get_row(table, "b")["destination"]
