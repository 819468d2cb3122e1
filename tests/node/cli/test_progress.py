import time

from roadword.node.cli.progress import show_progress


def test_progress_is_logged_every_30_seconds_without_a_terminal(monkeypatch, capsys):
    now_s = 0
    monkeypatch.setattr(time, "monotonic", lambda: now_s)
    with show_progress("Sweeping") as report_progress:
        for now_s in range(1, 101):
            report_progress(now_s / 100)
    assert capsys.readouterr() == ("", "Sweeping: 30%\nSweeping: 60%\nSweeping: 90%\n")
