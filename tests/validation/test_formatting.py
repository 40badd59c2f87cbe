import datetime as dt
import json
from dataclasses import dataclass

import numpy as np
import pytest

from condrift._formatting import Serializable, Tabular, format_text_table, suggest_name


@dataclass(frozen=True)
class Row:
    name: object
    value: float


@dataclass(frozen=True, repr=False)
class Result(Serializable, Tabular):
    _row_type = Row
    _serialized_properties = ("row_count",)

    rows: tuple[Row, ...]
    draws: object = None
    _private: int = 0

    @property
    def row_count(self):
        return len(self.rows)

    def _get_rows(self):
        return self.rows

    def _format_summary(self):
        return "<summary>"


def test_to_dict_is_strict_json_of_the_public_fields():
    records = (Row(dt.date(2024, 1, 2), np.nan), Row(np.int64(3), np.float32(0.5)))
    json_text = json.dumps(Result(records, np.array([1, np.inf])).to_dict(), allow_nan=False)
    assert json.loads(json_text) == {
        "rows": [{"name": "2024-01-02", "value": None}, {"name": 3, "value": 0.5}],
        "draws": [1, None],
        "row_count": 2,
    }


def test_a_tabular_result_escapes_text_for_terminals_and_html():
    result = Result((Row("<b>\x1b[2J\u202e", 1.0),))
    assert "<b>\\x1b[2J\\u202e" in repr(result)
    assert "<b>" not in result._repr_html_()
    assert "&lt;summary&gt;" in result._repr_html_()
    assert result.to_frame("polars").to_dicts() == result.to_records()


def test_wide_and_combining_characters_are_aligned():
    records = [{"name": "東京", "n": 1}, {"name": "e\u0301", "n": 10}]
    assert format_text_table(records).splitlines() == ["name   n", "東京   1", "e\u0301     10"]


def test_a_long_table_is_truncated_in_the_middle():
    records = [{"n": index} for index in range(100)]
    assert format_text_table(records, max_rows=2).split() == ["n", "0", "...", "99"]
    assert len(format_text_table(records, max_rows=None).split()) == 101


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("floor area", "Did you mean 'Floor_Area'?"),
        ("West Midlands", "Did you mean 'West Midlands Region'?"),
        ("zzz", "It has 'Floor_Area', 'East Midlands', 'West Midlands Region'."),
    ],
)
def test_a_name_suggestion_prefers_whole_words(name, expected):
    assert suggest_name(name, ["Floor_Area", "East Midlands", "West Midlands Region"]) == expected
