"""The monitor's false alarms, delays and cost on simulated streams, and its loss on real ones.

python -m benchmarks.decisions.monitoring nulls|delays|reassurance|growth [--streams N]
python -m benchmarks.decisions.monitoring real|held-out --data DIRECTORY [--streams N]
"""

import argparse
import itertools
import tempfile
import time
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from river.drift import ADWIN, PageHinkley
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from benchmarks.conditional.real_protocols import change_mean
from benchmarks.data.real_tables import SKEWED, load_table
from benchmarks.decisions.monitoring_streams import HELD_OUT_STREAM_LOADERS, STREAM_LOADERS, Stream
from condrift import CDD, Monitor, row_losses, save
from tests.simulation.streams import MODELS, OUTCOME_TYPES, SimulatedStream

REFERENCE_SIZE, BATCH_SIZE, BATCH_COUNT = 200, 80, 100
NULL_BATCH_SIZES = (80, 400)
MAX_INPUT_SHIFT = 0.6  # in SDs of each feature
CHANGE_ACTIONS = ("adjust_level", "retrain")
HELD_OUT_FRACTION = 0.2
LOSS_BY_OUTCOME_TYPE = {"continuous": "squared", "count": "poisson"}


def measure_false_alarms(stream_count: int, first_seed: int = 0) -> None:
    """Print the alarm counts on null streams, whose input means vary by stream and by batch."""
    cases = [SimulatedStream(*case) for case in itertools.product(OUTCOME_TYPES, MODELS)]
    alarm_counts, stream_counts = Counter(), Counter()
    for seed in range(first_seed, first_seed + stream_count):
        case, rng = cases[seed % len(cases)], np.random.default_rng([1, seed])
        monitor = case.create_monitor(REFERENCE_SIZE, rng, split_loss=False)
        row_count = NULL_BATCH_SIZES[seed // len(cases) % len(NULL_BATCH_SIZES)]
        input_mean = rng.uniform(-MAX_INPUT_SHIFT, MAX_INPUT_SHIFT, 3)
        for _ in range(BATCH_COUNT):
            batch = case.sample_batch(
                row_count, rng, input_shift=input_mean + rng.normal(0, 0.2, 3)
            )
            advice = monitor.update(**batch, rng=rng)
            if advice.action in CHANGE_ACTIONS:
                alarm_counts[case] += 1
                print(f"stream {seed}, {case}: {advice}", flush=True)
                break
        stream_counts[case] += 1
    for case in cases:
        print(f"{case.outcome_type:12}{case.model:14}{alarm_counts[case]} of {stream_counts[case]}")
    print(f"all: {alarm_counts.total()} of {stream_counts.total()}")


def measure_first_alarm(
    seed: int, null_batch_count: int, **drift: float
) -> tuple[float, float, str]:
    """Return the delay, the change point's error and the action, for a continuous outcome."""
    case, rng = SimulatedStream("continuous", MODELS[seed % 2]), np.random.default_rng([2, seed])
    monitor = case.create_monitor(REFERENCE_SIZE, rng, split_loss=False)
    for batch_number in range(1 - null_batch_count, 31):
        batch = case.sample_batch(BATCH_SIZE, rng, **(drift if batch_number > 0 else {}))
        advice = monitor.update(**batch, name=batch_number, rng=rng)
        if batch_number > 0 and advice.action in CHANGE_ACTIONS:
            return batch_number, abs(int(advice.change_point) - 1), advice.action
    return np.inf, np.inf, "none"


def measure_delays(stream_count: int) -> None:
    for name, repeat_count, null_batch_count, drift in [
        ("level 0.5", stream_count, 0, {"link_shift": 0.5}),
        ("level 0.5, 20 null batches", stream_count, 20, {"link_shift": 0.5}),
        ("level 0.5, 500 null batches", stream_count // 4, 500, {"link_shift": 0.5}),
        ("level 1, 20 null batches", stream_count, 20, {"link_shift": 1.0}),
        ("slope 1, 20 null batches", stream_count // 2, 20, {"slope": 1.0}),
    ]:
        alarms = [
            measure_first_alarm(seed, null_batch_count, **drift) for seed in range(repeat_count)
        ]
        delays, change_point_errors, actions = zip(*alarms, strict=True)
        print(
            f"{name:30} median delay {np.median(delays):4}; change point within one batch "
            f"{np.mean(np.array(change_point_errors) <= 1):.2f}; {dict(Counter(actions))}",
            flush=True,
        )


def measure_growth(update_count: int = 12_000) -> None:
    """Print the time of an update and the size of the saved state as the history grows."""
    case, rng = SimulatedStream(), np.random.default_rng(3)
    monitor, durations = case.create_monitor(REFERENCE_SIZE, rng), []
    for batch_number in range(1, update_count + 1):
        batch, start_time = case.sample_batch(BATCH_SIZE, rng), time.process_time()
        monitor.update(**batch, rng=rng)
        durations.append(time.process_time() - start_time)
        if batch_number in (100, 1000, 10_000, update_count):
            with tempfile.TemporaryDirectory() as directory:
                save(monitor, path := Path(directory, "state"))
                size_bytes = path.stat().st_size
            milliseconds = 1e3 * np.median(durations[-batch_number // 2 :][-500:])
            print(
                f"{batch_number:6} updates: {milliseconds:.1f} ms, {size_bytes / 1e6:.2f} MB",
                flush=True,
            )


def measure_false_negatives(repeat_count: int) -> None:
    """Count the actions on a doubled or halved real mean, after two unchanged batches."""
    action_counts = Counter()
    for table, seed in itertools.product(SKEWED, range(repeat_count)):
        (X, y, _), rng = load_table(table), np.random.default_rng([4, seed])
        reference_indices, *null_batches, batch_indices = np.split(
            rng.permutation(len(y))[:4500], [2000, 2500, 3000]
        )
        y = y.clip(0)
        monitor = Monitor(
            CDD().fit(X.iloc[reference_indices], y[reference_indices], rng=rng), split_loss=False
        )
        for row_indices in null_batches:
            action_counts[
                "unchanged", monitor.update(X.iloc[row_indices], y[row_indices], rng=rng).action
            ] += 1
        for change_type in ("half", "all", "tail"):  # each replaces the previous one
            changed_y = change_mean(y, change_type, rng)[batch_indices]
            action_counts[
                "changed",
                monitor.update(X.iloc[batch_indices], changed_y, "latest", rng=rng).action,
            ] += 1
    print(
        *(f"{key}: {action_count}" for key, action_count in sorted(action_counts.items())), sep="\n"
    )


class StreamBacktest:
    """Retraining policies on one stream. Each period is predicted before its outcomes are used."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.periods = np.unique(stream.periods[stream.periods >= 0]).tolist()
        self.train_model = cache(self._train_model)

    def _train_model(self, period: int, seed: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Train on the rows before `period`; with a `seed`, except on a random fifth of the days.

        Return the predictions for all rows, and the mask of the held-out rows.
        """
        X, y, days, periods, outcome_type = self.stream
        is_held_out = np.zeros(len(y), bool)
        if seed is not None:
            past_days = np.unique(days[periods < period])
            held_out_day_count = int(HELD_OUT_FRACTION * len(past_days))
            is_held_out = np.isin(
                days, np.random.default_rng(seed).permutation(past_days)[:held_out_day_count]
            )
        is_training = (periods < period) & ~is_held_out
        options = {"max_iter": 60, "early_stopping": False, "random_state": 0}
        if outcome_type in LOSS_BY_OUTCOME_TYPE:
            loss = "poisson" if outcome_type == "count" else "squared_error"
            model = HistGradientBoostingRegressor(loss=loss, learning_rate=0.15, **options)
            return model.fit(X[is_training], y[is_training]).predict(X), is_held_out
        model = HistGradientBoostingClassifier(learning_rate=0.05, **options)
        probabilities = model.fit(X[is_training], y[is_training]).predict_proba(X)
        return probabilities[:, 1] if outcome_type == "binary" else probabilities, is_held_out

    def compute_losses(self, row_mask: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        loss = LOSS_BY_OUTCOME_TYPE.get(self.stream.outcome_type, "log")
        return row_losses(self.stream.y[row_mask], predictions, loss=loss)

    def summarize_losses(self, losses: list[np.ndarray]) -> float:
        """Return the RMSE of a continuous outcome, and otherwise the mean loss."""
        mean_loss = float(np.concatenate(losses).mean())
        return mean_loss**0.5 if self.stream.outcome_type == "continuous" else mean_loss

    def run_retraining_rule(self, seed: int, should_retrain) -> tuple[float, int]:
        """Retrain on all past rows whenever `should_retrain(losses / reference loss)` is true."""
        predictions, is_held_out = self.train_model(0, seed)
        reference_loss = self.compute_losses(is_held_out, predictions[is_held_out]).mean()
        losses, retraining_count = [], 0
        for period in self.periods:
            if losses and should_retrain(losses[-1] / reference_loss):
                predictions = self.train_model(period, None)[0]
                retraining_count += 1
            in_period = self.stream.periods == period
            losses.append(self.compute_losses(in_period, predictions[in_period]))
        return self.summarize_losses(losses), retraining_count

    def run_detector(self, seed: int, detector) -> tuple[float, int]:
        def has_alarm(losses: np.ndarray) -> bool:
            return (
                sum(detector.update(loss) or detector.drift_detected for loss in losses.tolist())
                > 0
            )

        return self.run_retraining_rule(seed, has_alarm)

    def run_monitor(self, seed: int) -> tuple[float, Monitor]:
        X, y, days, periods, outcome_type = self.stream

        def deploy_model(period: int) -> tuple[np.ndarray, CDD]:
            predictions, is_held_out = self.train_model(period, seed)
            cdd = CDD(prefit=True, outcome_type=outcome_type)
            cdd.fit(
                X[is_held_out],
                y[is_held_out],
                offset=predictions[is_held_out],
                clusters=days[is_held_out],
                rng=seed,
            )
            return predictions, cdd

        predictions, cdd = deploy_model(0)
        monitor, losses = Monitor(cdd, split_loss=False), []
        for period in self.periods:
            if losses and monitor.history[-1].action == "retrain":
                predictions, cdd = deploy_model(period)
                monitor.replace_reference(cdd)
            in_period = periods == period
            losses.append(
                self.compute_losses(in_period, monitor.adjust_predictions(predictions[in_period]))
            )
            monitor.update(
                X[in_period],
                y[in_period],
                offset=predictions[in_period],
                clusters=days[in_period],
                rng=seed,
            )
        return self.summarize_losses(losses), monitor

    def compare_policies(self, seed: int) -> dict[str, float]:
        loss, monitor = self.run_monitor(seed)
        action_counts = Counter(advice.action for advice in monitor.history[:-1])
        record = {
            "frozen": self.run_retraining_rule(seed, lambda losses: False)[0],
            "monitor": loss,
        }
        record |= {"retrained": action_counts["retrain"], "adjusted": action_counts["adjust_level"]}
        for name, result in {
            "always": self.run_retraining_rule(seed, lambda losses: True),
            "Page-Hinkley": self.run_detector(seed, PageHinkley(mode="up")),
            "ADWIN": self.run_detector(seed, ADWIN()),
        }.items():
            record[name], record[f"{name} retrained"] = result
        return record


def measure_real_streams(loaders, data_directory: Path, seed_count: int) -> None:
    records = {}
    for name, load_stream in loaders.items():
        backtest = StreamBacktest(load_stream(data_directory))
        records |= {(name, seed): backtest.compare_policies(seed) for seed in range(seed_count)}
    table = pd.DataFrame.from_dict(records, orient="index")
    summary = table.groupby(level=0, sort=False).mean()
    summary["worst to frozen"] = (table["monitor"] / table["frozen"]).groupby(level=0).max()
    print(summary.round(3).to_string())
    for name in ("frozen", "always", "Page-Hinkley", "ADWIN"):
        print(f"monitor / {name}: {np.exp(np.log(table['monitor'] / table[name]).mean()):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "measurement", choices=("nulls", "delays", "reassurance", "growth", "real", "held-out")
    )
    parser.add_argument("--streams", type=int, help="streams, or held-out draws per real stream")
    parser.add_argument("--first-seed", type=int, default=0, help="of the null streams")
    parser.add_argument("--data", type=Path, help="the directory of the real tables")
    arguments = parser.parse_args()
    match arguments.measurement:
        case "nulls":
            measure_false_alarms(arguments.streams or 1008, arguments.first_seed)
        case "delays":
            measure_delays(arguments.streams or 100)
        case "reassurance":
            measure_false_negatives(arguments.streams or 10)
        case "growth":
            measure_growth()
        case name:
            loaders = STREAM_LOADERS if name == "real" else HELD_OUT_STREAM_LOADERS
            measure_real_streams(loaders, arguments.data, arguments.streams or 3)


if __name__ == "__main__":
    main()
