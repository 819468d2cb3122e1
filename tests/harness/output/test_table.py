import io

from rich.console import Console
from support.experiments import INJECTION_TEXT, make_experiment

from roadword.harness.output.json_export import summarize_experiment
from roadword.harness.output.table import print_table
from roadword.harness.results import DayResult


def render_table(experiment, width=80, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    print_table(experiment, Console(file=file, width=width, color_system=None))
    file.seek(0)
    return file.read()


def normalize_lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_prints_means_and_differences():
    experiment = make_experiment()
    lines = normalize_lines(render_table(experiment))
    assert "none 32.0 332.0 64.0 32.0" in lines
    assert "none +21.0 ± 2.5* +21.0 ± 2.5* +42.0 ± 5.0* +21.0 ± 2.5*" in lines


def test_long_name_wraps_and_no_number_is_truncated_at_80_columns():
    text = render_table(make_experiment({"paper": [10, 12], "paper:models/of/my/own/model.onnx": [400, 450]}))
    assert max(map(len, text.splitlines())) <= 80
    assert "…" not in text
    assert text.count("+414.0 ± 304.9*") == 3


def test_one_seed_prints_no_interval():
    text = render_table(make_experiment({"none": [30], "paper": [10]}))
    assert "One seed gives no interval" in text
    assert "±" not in text


def test_the_headline_compares_with_solo():
    text = render_table(make_experiment({"none": [33, 33], "solo": [2, 2], "roadword": [2, 2]}), width=200)
    assert "No clear difference in time lost between drivers who shared travel times and" in text


def test_markup_and_control_codes_are_not_interpreted():
    experiment = make_experiment(
        {INJECTION_TEXT: [1], "age": [2]}, name=INJECTION_TEXT, map_name="\x1b[2J:car:"
    )
    text = render_table(experiment, width=400)
    assert text.count(INJECTION_TEXT) == 5  # the title, both tables, the finding and its evidence
    assert "?[2J:car:" in text


def test_ascii_terminal_is_supported():
    text = render_table(
        make_experiment({"none": [30, 32, 34], "paper": [10, 11, 12]}, name="Århus"), encoding="ascii"
    )
    assert "?rhus" in text
    assert "+21.0+/-2.5*" in text


def test_custom_policy_name_wraps_after_the_protocol():
    text = render_table(make_experiment({"roadword": [10, 12], "roadword:mine:Slowest": [40, 45]}))
    assert text.partition("Drivers")[0].count("mine:Slowest") == 2


def test_coverage_is_reported_only_for_policies_with_an_interval(capsys):
    experiment = make_experiment({"roadword": [1, 2], "paper": [3, 4]}, recorded=False)
    for run in experiment.runs:
        run.metrics.update({"arrival_coverage": 0.88} if run.policy == "roadword" else {})
        run.days.append(DayResult("2024-03-04", False, run.metrics))
    print_table(experiment, Console(width=200))
    assert "interval held 88% of trips with “roadword”." in capsys.readouterr().out
    summary = summarize_experiment(experiment)
    assert ["arrival_coverage" in means for means in summary["policies"].values()] == [True, False]
    assert "arrival_coverage" not in summary["differences"]["roadword"]
