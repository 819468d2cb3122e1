from datetime import UTC, datetime, timedelta

import pytest

from roadword.node.roads.city import generate_city
from roadword.node.roads.mapfile import save_map

SCENARIO = """
map = "town.map"
vehicles = 4
minutes = 2
seeds = 1
policies = ["historical", "oracle"]

[measured]
file = "times.csv"
start = 2024-03-08T07:00:00Z
days = 3
warmup_days = 1
weekdays_only = true
"""


@pytest.fixture(scope="session")
def town():
    return generate_city(blocks=6)


@pytest.fixture
def scenario_file(tmp_path, town):
    """Hourly rows from Monday 4 to Tuesday 12 March. Every third segment has a slowdown of day / 4."""
    save_map(town, tmp_path / "town.map")
    lines = [",".join(["time", *(f"{segment_id:016x}" for segment_id in town.ids[::3].tolist())])]
    for hour in range(9 * 24):
        time = datetime(2024, 3, 4, tzinfo=UTC) + timedelta(hours=hour)
        lines.append(
            ",".join([time.isoformat(), *(f"{s * time.day / 4:.2f}" for s in town.free_flow_s[::3])])
        )
    (tmp_path / "times.csv").write_text("\n".join(lines))
    (tmp_path / "town.toml").write_text(SCENARIO)
    return tmp_path / "town.toml"
