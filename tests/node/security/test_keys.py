import pytest
from support.vehicle_fixture import SAMPLES

from roadword.node.common.errors import RoadwordError
from roadword.node.security.keys import compute_fingerprint, format_keys, parse_keys, read_keys


def test_format_1_opens():
    assert read_keys(SAMPLES / "example-keys-1.txt") == [bytes(32)]


def test_parser_ignores_case_and_whitespace_and_detects_typos():
    key = bytes(range(32))
    text = format_keys([key])
    assert parse_keys("\n  " + text.upper().replace("\n", " \r\n") * 2, "file") == [key]
    for invalid_text, cause in [
        (text.replace("0a0b", "0b0a"), "mistyped"),
        (text.replace(compute_fingerprint(key), ""), "not a fleet key"),
        (text.replace("key-1", "key-2"), "newer Roadword"),
        ("", "contains 0 keys"),
        (text + "#" * 70_000, "limit of 64 kB"),
    ]:
        with pytest.raises(RoadwordError, match=cause) as error:
            parse_keys(invalid_text, "file")
        assert "0102" not in str(error.value)
