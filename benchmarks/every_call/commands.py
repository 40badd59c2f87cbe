"""Each command as a whole process on a CSV file, against `benchmarks.every_call.script`."""

import json
import pickle
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import condrift
from benchmarks.every_call.library_calls import create_ridge_model, get_transfer_dataset
from benchmarks.every_call.problems import Problem, convert_to_export
from benchmarks.every_call.timed_call import CallSpec, TimedCall

TABLES = ("small", "large", "ames")
_GROUP_OPTIONS = ["--by=site", "--target=site 0"]
_OPTIONS = {
    "diagnose": ["--by=site", "--reference=site 0", "--batch=site 1", "--independent"],
    "screen": [*_GROUP_OPTIONS, "--workers=1"],
    "monitor": ["--date=date", "--reference=2023", "--independent"],
    "transfer": _GROUP_OPTIONS,
    "decompose": ["--predictions=prediction", "--by=site", "--source=site 0", "--target=site 1"],
}


@cache
def _get_data_directory() -> TemporaryDirectory:
    return TemporaryDirectory()


def run_module(*arguments: object) -> str:
    command = [sys.executable, "-m", *map(str, arguments)]
    repository = Path(__file__).parents[2]
    process = subprocess.run(command, cwd=repository, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"{command} exited with {process.returncode}:\n{process.stderr}")
    return process.stdout


def write_export(problem: Problem) -> Path:
    path = Path(_get_data_directory().name, f"{problem.name}.csv")
    if not path.exists():
        convert_to_export(problem).round(5).to_csv(path, index=False)
    return path


def prepare_command(command: str, problem: Problem) -> TimedCall:
    path = write_export(problem)
    options = [
        "--outcome=y",
        "--features",
        ",".join(problem.dataset.X),
        *_OPTIONS[command],
        "--json",
    ]
    return TimedCall(
        partial(run_module, "condrift", command, path, *options),
        partial(run_module, "benchmarks.every_call.script", command, path),
        lambda output: json.loads(output)["decision"],
    )


def prepare_predict_command(problem: Problem) -> TimedCall:
    """Predict every row of the file; the baseline unpickles a ridge regression."""
    path, dataset = write_export(problem), get_transfer_dataset(problem)
    model = condrift.TransferRegressor(target_group="site 0", random_state=0)
    model_path, output_path = path.with_suffix(".condrift"), path.with_suffix(".output.csv")
    condrift.save(model.fit(dataset.X, dataset.y, groups=dataset.groups), model_path)
    path.with_suffix(".pickle").write_bytes(
        pickle.dumps(create_ridge_model(dataset.X).fit(dataset.X, dataset.y))
    )
    return TimedCall(
        partial(run_module, "condrift", "predict", model_path, path, "--output", output_path),
        partial(run_module, "benchmarks.every_call.script", "predict", path),
        lambda _: len(output_path.read_text().splitlines()) == 1 + len(problem.dataset.y),
    )


CALLS = {
    f"condrift {name}": CallSpec(partial(prepare_command, name), tables=TABLES) for name in _OPTIONS
} | {"condrift predict": CallSpec(prepare_predict_command, tables=TABLES)}
