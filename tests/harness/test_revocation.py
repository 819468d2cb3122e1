from roadword.harness.job import Job
from roadword.harness.scenario import load_scenario
from roadword.harness.simulation import run_job


def run_scenario(router, revocation):
    scenario = load_scenario("incidents", vehicles=20, minutes=6, revocation=revocation)
    return run_job(router, Job(scenario, "roadword", 1))


def test_enrollment_changes_no_route_and_adds_under_one_percent_of_bytes(router):
    shared, enrolled = run_scenario(router, None), run_scenario(router, {"revoked": 0})
    ratio = enrolled.metrics.pop("air_bytes_per_vehicle_hour") / shared.metrics.pop(
        "air_bytes_per_vehicle_hour"
    )
    assert 1 < ratio < 1.01
    assert enrolled.metrics == shared.metrics and enrolled.counts["switched_nodes"] == 0


def test_a_manifest_spreads_from_one_vehicle_to_the_fleet(router):
    counts = run_scenario(router, {"enrolled": 2000, "revoked": 20}).counts
    assert counts["switched_nodes"] >= 19 and 0 < counts["switched_95_s"] < 600
