from edgecc.cli.shared import console
from edgecc.report.terminal import print_report
from tests.support.reports import missed_report, sample_report


def printed(report):
    terminal = console()
    with terminal.capture() as capture:
        print_report(report, terminal)
    return " ".join(capture.get().split())


def test_a_prediction_is_never_worded_as_a_measurement():
    text = printed(sample_report())
    assert "latency 72.3 ms 24.1 ms 3.00x faster; 20.5 to 28.3 ms, extrapolated" in text
    assert "met: predicted to meet the 30.0 ms budget; verified on this machine in LiteRT 2.4.1 (host_runtime)" in text


def test_a_measurement_meets_the_budget():
    text = printed(sample_report(latency={"ms": 24, "low_ms": 23, "high_ms": 25, "basis": "measured"}))
    assert "met: meets the 30.0 ms budget" in text
    assert "predicted" not in text


def test_a_miss_says_how_close_it_came_and_what_would_help():
    text = printed(missed_report(advice=["Try --threads 2."]))
    assert "--budget is 10.0 ms; the nearest attempt came to 28.3 ms" in text
    assert "Try --threads 2." in text


def test_changes_are_summarised_by_technique():
    changes = [{"technique": "cp", "kind": "form", "where": name, "what": "rank 8", "damage": 0} for name in "abc"]
    assert "changes: cp on 3 layers" in printed(sample_report(changes=changes))


def test_names_from_the_model_stay_text():
    name = "[/bold][red]\x1b[2J:smile:"
    accuracy = {"metric": "error", "drop": 0, "high": 0, "samples": 1, "basis": "estimated", "worst": name}
    assert printed(sample_report(notes=[name], accuracy=accuracy)).count(r"[/bold][red]\x1b[2J:smile:") == 2
