"""`save` and `load` of the built-in transfer model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from condrift import TransferClassifier, TransferRegressor, load, save
from condrift.decisions.saving.container import read_container, write_container
from tests.transfer.samples import sample_groups, sample_projects

FIXTURE = Path(__file__).with_name("saved") / "regressor.condrift"


@pytest.mark.parametrize("model_type", ["log", "count", "array", "binary", "multiclass"])
def test_a_loaded_model_gives_identical_results(tmp_path, model_type):
    X, true_means, group_codes = sample_projects(source_count=3)
    groups = np.array(["home", "a", "b", "c"])[group_codes]
    y = true_means + np.random.default_rng(99).normal(0, 0.2, len(true_means))
    model, arguments = TransferRegressor(target_group="home", log=model_type == "log"), {}
    if model_type == "count":
        arguments = {"exposure": X.age + 1}
    elif model_type == "array":
        X = X[["area", "age"]].to_numpy()
    elif model_type != "log":
        model = TransferClassifier(target_group="home")
        y = y > 11 if model_type == "binary" else np.digitize(y, [11, 11.5])
    save(model.fit(X, y, groups=groups, **arguments), tmp_path / "model")
    loaded_model = load(tmp_path / "model")

    def collect_results(model):
        if isinstance(model, TransferClassifier):
            predictions = model.predict_proba(X).tolist(), model.predict(X).tolist()
        else:
            predictions = model.predict_forecast(X, **arguments).to_dict()
        return predictions, model.report_.to_dict(), model.explain(X).to_dict(), model.get_params()

    assert collect_results(loaded_model) == collect_results(model)


def test_a_file_of_format_version_2_gives_its_recorded_forecast():
    """The model has trees, a category lookup, log features and a missing-value indicator."""
    recorded_results = json.loads(FIXTURE.with_suffix(".json").read_text())
    forecast = load(FIXTURE).predict_forecast(pd.DataFrame(recorded_results["rows"])).to_dict()
    for name, expected in recorded_results["forecast"].items():
        assert forecast[name] == pytest.approx(expected, rel=1e-9), name


def test_an_estimator_or_an_unfitted_model_is_not_saved(tmp_path):
    X, y, groups = sample_groups()
    with pytest.raises(TypeError, match="cannot hold Ridge"):
        save(
            TransferRegressor(Ridge(), target_group=0).fit(X, y, groups=groups), tmp_path / "model"
        )
    with pytest.raises(ValueError, match="not fitted"):
        save(TransferRegressor(), tmp_path / "model")


def test_a_truncated_or_invalid_array_is_rejected(tmp_path):
    records, archive = read_container(FIXTURE)
    invalid_indices = {
        name: archive.arrays[name] + 1e6 for name in ("predictor0.nodes", "predictor0.encoding")
    }
    truncated_arrays = {
        name: archive.arrays[name][..., :-1]
        for name in ("range", "error_quantiles", "predictor0.covariance", "predictor0.functions")
    }
    for name, array in [*invalid_indices.items(), *truncated_arrays.items()]:
        write_container(tmp_path / "model", records, archive.arrays | {name: array})
        with pytest.raises(ValueError, match=str(tmp_path)):
            load(tmp_path / "model")


def test_a_loaded_model_rejects_numbers_in_a_date_column(tmp_path):
    X, y, groups = sample_projects(source_count=2)
    dated_frame = X.assign(age=pd.Timestamp("2020") + pd.to_timedelta(X.age.round(), "D"))
    save(TransferRegressor(target_group=0).fit(dated_frame, y, groups=groups), tmp_path / "model")
    with pytest.raises(TypeError, match="'age' holds numbers"):
        load(tmp_path / "model").predict(X)
