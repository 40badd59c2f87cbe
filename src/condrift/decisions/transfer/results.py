"""Result types of the transfer estimators."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from condrift._formatting import (
    Record,
    Serializable,
    Tabular,
    convert_to_records,
    format_html_table,
    format_number,
    format_text_table,
)
from condrift._typing import BoolArray, FloatArray

type StrategyName = Literal[
    "hierarchical", "target_only", "pooled", "ranked_cut", "own_level", "downweighted"
]
type EffectScale = Literal["outcome", "log", "log_odds"]


@dataclass(frozen=True)
class Source(Serializable):
    """One source group.

    Attributes
    ----------
    name, rows
        Its label and row count.
    score
        Dissimilarity to the target; NaN if unknown. For the built-in model, the root mean
        squared difference of the two groups' fits, after subtracting `level`.
    used, chosen_share
        Whether it has a noticeable weight, and in what fraction of the validation rounds it had.
    weight
        For the built-in model, its share in the target's estimate. With an estimator, the weight
        of each of its rows, against 1 for a target row.
    level
        How far its outcome lies above the target's at equal inputs, on the link scale. With an
        estimator it is 0 unless the strategy is "own_level".
    """

    name: Any
    rows: int
    score: float
    used: bool
    chosen_share: float
    weight: float
    level: float


@dataclass(frozen=True, repr=False)
class TransferReport(Tabular, Serializable):
    """What was trained on, and the error to expect on new target rows.

    Attributes
    ----------
    strategy
        "hierarchical" for the built-in model; otherwise the rows that the estimator was given.
    weight
        The sum of the built-in model's source weights, or the mean weight of a borrowed row.
    n_target
        The number of target rows.
    rmse, rmse_standard_error, target_only_rmse, pooled_rmse
        Root mean squared errors on target rows that had no part in the fit or in any choice. They
        are of log(y) under `log=True`, and the root of the Brier score for a classifier. Without
        validation rounds, `rmse` is the model's own estimate and the others are NaN.
    rounds, strategy_share
        The number of validation rounds, and the fraction that selected `strategy`.
    sources
        The most useful first.
    """

    strategy: StrategyName
    weight: float
    n_target: int
    rmse: float
    target_only_rmse: float
    pooled_rmse: float
    rmse_standard_error: float
    rounds: int
    strategy_share: float
    sources: tuple[Source, ...]

    _row_type = Source
    _serialized_properties = ("description",)

    @property
    def description(self) -> str:
        """The strategy, as a sentence."""
        used_count, source_count = sum(source.used for source in self.sources), len(self.sources)
        sources = "the one source" if source_count == 1 else f"all {source_count:,} sources"
        target = f"Train on the target's {self.n_target:,} row{'s' * (self.n_target != 1)}"
        mean_weight = f"at a mean weight of {self.weight:.2g} per row"
        if not self.n_target:
            return f"The target has no rows: predict for a new group from {sources}."
        return {
            "hierarchical": f"{target} and {sources} in a hierarchical model, which takes "
            f"{self.weight:.0%} of its estimate from the sources.",
            "target_only": f"{target} alone.",
            "pooled": f"{target} and {sources}.",
            "ranked_cut": f"{target} and the best {used_count:,} of {source_count:,} sources.",
            "own_level": f"{target} and {sources}, moved to the target's level, {mean_weight}.",
            "downweighted": f"{target} and {sources}, {mean_weight}.",
        }[self.strategy if source_count else "target_only"]

    def _get_rows(self) -> Sequence[Source]:
        return self.sources

    def _format_summary(self) -> str:
        lines = [self.description]
        if self.strategy != "hierarchical":
            agreeing_count = round(self.strategy_share * self.rounds)
            lines.append(
                f"{agreeing_count} of {self.rounds} validation rounds chose this strategy."
            )
        if not self.rounds:
            return f"{lines[0]}\nExpected RMSE, not validated: {format_number(self.rmse)}\n"
        lines.append(
            f"Expected RMSE on new target rows: {format_number(self.rmse)} "
            f"(standard error {format_number(self.rmse_standard_error)}), against "
            f"{format_number(self.target_only_rmse)} for the target alone and "
            f"{format_number(self.pooled_rmse)} for everything pooled.\n"
        )
        return "\n".join(lines)


@dataclass(frozen=True)
class ForecastRow:
    prediction: float
    mean: float
    low: float
    high: float
    extrapolated: bool


@dataclass(frozen=True, repr=False, eq=False)
class Forecast(Tabular, Serializable):
    """Predictions with intervals, in the outcome's units.

    Attributes
    ----------
    coverage
        The probability of each interval.
    prediction, mean : (rows,)
        They are equal, except that `prediction` is the median under `log=True`.
    low, high : (rows,)
        The prediction interval of each row.
    extrapolated : (rows,)
        True where an input is outside the training range, an unseen category, or missing in a
        feature that was always present.
    total, total_low, total_high
        The expected sum of the rows' outcomes, and its prediction interval.
    """

    coverage: float
    prediction: FloatArray
    mean: FloatArray
    low: FloatArray
    high: FloatArray
    extrapolated: BoolArray
    total: float
    total_low: float
    total_high: float

    _row_type = ForecastRow

    def _get_rows(self) -> Sequence[ForecastRow]:
        columns = (self.prediction, self.mean, self.low, self.high, self.extrapolated)
        return list(map(ForecastRow, *(column.tolist() for column in columns), strict=True))

    def _format_summary(self) -> str:
        total, low, high = map(format_number, (self.total, self.total_low, self.total_high))
        return f"Total {total}, with a {100 * self.coverage:g}% interval of {low} to {high}\n"


@dataclass(frozen=True)
class FeatureEffect(Serializable):
    """The mean change in the prediction when one feature goes from `baseline` to `value`.

    Attributes
    ----------
    feature, baseline, value
        A number goes from its lower to its upper quartile. A category replaces the most frequent.
    effect, low, high
        The change in the target, on the scale `Explanation.scale`, with its credible interval.
    source_effect
        The same change in the average source.
    difference, difference_low, difference_high
        `effect` minus `source_effect`.
    outcome_class
        For a classifier, the class whose log odds change; otherwise None.
    """

    feature: str
    baseline: float | str
    value: float | str
    effect: float
    low: float
    high: float
    source_effect: float
    difference: float
    difference_low: float
    difference_high: float
    outcome_class: Any = None

    @property
    def differs_from_sources(self) -> bool:
        return self.difference_low > 0 or self.difference_high < 0

    def format_values(self) -> list[str]:
        """Return `baseline` and `value` as text."""
        return [
            value if isinstance(value, str) else f"{value:.4g}".replace("e+0", "e")
            for value in (self.baseline, self.value)
        ]


@dataclass(frozen=True)
class SourceVerdict(Serializable):
    """A source's weight and level, and the conditional test of its rows against the target's.

    `verdict` is None, and `pvalue` NaN, if either group has too few rows for the test.
    """

    name: Any
    rows: int
    weight: float
    level: float
    verdict: str | None
    pvalue: float


@dataclass(frozen=True, repr=False)
class Explanation(Tabular, Serializable):
    """Feature effects, largest first, and sources, most useful first. `to_frame` has effects."""

    scale: EffectScale
    coverage: float
    effects: tuple[FeatureEffect, ...]
    sources: tuple[SourceVerdict, ...]

    _row_type = FeatureEffect

    def format_effect(self, effect: float) -> str:
        """Format an effect with its sign; as a percentage if `scale` is "log"."""
        if self.scale == "log" and math.isfinite(effect):
            return f"{math.expm1(min(effect, 100)):+.1%}"
        return format_number(effect, "+")

    def format_effects(self) -> list[dict[str, str]]:
        """Return `effects` as records of text."""
        return [
            {
                **({} if row.outcome_class is None else {"class": str(row.outcome_class)}),
                "feature": row.feature,
                "change": " to ".join(row.format_values()),
                "effect": self.format_effect(row.effect),
                "interval": f"{self.format_effect(row.low)} to {self.format_effect(row.high)}",
                "in sources": self.format_effect(row.source_effect),
                "differs": "yes" if row.differs_from_sources else "no",
            }
            for row in self.effects
        ]

    def _get_rows(self) -> Sequence[FeatureEffect]:
        return self.effects

    def _get_display_records(self) -> Sequence[Record]:
        return self.format_effects()

    def _format_summary(self) -> str:
        subject = "log odds" if self.scale == "log_odds" else "outcome"
        return f"Effects on the target's {subject}, with {100 * self.coverage:g}% intervals"

    def __repr__(self) -> str:
        sources = format_text_table(convert_to_records(self.sources))
        return f"{super().__repr__()}\n\n{sources}".strip()

    def _repr_html_(self) -> str:
        sources = format_html_table("Sources", convert_to_records(self.sources))
        return super()._repr_html_() + sources
