from roadword.node.advisor.history import Site
from roadword.node.gossip.reports import Kind, Report
from roadword.node.roadside.readings import Measurements, find_nearest_segments

NOW_S = 1_710_317_700  # 2024-03-13 08:15 UTC


def test_step_is_mean_of_measured_reports(tmp_path):
    site, measurements = Site.create(tmp_path / "site"), Measurements({7})
    batches = [
        [Report(1, 7, NOW_S - 10, 300), Report(2, 7, NOW_S - 200, 600)],
        [Report(1, 7, NOW_S - 10, 300), Report(3, 7, NOW_S - 299, 900)],  # a duplicate and a late report
        [Report(4, 7, NOW_S, 9000, Kind.STUCK), Report(5, 7, NOW_S, 9000, Kind.FORECAST, 5)],
        [Report(6, 8, NOW_S, 9000), Report(7, 7, NOW_S - 7200, 9000), Report(8, 7, NOW_S + 1, 100)],
    ]
    for reports in batches:
        site.append(measurements.readings(site.grid, reports, NOW_S), NOW_S)
    assert [(v.sensor, v.quantity) for v in site.variables] == [("0000000000000007", "journey_time")]
    assert site.grid.start_s == NOW_S and site.values().tolist() == [[60], [10]]


def test_find_nearest_segments(street):
    point = street.create_location((2500, 0))
    assert find_nearest_segments(street.roads, point.lat, point.lon, 2) == {
        street.get_segment_id(4, 5),
        street.get_segment_id(5, 4),
    }
