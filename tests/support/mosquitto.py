"""A real Mosquitto on loopback, with the shipped configuration."""

import getpass
import re
import subprocess

import paho.mqtt.client as paho

from roadword.harness.bench.daemon.daemon_fixture import find_free_port
from roadword.harness.bench.polling import wait_until
from roadword.node.cli.device.systemd_units import get_systemd_directory


class Mosquitto:
    def __init__(self, directory, certificate, start_program, acl="", users=()):
        """The user `fleet` has every right. `acl` gives those of the other `users`."""
        self.port, self.certificate, self._program = find_free_port(), certificate, start_program
        text = (get_systemd_directory() / "mosquitto.conf").read_text()
        text = re.sub(r"\S+/broker\.(crt|key)", str(certificate), text).replace(
            "/etc/mosquitto", str(directory)
        )
        text = text.replace("listener 8883", f"listener {self.port} 127.0.0.1")
        self._file = directory / "mosquitto.conf"
        self._file.write_text(f"user {getpass.getuser()}\npersistence_location {directory}/\n{text}")
        (directory / "roadword.acl").write_text(acl + "user fleet\ntopic readwrite roadword/#\n")
        passwords = directory / "roadword.passwords"
        passwords.touch(0o600)
        for user in "fleet", *users:
            start_program("mosquitto_passwd", "-b", passwords, user, "pass word").wait()
        self.start()

    def start(self):
        self.process = self._program("mosquitto", "-c", self._file, port=self.port, stderr=subprocess.DEVNULL)

    def connect_client(self, received, topic="roadword/#", session=""):
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, session, clean_session=not session)
        client.tls_set(str(self.certificate))
        client.username_pw_set("fleet", "pass word")
        subscribed = []
        client.on_message = lambda client, data, message: received.append((message.topic, message.payload))
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.connect("127.0.0.1", self.port)
        client.subscribe(topic, 1)
        client.loop_start()
        wait_until(lambda: subscribed)
        return client
