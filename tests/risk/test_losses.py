import numpy as np
import pytest
from sklearn import metrics

from condrift import row_losses

RNG = np.random.default_rng(0)
COUNTS, MEANS = RNG.poisson(2, 200), RNG.uniform(0.5, 4, 200)
LABELS, PROBABILITIES = RNG.integers(3, size=200), RNG.dirichlet([1, 1, 1], 200)


@pytest.mark.parametrize(
    ("loss", "y", "predictions", "metric"),
    [
        ("squared", COUNTS, MEANS, metrics.mean_squared_error),
        ("absolute", COUNTS, MEANS, metrics.mean_absolute_error),
        ("poisson", COUNTS, MEANS, metrics.mean_poisson_deviance),
        ("zero_one", LABELS, PROBABILITIES.argmax(1), metrics.zero_one_loss),
        (
            "zero_one",
            LABELS.astype(str),
            PROBABILITIES.argmax(1).astype(str),
            metrics.zero_one_loss,
        ),
        ("log", LABELS, PROBABILITIES, metrics.log_loss),
        ("log", LABELS == 0, PROBABILITIES[:, 0], metrics.log_loss),
        ("brier", LABELS, PROBABILITIES, metrics.brier_score_loss),
        ("brier", LABELS == 0, PROBABILITIES[:, 0], metrics.brier_score_loss),
    ],
)
def test_weighted_mean_loss_matches_scikit_learn(loss, y, predictions, metric):
    actual = np.average(row_losses(y, predictions, loss=loss), weights=MEANS)
    assert actual == pytest.approx(metric(y, predictions, sample_weight=MEANS))


@pytest.mark.parametrize("loss", ["squared", "poisson", "zero_one", "log", "brier"])
@pytest.mark.parametrize("y", [[1, None, 0], np.ma.array([1, 1, 0], mask=[0, 1, 0])])
def test_missing_outcome_gives_missing_loss(loss, y):
    losses = row_losses(y, np.ones(3, int), loss=loss)
    assert np.isnan(losses).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("y", "predictions", "loss", "message"),
    [
        ([0, 1], [0.2, 0.7], "zero_one", "not scores"),
        (["0", "1"], [0, 1], "zero_one", "labels like"),
        ([0, 1], [-2.0, 3.0], "log", "needs probabilities"),
        ([1, 2], [0.2, 0.7], "log", "not among the classes"),
        ([1, 2], [1, -0.5], "poisson", "non-negative predictions; got -0.5 at row index 1"),
        ([0, 1], [1], "squared", "1 predictions"),
        ([0, 1], [0, 1], metrics.mean_squared_error, "not their mean"),
        ([0, 1], [0, 1], "hinge", "must be one of"),
    ],
)
def test_invalid_arguments_raise(y, predictions, loss, message):
    with pytest.raises(ValueError, match=message):
        row_losses(y, predictions, loss=loss)
