"""Checks the rules that hold for every file, on generated layouts."""

import contextlib
import random
import re
import shlex
from datetime import datetime, timedelta

import numpy as np
import pytest
from click.testing import CliRunner
from support.site_import import read_columns

from roadword.node.advisor.history import Reading, Site
from roadword.node.advisor.history.export import export_csv
from roadword.node.cli.main import main
from roadword.node.common.errors import RoadwordError
from roadword.node.common.tabular import delimited

START, STEP = datetime(2024, 5, 13, 22), timedelta(minutes=15)
TIME_LAYOUTS = [
    ("measured_at", "%Y-%m-%dT%H:%M:%S"),
    ("timestamp", "%Y%m%d%H%M"),
    ("time", "%d %b %Y %I:%M %p"),
    ("Date|Time", "%d/%m/%Y|%H:%M"),
    ("date|time", "%y%m%d|%H%M%S"),
    ("Datum|Stunde|Minute", "%d.%m.%Y|%H|%M"),
    ("Yr|M|D|HH|MM", "%Y|%m|%d|%H|%M"),
]
KEY_LAYOUTS = [
    ("sensor", ["12.10", "12.1", "007"]),
    ("zone_id", ["7", "8", "9"]),
    ("Messstelle", ["Oak Rd", "Elm, north", "#12"]),
    ("site|detector", ["A|1", "A|2", "B|1"]),
]


class Layout:
    """A long table with the readings `expected`, by sensor and step. The last sensor is sparse."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        (time_header, self._format), (key_header, keys) = map(self.random.choice, (TIME_LAYOUTS, KEY_LAYOUTS))
        self.delimiter = self.random.choice(",;\t")
        self.header, self.rows, self.expected = f"{time_header}|{key_header}|speed".split("|"), [], {}
        for key in keys:
            for step in sorted(self.random.sample(range(24), 6)) if key == keys[-1] else range(24):
                value = self.expected[key.replace("|", "/"), step] = self.random.randrange(40, 400) / 4
                self.rows.append(self.create_row(key, step, value))
        if self.random.random() < 0.5:
            self.random.shuffle(self.rows)
        self.order = self.random.sample(range(len(self.header)), len(self.header))
        if "site" in self.header or "MM" in self.header:
            self.order.sort()

    def create_row(self, key, step, value):
        number = str(value).replace(".", "," if self.delimiter == ";" else ".")
        return f"{(START + step * STEP).strftime(self._format)}|{key}|{number}".split("|")

    def format_row(self, cells):
        ordered = (cells[index] for index in self.order)
        return self.delimiter.join(f'"{cell}"' if self.delimiter in cell else cell for cell in ordered)

    def format_lines(self):
        return [self.format_row(cells) for cells in [self.header, *self.rows]]


def read_cells(site):
    assert (site.grid.format(site.grid.start_s), site.grid.step_s) == (START.isoformat(), 900)
    columns = read_columns(site).items()
    return {
        (name.removesuffix(":speed"), step): value
        for name, values in columns
        for step, value in enumerate(values)
        if value is not None
    }


@pytest.mark.parametrize("seed", range(40))
def test_each_value_is_stored_once_and_each_row_is_counted(import_texts, monkeypatch, tmp_path, seed):
    layout = Layout(seed)
    header, *lines = layout.format_lines()
    extras = ["", layout.delimiter * (len(layout.header) - 1), "# checked", header, lines[0]]
    extras.append(layout.format_row([*layout.rows[1][:-1], "n/a"]))
    for line in layout.random.choices(extras, k=5):
        lines.insert(layout.random.randrange(1, len(lines)), line)
    lines.append("Source: the city")
    for index, (line_end, block_size) in enumerate([("\n", 1 << 20), ("\r\n", 900), ("\r", 1500)]):
        monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block_size)
        site = import_texts(line_end.join(["Counts in May", "", header, *lines]), into=f"site{index}")
        (report,) = import_texts.summary.files
        assert read_cells(site) == layout.expected
        assert (report.rows_read, report.rows_stored) == (len(lines), len(layout.expected))
        assert report.rows_read == report.rows_stored + sum(report.rows_skipped.values())
    export_csv(site, tmp_path / "export.csv")
    assert read_cells(import_texts((tmp_path / "export.csv").read_bytes(), into="copy")) == layout.expected


@pytest.mark.parametrize("seed", range(20))
def test_rows_that_disagree_name_their_column_and_the_advice_works(tmp_path, seed):
    layout = Layout(seed)
    names = layout.random.choice([("4", "5"), ("inner", "outer")])
    count = layout.random.choice([15, len(layout.rows)])
    layout.rows = [[*row, names[0]] for row in layout.rows] + [
        [*row[:-1], "500", names[1]] for row in layout.rows[:count]
    ]
    layout.header, layout.order = [*layout.header, "Spur"], [*layout.order, len(layout.order)]
    if "Messstelle" in layout.header:
        layout.header[layout.header.index("Messstelle")] = "station"
    (tmp_path / "in.csv").write_text("\n".join(layout.format_lines()))
    arguments = ["history", "import", str(tmp_path / "in.csv"), "--into", str(tmp_path / "site")]
    error = CliRunner().invoke(main, arguments).stderr
    assert "the column 'Spur' tells them apart" in error and not (tmp_path / "site").exists()
    advice = shlex.split(re.search(r"pass (--sensor-column.*)\. For", error)[1])
    assert CliRunner().invoke(main, arguments + advice).exit_code == 0
    assert np.isfinite(Site(tmp_path / "site").values()).sum() == len(layout.rows)


@pytest.mark.parametrize("seed", range(10))
def test_a_few_corrections_are_counted_and_many_need_the_option(import_texts, seed):
    layout = Layout(seed)
    for count in 2, 20:
        rows = [[*row[:-1], "500"] for row in layout.rows[:count]]
        text = "\n".join([*layout.format_lines(), *map(layout.format_row, rows)])
        if count == 20:
            with pytest.raises(RoadwordError, match=r"no column tells them apart.* --duplicates last"):
                import_texts(text, into="many")
        site = import_texts(text, into=str(count), duplicates="last" if count == 20 else None)
        assert list(read_cells(site).values()).count(500) == count
        assert import_texts.summary.files[0].rows_skipped == {"corrected by a later row": count}


@pytest.mark.parametrize("seed", range(15))
def test_every_export_imports_as_the_same_history(import_texts, tmp_path, seed):
    generator = random.Random(seed)
    numeric = [
        "A:speed",
        "A:id",
        "B:lat",
        "B:lon",
        'say "x", y;z',
        "two\nlines",
        "=1+1",
        "12.10",
        "007",
        "Total",
    ]
    numeric += ["1.2.14", "8:15", "# 5", "A:time", "å|ø", "north_sensor", "'7", "D:lane"]
    labels = ["1", "2", "dry", "2024-01-02", "-", "08:15", "#3", "a,b", "5%", "Total", "1.0"]
    site = Site.create(tmp_path / "site", generator.choice([60, 3600, 86400]), "Europe/London")
    readings = []
    for name in [*generator.sample(numeric, generator.randint(1, 6)), "A:state", "sky"][
        : generator.randint(1, 8)
    ]:
        for step in generator.sample(range(12), generator.randint(1, 12)):
            value = (
                generator.choice([1, 1.234, 57.125, 1e12]) if name in numeric else generator.choice(labels)
            )
            readings.append(Reading(1_729_987_200 + step * site.grid.step_s, name, value))
    site.append(readings)
    export_csv(site, tmp_path / "out.csv")
    copy = import_texts((tmp_path / "out.csv").read_bytes(), into="copy")
    export_csv(copy, tmp_path / "copy.csv")
    assert copy.grid.times_s().tolist() == site.grid.times_s().tolist()
    cells = ([line.partition(",")[2] for line in (tmp_path / f).open()] for f in ("out.csv", "copy.csv"))
    assert next(cells) == next(cells)


@pytest.mark.parametrize("seed", range(60))
def test_a_damaged_file_gives_values_or_a_message(import_texts, seed):
    layout = Layout(seed)
    text = "\n".join(layout.format_lines()[: layout.random.choice([2, 3, 60])])
    for _ in range(3):
        index = layout.random.randrange(len(text))
        insertion = layout.random.choice(['"', "\n", ",", ";", "\0", "-", "9" * 30, "", "#", "e9", "²"])
        text = text[:index] + insertion + text[index + layout.random.choice([0, 1, 12]) :]
    with contextlib.suppress(RoadwordError):
        assert np.isfinite(import_texts(text).values()).any()
