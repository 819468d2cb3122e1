"""Parses `mqtt[s]://[USER[:PASSWORD]@]HOST[:PORT][/PREFIX]`."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from roadword.node.common.errors import RoadwordError
from roadword.node.daemon.config import is_loopback

PASSWORD_VARIABLE = "ROADWORD_MQTT_PASSWORD"
DEFAULT_PREFIX = "roadword/simulations"
DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class BrokerAddress:
    host: str
    port: int
    tls: bool = False
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    prefix: str = DEFAULT_PREFIX

    def __str__(self) -> str:
        return f"broker {self.host}:{self.port}"


def parse_broker_url(url: str) -> BrokerAddress:
    """Return the address in `url`. Errors do not quote `url`, because it may contain a password."""
    try:
        parsed = urlsplit(url.strip())
        port = parsed.port or DEFAULT_PORTS[parsed.scheme]
        prefix = parsed.path.strip("/") or DEFAULT_PREFIX
        is_valid = parsed.scheme in DEFAULT_PORTS and re.fullmatch(r"[\w.-]+(/[\w.-]+)*", prefix, re.ASCII)
        if not (is_valid and parsed.hostname) or parsed.query or parsed.fragment:
            raise ValueError
    except ValueError, KeyError:
        raise RoadwordError(
            "--bus: expected udp, mqtt or mqtt[s]://[USER@]HOST[:PORT][/PREFIX], "
            f"with any password in {PASSWORD_VARIABLE}"
        ) from None
    tls, username = parsed.scheme == "mqtts", unquote(parsed.username or "") or None
    if username and not tls and not is_loopback(parsed.hostname):
        raise RoadwordError("--bus: the password would be sent unencrypted; use mqtts://")
    password = unquote(parsed.password) if parsed.password else os.environ.get(PASSWORD_VARIABLE)
    return BrokerAddress(parsed.hostname, port, tls, username, password if username else None, prefix)
