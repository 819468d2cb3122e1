import pytest

from roadword.node.common.timestamps import format_iso_time


@pytest.mark.parametrize(
    ("utc_ms", "expected"),
    [(1_773_576_000_999, "2026-03-15T12:00:00Z"), (0, "1970-01-01T00:00:00Z"), (None, None)],
)
def test_format_iso_time(utc_ms, expected):
    assert format_iso_time(utc_ms) == expected
