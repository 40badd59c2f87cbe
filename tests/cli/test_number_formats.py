"""Currencies, units, signs and decimal marks."""

import numpy as np
import polars as pl
import pytest
from babel.numbers import format_currency

AMOUNTS = [14230, -950, 0, 1_204_500, 120, 345, 4230, 78_000]


@pytest.mark.parametrize(
    ("currency", "locale"),
    [
        *[("USD", "en_US"), ("EUR", "de_DE"), ("EUR", "fr_FR"), ("EUR", "nl_NL"), ("BRL", "pt_BR")],
        *[("CHF", "de_CH"), ("SEK", "sv_SE"), ("DKK", "da_DK"), ("PLN", "pl_PL"), ("INR", "en_IN")],
        *[("JPY", "ja_JP"), ("ZAR", "en_ZA"), ("ILS", "he_IL"), ("IDR", "id_ID"), ("MYR", "ms_MY")],
        *[("NOK", "en_GB"), ("HKD", "en_US"), ("RUB", "ru_RU"), ("CLP", "es_CL"), ("PEN", "es_PE")],
        *[("NOK", "nb_NO"), ("XOF", "fr_SN"), ("MAD", "ar_MA"), ("PKR", "en_PK"), ("CZK", "cs_CZ")],
    ],
)
@pytest.mark.parametrize("format_type", ["standard", "accounting"])
def test_amounts_are_parsed_in_any_currency_and_locale(read_column, currency, locale, format_type):
    cells = [
        format_currency(amount, currency, locale=locale, format_type=format_type)
        for amount in AMOUNTS
    ]
    assert read_column(*cells).read_inferred("x").to_list() == AMOUNTS


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([" $1,234.50 ", " $-   ", " $(12.00)"], [1234.5, 0, -12]),
        (["1.234,50 €", " -   € ", "-12,00 €"], [1234.5, 0, -12]),
        (["CHF 12.50", "CHF -", "CHF-3.00"], [12.5, 0, -3]),
        ([" 1,234.50 ", " -   ", " (12.00)"], [1234.5, 0, -12]),
        (["12.5", "-", "0"], [12.5, None, 0]),
        (["1.234,50-", "12,00"], [-1234.5, 12]),
        (["kr 1.200,-", "kr 950,50"], [1200, 950.5]),
        (["Fr. 1'200.–", "Fr. 950.50"], [1200, 950.5]),
        (["Rs.120", "Rs.1,20,000"], [120, 120_000]),
        (["R$5", "R$10", "R$120"], [5, 10, 120]),
        (["5 zł", "10 zł", "20 zł"], [5, 10, 20]),
        (["USD 5", "10", "USD 20"], [5, 10, 20]),
        (["1025 m2", "n/a", "-", "80 m²"], [1025, None, None, 80]),
        (["2.5 km/h", "3 km/h"], [2.5, 3]),
        (["1200円", "980円"], [1200, 980]),
        (["2.9%", "0", "-0.1%"], [0.029, 0, -0.001]),
    ],
)
def test_signs_zeros_and_units_are_parsed(read_column, cells, expected):
    assert read_column(*cells).read_inferred("x").to_list() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2.9%", "3.5%", "2.9"], "'2.9%' in row 2 and '2.9' in row 4"),
        (["500 m", "2.5 km"], "'500 m' in row 2 and '2.5 km' in row 3"),
        (["950", "12K"], "mixes units"),
        (["$950", "$12k"], "mixes units"),
        (["R$540", "included", "R$120"], "row 3: 'included' is not a number"),
        (["100", "10²"], "'10²' is not a number"),
        (["5", "--5"], "'--5' is not a number"),
        (["5", "(5"], "'.5' is not a number"),
        (["5", "5-7"], "'5-7' is not a number"),
    ],
)
def test_mixed_units_and_text_are_errors(read_column, cells, message):
    with pytest.raises(ValueError, match=message):
        read_column(*cells).read_inferred("x")


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd", "3rd"],
        ["2B", "3A", "3B"],
        ["<1 year", "2 years", "10+ years"],
        ["0-10", "10-20"],
        ["$", "$$"],
        ["R-101", "R-102"],
        ["Zone 101", "Zone 102"],
        [f"E{number}" for number in range(1, 21)],
        [f"site {number}" for number in range(30)],
        [f"P{number:03}" for number in range(1, 200)],
        [f"{number}{letter}" for number in (101, 205) for letter in "ABCD"],
    ],
    ids=lambda cells: cells[0],
)
def test_codes_with_digits_are_labels(read_column, cells):
    labels = read_column(*cells).read_inferred("x")
    assert (labels.dtype == pl.Enum, labels.to_list()) == (True, cells)


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (",", ["$14,230 ", "$4,230 "], [14230, 4230]),
        (",", ["14,230", "950"], [14230, 950]),
        (",", ["14.230 €", "4.230 €"], [14230, 4230]),
        (",", ["$3.459", "$3.199"], [3.459, 3.199]),
        (
            ";",
            ["14.230", "4.230", "1.100", "950", "120", "345"],
            [14230, 4230, 1100, 950, 120, 345],
        ),
    ],
)
def test_ambiguous_separator_before_three_digits_is_resolved(
    read_table, delimiter, cells, expected
):
    table = read_table(
        f"x{delimiter}y\n" + "".join(f'"{cell}"{delimiter}1\n' for cell in cells), ["x"]
    )
    np.testing.assert_array_equal(table.read_numbers("x"), expected)
    assert ("--decimal overrides" in "".join(table.notes)) == (expected[0] > 1000)
