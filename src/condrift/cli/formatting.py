"""Formatting of counts, lists, scores and shifts for display."""

import math
import re
from collections.abc import Sequence

from condrift._formatting import format_number

_MAX_LISTED_NAMES = 8
_NUMBER = r"[-+]?\d+(?:\.\d+)?(?:e[-+]\d+)?"
# A difference of outcomes within a reason: an estimate with its interval, or a magnitude.
_DIFFERENCE = re.compile(
    rf"(?P<estimate>{_NUMBER} \({_NUMBER} to {_NUMBER}\))"
    rf"|(?P<correction>(?<=predictions by ){_NUMBER})"
    rf"|(?:(?<=shift is )|(?<=tolerance of ))(?>{_NUMBER})(?! residual|%)"
)


def format_count(item_count: int, noun: str) -> str:
    return f"{item_count:,} {noun}{'s' * (item_count != 1)}"


def format_list(names: Sequence[object]) -> str:
    texts = [str(name) for name in names]
    if len(texts) > _MAX_LISTED_NAMES:
        texts[_MAX_LISTED_NAMES - 1 :] = [f"{len(texts) - _MAX_LISTED_NAMES + 1:,} more"]
    return f"{', '.join(texts[:-1])} and {texts[-1]}" if len(texts) > 1 else "".join(texts)


def format_score(score: float) -> str:
    return f"{score:,.1f}" if math.isfinite(score) else "-"


def format_pvalue(pvalue: float) -> str:
    if math.isnan(pvalue):
        return "-"
    return "<0.001" if pvalue < 0.001 else f"{pvalue:.3f}"


def format_shift(shift: float, log: bool) -> str:
    """Format a signed difference in the outcome's units, or as a percentage if `log`."""
    if not log:
        return format_number(shift, "+")
    if not abs(shift) < math.log(1000):
        return "-"
    change = math.expm1(shift)
    if 1e-9 < abs(change) < 0.0005:  # such as a slope per square meter
        return f"{100 * change:+.1g}%"
    return f"{change:+,.{1 if abs(change) < 0.0995 else 0}%}"


def format_magnitude(magnitude: float, log: bool) -> str:
    """Format a non-negative difference as `format_shift` does, without the sign."""
    return format_shift(magnitude, log).lstrip("+")


def format_shift_cells(shift: float, low: float, high: float, log: bool) -> dict[str, str]:
    """Return the cells "shift" and "interval". An unbounded interval means no measurement."""
    limits = format_shift(low, log), format_shift(high, log)
    return {
        "shift": format_shift(shift, log) if math.isfinite(high - low) else "-",
        "interval": "-" if "-" in limits else " to ".join(limits),
    }


def translate_reason(reason: str, log: bool) -> str:
    """Return `reason`, with differences of logarithms as percentages if `log`."""

    def format_difference(match: re.Match[str]) -> str:
        formatter = format_shift if match["estimate"] or match["correction"] else format_magnitude
        return re.sub(_NUMBER, lambda number: formatter(float(number[0]), True), match[0])

    return _DIFFERENCE.sub(format_difference, reason) if log else reason
