import pytest

from roadword.node.advisor.history.variables import infer_variable


@pytest.mark.parametrize(
    ("name", "sensor", "quantity", "congested"),
    [
        ("158324:avgSpeed", "158324", "speed", "low"),
        ("TravelTime_387", "387", "journey_time", "high"),
        ("M25 queue length (m)", "M25", "queue", "high"),
        ("north_flow", "north", "count", "high"),
        ("wind_speed", "", "other", None),
        ("d17", "d17", "other", None),
    ],
)
def test_sensor_and_quantity_are_inferred_from_the_name(name, sensor, quantity, congested):
    variable = infer_variable(name)
    assert (variable.sensor, variable.quantity, variable.congested_when) == (sensor, quantity, congested)
