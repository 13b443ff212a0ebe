import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from prep_assets.kinds.token_arrays import first_out_of_range
from prep_assets_tests.support.memory import peak_bytes

TYPES = st.sampled_from(["i1", "u1", "<i2", ">i2", "<u2", "<i8", "<u8", "<f4"])


@given(arrays(TYPES, st.tuples(st.integers(0, 3), st.integers(1, 3))), st.sampled_from([1, 128, 256, 1024, 2**32 - 2]))
def test_the_first_token_outside_the_vocabulary_is_found(tokens, size):
    values = {index: float(value) for index, value in np.ndenumerate(tokens)}
    wrong = [index for index, value in values.items() if not (0 <= value < size and value.is_integer())]
    assert first_out_of_range(tokens, size) == (wrong[0] if wrong else None)


def test_a_negative_token_is_found_when_its_type_is_narrower_than_the_vocabulary():
    assert first_out_of_range(np.array([5, -1], np.int8), 1024) == (1,)


@pytest.mark.parametrize("dtype", ["i2", "f4"])
@pytest.mark.parametrize("first", [0, 400_001])
def test_refusing_an_array_takes_less_memory_than_the_array(dtype, first):
    tokens = np.zeros((4, 500_000), dtype).T
    tokens[first:, 1:] = -1
    peak, found = peak_bytes(lambda: first_out_of_range(tokens, 1024))
    assert found == (first, 1)
    assert peak < tokens.nbytes / 4
