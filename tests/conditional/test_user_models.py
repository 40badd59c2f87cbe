"""A user's model receives the user's own table."""

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from condrift import CDD, Monitor, load, save
from condrift._validation.dataset import read_dataset
from condrift.conditional.surfaces import fit_dataset_surface
from condrift.conditional.surfaces.crossfit import CrossFit

each_test = pytest.mark.parametrize(
    "create_cdd", [CDD, CDD.published], ids=["default", "published"]
)


def sample_frame(row_count, seed, missing_rate=0.0):
    rng = np.random.default_rng(seed)
    area, grade = rng.normal(size=row_count), rng.integers(1, 5, row_count)
    is_new = rng.random(row_count) < 0.5
    y = 0.5 * area + 3 * is_new + 2 * (grade == 3) + rng.normal(0, 0.3, row_count)
    columns = {
        "area": np.where(rng.random(row_count) < missing_rate, np.nan, area),
        "is_new": is_new,
        "grade": pd.Categorical(grade, [1, 2, 3, 4]),
        "region": rng.choice(["north", "south"], row_count),
        "built": pd.Timestamp("2020-01-01")
        + pd.to_timedelta(rng.integers(999, size=row_count), "D"),
    }
    return pd.DataFrame(columns), y


def create_pipeline(numeric_step=None):
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["is_new", "grade", "region"]),
        (numeric_step or SimpleImputer(), ["area"]),
    )
    return make_pipeline(encoder, Ridge())


@each_test
def test_a_prefit_pipeline_keeps_its_accuracy_through_saving(create_cdd, tmp_path):
    pipeline = create_pipeline().fit(*sample_frame(300, 0, 0.1))
    cdd = create_cdd(surface=pipeline, prefit=True).fit(*sample_frame(200, 1, 0.1), rng=0)
    save(cdd, tmp_path / "file")
    loaded, batch = load(tmp_path / "file", surface=pipeline), sample_frame(100, 2, 0.1)
    assert cdd.check_surface().r_squared == loaded.check_surface().r_squared > 0.94
    assert loaded.test(*batch, rng=0).score == cdd.test(*batch, rng=0).score
    assert cdd.test(*batch, rng=0).batch_rows == 100


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.table])
def test_a_function_receives_the_dtypes_and_nulls_of_the_frame(convert, tmp_path):
    def get_table(seed):
        X, y = sample_frame(60, seed, 0.2)
        return convert(X.drop(columns="grade")), y

    expected_schema, null_counts = nw.from_native(get_table(0)[0]).schema, []

    def predict(X):
        frame = nw.from_native(X)
        assert type(X) is type(get_table(0)[0])
        assert frame.schema == expected_schema
        null_counts.append(frame["area"].null_count())
        return 3.0 * frame["is_new"].to_numpy()

    cdd = CDD(surface=predict).fit(*get_table(0), rng=0)
    save(cdd, tmp_path / "file")
    loaded = load(tmp_path / "file", surface=predict)
    assert loaded.test(*get_table(1), rng=0).score == cdd.test(*get_table(1), rng=0).score
    assert min(null_counts) > 0


def test_changing_the_frame_after_fit_does_not_change_the_reference():
    pipeline, (X, y) = create_pipeline().fit(*sample_frame(300, 0)), sample_frame(100, 1)
    cdd = CDD(surface=pipeline, prefit=True).fit(X, y, rng=0)
    X.loc[:, "is_new"] = ~X["is_new"]
    assert cdd.check_surface().r_squared > 0.94


@each_test
@pytest.mark.parametrize("reference_missing_rate", [0.0, 0.1])
@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(create_pipeline(), {"ridge__alpha": [0.1, 1]}, cv=2),
        create_pipeline(StandardScaler()),
        make_pipeline(StandardScaler(), Ridge()),
        Ridge(),
    ],
    ids=["search", "no imputer", "no encoder", "bare"],
)
def test_any_estimator_fits_a_mixed_frame(create_cdd, estimator, reference_missing_rate):
    cdd = create_cdd(surface=estimator).fit(*sample_frame(150, 0, reference_missing_rate), rng=0)
    assert cdd.check_surface().r_squared > 0.9
    assert cdd.test(*sample_frame(60, 1, 0.1), rng=0).batch_rows == 60


def test_a_fitted_warm_start_forest_is_refitted():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    forest = RandomForestRegressor(5, warm_start=True).fit(X, -X[:, 0])
    assert CDD(surface=forest).fit(X, X[:, 0], rng=0).check_surface().r_squared > 0.9


def test_an_estimator_that_accepts_no_format_raises_its_own_error():
    with pytest.raises(ValueError, match="'alpha' parameter"):
        CDD(surface=Ridge(alpha=-1)).fit(*sample_frame(50, 0, 0.1))


def sample_classes(seed):
    X = np.random.default_rng(seed).normal(size=(150, 1))
    return X, np.array(["low", "mid", "high"])[np.digitize(X[:, 0], [-0.5, 0.5])]


@pytest.mark.parametrize(
    ("surface", "prefit"),
    [
        (LogisticRegression(), False),
        (SVC(), False),
        (LogisticRegression().fit(*sample_classes(1)), True),
    ],
)
def test_a_classifier_predicts_one_row_per_class(surface, prefit):
    dataset = read_dataset(*sample_classes(0), "")
    probabilities = CrossFit(surface, dataset, 0, prefit=prefit).predict(dataset)
    assert probabilities.shape == (3, 150)
    assert np.mean(probabilities.argmax(axis=0) == dataset.y) > 0.9


def test_a_model_that_does_not_fit_the_classes_is_an_error():
    dataset = read_dataset(*sample_classes(0), "")
    with pytest.raises(ValueError, match="3 classes, so surface must be a classifier"):
        CrossFit(Ridge(), dataset, 0, prefit=False).predict(dataset)
    other = LogisticRegression().fit([[0], [1]], ["cat", "dog"])
    with pytest.raises(ValueError, match=r"surface has the classes \['cat', 'dog'\]"):
        fit_dataset_surface(other, dataset, 0, prefit=True)(dataset.features)


def test_a_loaded_monitor_passes_the_users_frame_to_its_model(tmp_path):
    pipeline = create_pipeline().fit(*sample_frame(300, 0, 0.1))
    monitor = Monitor(CDD(surface=pipeline, prefit=True).fit(*sample_frame(200, 1, 0.1), rng=0))
    monitor.update(*sample_frame(40, 2, 0.1), rng=0)
    save(monitor, tmp_path / "file")
    monitors = monitor, load(tmp_path / "file", surface=pipeline)
    expected, actual = (instance.update(*sample_frame(40, 3, 0.1), rng=0) for instance in monitors)
    assert actual.to_dict() == expected.to_dict()
    assert actual.action in ("keep", "collect_more")
    assert actual.loss < 0.3


@pytest.mark.parametrize(
    ("create_frame", "has_pipeline"),
    [(pd.DataFrame, True), (pl.DataFrame, True), (pa.table, False)],
)
def test_cross_fitting_on_many_categories_keeps_the_level(create_frame, has_pipeline):
    rng = np.random.default_rng(0)
    effects = rng.normal(size=100)

    def sample_rows():
        codes, x = rng.integers(100, size=500), rng.normal(size=500)
        frame = create_frame({"x": x, "shop": [f"shop {code}" for code in codes]})
        return frame, x + effects[codes] + rng.normal(size=500)

    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["shop"]), remainder="passthrough"
    )
    cdd = CDD(surface=make_pipeline(encoder, Ridge()) if has_pipeline else "spline")
    scores = [cdd.fit(*sample_rows(), rng=0).test(*sample_rows(), rng=0).score for _ in range(3)]
    assert np.median(scores) < 0.5
    assert cdd.check_surface().r_squared > 0.45  # the surface itself keeps the categories
