"""Cases whose stored outputs depart from the specification by more than the suite's tolerances,
and their right outputs, computed in float64."""

import re
from collections.abc import Callable

import numpy as np

from tests.support.jobs import Array

Reference = Callable[..., Array]


def saturating_product(*inputs: Array) -> Array:
    """The suite's int8 results wrap around."""
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = (x.astype(np.float64) for x in inputs)
    product = ((a - a_zero) * a_scale) @ ((b - b_zero) * b_scale)
    return np.clip(np.rint(product / scale) + zero, -128, 127).astype(np.int8)


def inverse_transform(x: Array, *_axis: Array) -> Array:
    """The suite's results hold rounding noise of 2e-7 where they should be 0."""
    result = np.fft.ifft(x.astype(np.float64) @ [1, 1j], axis=1)
    return np.stack([result.real, result.imag], axis=-1).astype(x.dtype)


REFERENCES: dict[str, Reference] = {
    r"test_qlinearmatmul_[23]D_int8_float(16|32)": saturating_product,
    r"test_dft_inverse(_opset19)?": inverse_transform,
}


def reference_for(name: str) -> Reference | None:
    return next((f for pattern, f in REFERENCES.items() if re.fullmatch(pattern, name)), None)
