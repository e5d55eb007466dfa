"""The vector functions, against NumPy."""

import numba
import numpy as np
import pytest

from lensfm.core import simd


@numba.njit
def exp_and_log(values, out):
    for f in simd.lanes(values.shape[1]):
        simd.store(out, 0, f, simd.exp(simd.load(values, 0, f)))
        simd.store(out, 1, f, simd.log(simd.load(values, 1, f)))


def test_exp_and_log():
    values = np.float32([np.linspace(-59, 20, 4096), np.geomspace(1e-3, 1e7, 4096)])
    exp_and_log(values, out := np.empty_like(values))
    assert out[0] == pytest.approx(np.exp(values[0].astype(float)), rel=1e-5)
    assert out[1] == pytest.approx(np.log(values[1].astype(float)), abs=3e-6)
