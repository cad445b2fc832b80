"""Runs one operator through the daemon and on ONNX Runtime."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from tests.support.jobs import Array, Runner, make_model, reference_session


def floats(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def node_model(
    operator: str,
    arrays: Sequence[Array | None],
    *,
    fed: int = 1,
    outputs: int = 1,
    opset: int = 21,
    **attributes: Any,
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The model and its inputs, which are the first `fed` arrays. The others become weights."""
    names = [f"x{index}" if array is not None else "" for index, array in enumerate(arrays)]
    given = [(name, array) for name, array in zip(names, arrays, strict=True) if array is not None]
    results = [f"y{index}" for index in range(outputs)]
    node = onnx.helper.make_node(operator, names, results, **attributes)
    inputs = dict(given[:fed])
    return make_model([node], inputs, results, dict(given[fed:]), opset=opset), inputs


def run_node(runner: Runner, operator: str, *arrays: Array | None, **options: Any) -> list[Array]:
    return runner.run(*node_model(operator, arrays, **options))


def assert_same(found: list[Array], expected: list[Array], tolerance: float = 1e-5) -> None:
    for got, wanted in zip(found, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(got, wanted)


def check_node(runner: Runner, operator: str, *arrays: Array | None, **options: Any) -> None:
    model, inputs = node_model(operator, arrays, **options)
    expected = reference_session(model).run(None, inputs)
    assert_same(runner.run(model, inputs), expected)
