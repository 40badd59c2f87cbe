import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from condrift import engine

pytestmark = pytest.mark.usefixtures("each_engine")
tied_values = st.lists(st.integers(-20, 20), max_size=100).map(lambda values: np.sort(values) / 2)


@given(tied_values, tied_values)
def test_merge_sorted_matches_sorted(a, b):
    out = np.full(len(a) + len(b), np.nan)
    engine().kernels.merge_sorted(a, b, out)
    assert out.tolist() == sorted([*a, *b])
