"""`condrift monitor --state` under repeated, late, corrected and concurrent runs."""

import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from condrift.cli.commands import monitor as monitor_command
from condrift.cli.data import checkpoint, stream

OPTIONS = "--outcome cost --features area,kind --date date --reference 2024-01:2024-03 --json"


def sample_frame(seed=0, rows_per_day=2, end_date="2024-10-01", is_discrete=False):
    """Return a frame whose cost increases by 2 residual SDs in July."""
    rng = np.random.default_rng(seed)
    dates = np.arange("2024-01-01", end_date, dtype="datetime64[D]").repeat(rows_per_day)
    area, categories = rng.normal(size=len(dates)).round(4), rng.choice(["p", "q"], len(dates))
    area = area.round().clip(0, 1) if is_discrete else area
    noise = rng.normal(size=len(dates)) + 2 * (dates >= np.datetime64("2024-07"))
    cost = (noise > 1).astype(int) if is_discrete else (20 + area + noise).round(4)
    return pd.DataFrame({"date": dates.astype(str), "area": area, "kind": categories, "cost": cost})


@pytest.fixture(name="run_monitor")
def create_monitor_runner(run_cli):
    def run_monitor_command(frame, options="--state s"):
        frame.to_csv("rows.csv", index=False)
        return run_cli(f"monitor rows.csv {OPTIONS} {options}")

    return run_monitor_command


def get_history(output):
    return [batch | {"new": None} for batch in output.json["batches"]]


@pytest.mark.parametrize("seed", range(6))
def test_randomized_runs_match_the_history_of_a_single_run(run_monitor, monkeypatch, seed):
    """Files are incremental or cumulative. Rows arrive late, runs repeat, and saves abort."""

    def raise_interrupt(*arguments, **options):
        raise KeyboardInterrupt

    rng, frame = np.random.default_rng(seed), sample_frame(seed)
    frame["site"] = rng.choice(["A", "B"], len(frame))
    options = ["", "--period quarter", "--by site"][seed // 2]
    arrival_runs = np.searchsorted(np.sort(rng.integers(150, len(frame), 4)), np.arange(len(frame)))
    arrival_runs = np.minimum(
        arrival_runs + (rng.random(len(frame)) < 0.05) * rng.integers(1, 3, len(frame)), 4
    )
    input_frames = [
        frame[arrival_runs <= run_index if seed % 2 else arrival_runs == run_index]
        for run_index in range(5)
    ]
    for file_index, input_frame in enumerate(input_frames):
        if rng.random() < 0.5:
            with monkeypatch.context() as patch:
                patch.setattr(checkpoint, "save", raise_interrupt)
                assert run_monitor(input_frame, f"{options} --state s").exit_code == 130
        run_monitor(input_frame.sample(frac=1, random_state=0), f"{options} --state s")
        output = run_monitor(
            input_frames[rng.integers(file_index + 1) if seed % 2 == 0 else file_index],
            f"{options} --state s",
        )
    assert get_history(output) == get_history(run_monitor(frame, options))


def test_equal_discrete_rows_in_separate_files_are_all_kept(run_monitor):
    frame = sample_frame(rows_per_day=8, end_date="2024-05-01", is_discrete=True)
    is_late = (np.arange(len(frame)) % 8 < 3) & (frame.date >= "2024-04")
    for input_frame in (frame[~is_late], frame[is_late], frame[is_late]):
        output = run_monitor(input_frame)
    assert get_history(output) == get_history(run_monitor(frame, ""))


@pytest.mark.parametrize("first_date", ["2024-01", "2024-05"])
@pytest.mark.parametrize("column", ["cost", "area"])
def test_corrected_file_matches_the_history_of_a_single_run(run_monitor, column, first_date):
    frame = sample_frame()
    run_monitor(
        frame.assign(
            **{
                column: frame[column].mask(
                    frame.date.str[:7] == "2024-06", lambda values: 100 * values
                )
            }
        )
    )
    output = run_monitor(frame[frame.date >= first_date])
    assert get_history(output) == get_history(run_monitor(frame, ""))
    assert [batch["new"] for batch in output.json["batches"]][:3] == [False, False, True]


def test_rows_deleted_from_the_file_are_deleted_from_the_state(run_monitor):
    frame = sample_frame()
    run_monitor(pd.concat([frame, frame[300:350]]))
    assert get_history(run_monitor(frame)) == get_history(run_monitor(frame, ""))


def test_late_outcomes_complete_their_period(run_monitor):
    frame = sample_frame(end_date="2024-06-01")
    pending_frame = frame.assign(cost=frame.cost.mask(frame.date >= "2024-05"))
    assert run_monitor(pending_frame, "--state s --fail-on-change").exit_code == 5
    assert run_monitor(pending_frame).json["batches"][-1]["expected_loss"] == pytest.approx(
        1, abs=0.4
    )
    run_monitor(frame[frame.date >= "2024-05"])
    output = run_monitor(pending_frame[pending_frame.date >= "2024-05-29"].iloc[::2])
    assert get_history(output) == get_history(run_monitor(frame, ""))


def test_correction_beyond_the_replay_limit_is_reported_or_rebuilt(run_monitor, monkeypatch):
    monitor_type = stream.Monitor
    monkeypatch.setattr(
        stream, "Monitor", lambda cdd, **options: monitor_type(cdd, max_replay=2, **options)
    )
    frame = sample_frame()
    is_april = frame.date.str[:7] == "2024-04"
    expected = get_history(run_monitor(frame))
    assert run_monitor(frame[is_april]).json["warnings"] == []
    corrected_frame = frame.assign(cost=frame.cost + 3 * is_april)
    output = run_monitor(corrected_frame[is_april])
    assert get_history(output) == expected
    assert "2024-04" in output.json["warnings"][0]
    assert "To rebuild" in output.json["warnings"][0]
    assert get_history(run_monitor(corrected_frame)) == get_history(
        run_monitor(corrected_frame, "")
    )


@pytest.mark.parametrize("outlying_date", [date.today() + timedelta(days=5000), date(2025, 12, 1)])
def test_outlying_dates_do_not_block_later_rows(run_monitor, outlying_date):
    frame = sample_frame()
    early_frame = frame[frame.date < "2024-07"]
    output = run_monitor(pd.concat([early_frame, early_frame[-2:].assign(date=str(outlying_date))]))
    assert (str(outlying_date) in " ".join(output.json["warnings"])) == (
        outlying_date > date.today()
    )
    output = run_monitor(frame[frame.date >= "2024-07"], "--state s --fail-on-change")
    assert output.exit_code == 4
    assert '"decision": "2024-09: ' in output.stdout
    assert get_history(run_monitor(frame)) == get_history(run_monitor(frame, ""))


@pytest.mark.parametrize("period", ["day", "month"])
def test_daily_files_of_one_row_are_all_tested(run_monitor, period):
    frame, options = sample_frame(rows_per_day=1, end_date="2024-04-16"), f"--period {period}"
    run_monitor(frame[:-15], f"{options} --state s")
    for index in range(len(frame) - 15, len(frame)):
        output = run_monitor(frame[index : index + 1])
    assert sum(batch["rows"] for batch in output.json["batches"]) == 15
    assert get_history(output) == get_history(run_monitor(frame, options))


@pytest.mark.parametrize(
    ("column_name", "invalid_value"), [("area", np.nan), ("cost", np.nan), ("cost", 0)]
)
def test_periods_without_usable_rows_are_named_with_exit_code_5(
    run_cli, column_name, invalid_value
):
    frame = sample_frame(end_date="2024-07-01")
    frame.loc[frame.date >= "2024-05", column_name] = invalid_value
    frame.to_csv("rows.csv", index=False)
    output = run_cli(f"monitor rows.csv {OPTIONS.removesuffix('--json')} --log --fail-on-change")
    assert output.exit_code == 5
    assert "Not assessed: 2024-06 and 2024-05" in output.text


def test_period_with_many_omitted_rows_does_not_return_keep(run_monitor):
    frame = sample_frame(rows_per_day=8, end_date="2024-05-01")
    assert run_monitor(frame, "--log").json["action"] == "keep"
    frame.loc[(frame.date >= "2024-04") & (frame.kind == "p"), "cost"] = 0
    assert run_monitor(frame, "--log --fail-on-change").exit_code == 5


def test_date_format_is_stored_in_the_state(run_monitor):
    frame = sample_frame(end_date="2024-05-11")
    is_new = frame.date >= "2024-05"
    frame["date"] = pd.to_datetime(frame.date).dt.strftime("%d/%m/%Y")
    run_monitor(frame[~is_new])
    assert run_monitor(frame[is_new]).json["last_date"] == "2024-05-10"


def test_concurrent_run_waits_for_the_state_lock(run_monitor, monkeypatch):
    frame, processes = sample_frame(), []
    run_monitor(frame[frame.date < "2024-05"])
    frame[frame.date >= "2024-07"].to_csv("second.csv", index=False)

    def start_second_run_and_save(state, path):
        command = [sys.executable, "-m", "condrift", "monitor", "second.csv", *OPTIONS.split()]
        stream_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen([*command, "--state", "s"], text=True, **stream_options))
        assert "waiting for another run" in processes[0].stderr.readline()
        checkpoint.save_state(state, path)

    with monkeypatch.context() as patch:
        patch.setattr(monitor_command, "save_state", start_second_run_and_save)
        run_monitor(frame[frame.date.between("2024-05", "2024-07")])
    processes[0].communicate()
    assert get_history(run_monitor(frame[:1])) == get_history(run_monitor(frame, ""))
    assert Path("s").stat().st_mode & 0o077 == 0 or sys.platform == "win32"
