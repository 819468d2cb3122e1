import json

from click.testing import CliRunner

from roadword.node.cli.main import main

WIDE_CSV = 'time,"North Rd, speed (km/h)",101\n2024-03-13T08:00:00,51.5,3\n2024-03-13T08:15:00,,4\n'


def run_history(*arguments):
    return CliRunner().invoke(main, ["history", *map(str, arguments)])


def test_import_describe_and_export(tmp_path):
    source, site = tmp_path / "wide.csv", tmp_path / "site"
    source.write_text(WIDE_CSV)
    assert json.loads(run_history("import", source, "--into", site, "--json").stdout)["added"] == 3
    assert "Nothing new" in run_history("import", source, "--into", site).stdout
    assert "2 of 15m" in run_history("info", site).stdout
    assert json.loads(run_history("info", site, "--json").stdout)["variables"][0]["congested_when"] == "low"
    run_history("export", site, "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == WIDE_CSV


def test_errors_are_reported_on_one_line(tmp_path):
    (tmp_path / "wide.csv").write_text(WIDE_CSV)
    import_arguments = ("import", tmp_path / "wide.csv", "--into")
    for arguments, cause in [
        (("info", tmp_path), "not a site"),
        ((*import_arguments, tmp_path), "not empty"),
        ((*import_arguments, tmp_path / "site", "--timezone", "Mars"), "unknown time zone"),
        ((*import_arguments, tmp_path / "site", "--step", "soon"), "not a duration"),
    ]:
        result = run_history(*arguments)
        assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
        assert cause in result.stderr
