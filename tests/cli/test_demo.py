"""`condrift demo` on the simulated table, whose true differences are known."""

from pathlib import Path


def test_demo_command_output(run_cli):
    batches = run_cli("demo --json").json["batches"]
    assert [batch["verdict"] for batch in batches] == [
        "no_drift",
        "input_shift",
        "conditional_drift",
    ]
    assert [batch["published_pvalue"] <= 0.05 for batch in batches] == [False, True, True]
    assert "Simulated" in run_cli("demo").stdout


def test_demo_writes_the_simulated_table(run_cli):
    assert run_cli("demo --write again.csv").exit_code == 0
    assert Path("again.csv").read_text() == Path("costs.csv").read_text()
