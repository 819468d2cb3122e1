import csv

from roadword.node.advisor.history import Reading, Site
from roadword.node.advisor.history.export import export_csv

START_S = 1_704_067_200


def test_numbers_and_labels_round_trip(tmp_path):
    numbers = ["0", "7", "9999", "10000", "10001", "-3", "0.1", "-0.5", "9999.5", "1e+20", "1e-07", "", "2"]
    labels = ["up 100%", "%s", "søndag, regn", ""] * 3 + ["dry"]
    site, rows = Site.create(tmp_path / "site"), list(enumerate(zip(numbers, labels, strict=True)))
    readings = [Reading(START_S + 300 * step, "level", float(x)) for step, (x, _) in rows if x]
    readings += [Reading(START_S + 300 * step, "weather", label) for step, (_, label) in rows if label]
    site.append(readings)
    export_csv(site, tmp_path / "out.csv")
    written = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [(row["level"], row["weather"]) for row in written] == [cells for _, cells in rows]
    assert written[1]["time"].startswith("2024-01-01T00:05")
