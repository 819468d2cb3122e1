import tomllib

import msgspec
import pytest

from roadword.harness import shipped_model
from roadword.harness.fitting import search, traces, worlds
from roadword.harness.fitting.replay import compute_loss, iter_standardized_errors
from roadword.harness.fitting.search import INITIAL_VALUES, INTERVAL_KEY, create_parameters
from roadword.node.plugins.ranker_loader import load_ranker
from roadword.node.traffic.parameters import TrafficParameters
from roadword.node.traffic.route_planner import INTERVAL_Z

POOR_VALUES = {"incident_duration.medium_s": 10}


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory):
    """The output directory and the trace of a rebuild on one small world, with one parameter to fit."""
    directory, groups = tmp_path_factory.mktemp("fitting"), []

    def record_groups(trace_groups, progress):
        groups.extend(trace_groups)
        return search.fit_parameters(trace_groups, progress)

    with pytest.MonkeyPatch.context() as patch:
        ranges = {
            "blocks": (8, 8.1),
            "vehicles_per_square_block": (0.15, 0.16),
            "highway_share": (0.5, 0.6),
            "slowdown": (5, 6),
        }
        patch.setattr(worlds, "RANGES", worlds.RANGES | ranges)
        patch.setattr(worlds, "MINUTES", 12)
        patch.setattr(traces, "TRACED_NODE_COUNT", 2)
        patch.setattr("roadword.harness.fitting.replay.TRIP_S", 60)
        patch.setattr(search, "INITIAL_VALUES", POOR_VALUES)
        patch.setattr(search, "STEP_FACTORS", (100,))
        patch.setattr(shipped_model, "fit_parameters", record_groups)
        shipped_model.rebuild_model(directory / "output", [], 1, directory)
        [[trace]] = groups
        yield directory / "output", trace


def read_parameters(output_directory):
    document = tomllib.loads((output_directory / "roadword.toml").read_text())
    return msgspec.convert(document["node"]["traffic"], TrafficParameters)


def test_rebuild_writes_a_ranker_and_parameters_with_a_lower_loss(rebuilt):
    output_directory, trace = rebuilt
    assert load_ranker(str(output_directory / "roadword.onnx")).features == shipped_model.FEATURES
    fitted, initial = read_parameters(output_directory), create_parameters(POOR_VALUES)
    assert 0 < compute_loss(trace, fitted) < compute_loss(trace, initial)


def test_fitted_interval_holds_nine_tenths_of_the_stretches(rebuilt):
    output_directory, trace = rebuilt
    errors = list(iter_standardized_errors(trace, read_parameters(output_directory)))
    assert len(errors) > 20
    assert sum(abs(error) < INTERVAL_Z for error in errors) / len(errors) == pytest.approx(0.9, abs=0.05)


def test_received_reports_lower_the_loss(rebuilt):
    _, trace = rebuilt
    own_inputs = [[entry for entry in inputs if entry.is_local] for inputs in trace.inputs]
    solo, parameters = traces.Trace(trace.roads, trace.flows, own_inputs, trace.truths), TrafficParameters()
    assert compute_loss(trace, parameters) < compute_loss(solo, parameters)


def test_formatted_values_are_a_valid_configuration():
    values = INITIAL_VALUES | {INTERVAL_KEY: 2}
    document = tomllib.loads(search.format_values(values))
    assert msgspec.convert(document["node"]["traffic"], TrafficParameters) == create_parameters(values)
