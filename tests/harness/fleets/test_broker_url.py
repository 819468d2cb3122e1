import pytest

from roadword.harness.fleets.broker_url import BrokerAddress, parse_broker_url
from roadword.node.common.errors import RoadwordError


def test_url_is_parsed_and_repr_omits_the_password():
    address = parse_broker_url("MQTTS://me:p%2Fw@Broker.example/lab/7/")
    assert address == BrokerAddress("broker.example", 8883, True, "me", "p/w", "lab/7")
    assert "p/w" not in f"{address} {address!r}"


@pytest.mark.parametrize(
    "url",
    [
        "tcp",
        "ws://me:hunter2@host",
        "mqtts://me:hunter2/x@host",
        "mqtts://me:hunter2@host/a/+",
        "mqtts://me:hunter2@host:99999",
        "mqtt://me:hunter2@broker.example",
    ],
)
def test_invalid_url_is_rejected_without_quoting_it(url):
    with pytest.raises(RoadwordError, match=r"^--bus: ") as error:
        parse_broker_url(url)
    assert "hunter2" not in str(error.value)
