"""Holds the daemon against ONNX Runtime on a few nodes."""

from typing import Any

import numpy as np
import onnx

from tests.support.jobs import Array, Runner, make_model, reference_session

ALL_TYPES = [
    *("float16", "float32", "float64", "bool", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
]


def random(shape: Any, dtype: Any = np.float32, seed: int = 0) -> Array:
    """Integers span their whole type."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    normal = rng.standard_normal(shape)
    return np.asarray(normal > 0 if np.dtype(dtype).kind == "b" else normal, dtype)


def ints(*items: Any) -> Array:
    return np.array(items, np.int64)


def one_node(
    op_type: str,
    *arguments: Array | None,
    fed: int = 1,
    outputs: int = 1,
    opset: int = 21,
    **attributes: Any,
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The first `fed` arguments are the model's inputs, and the others its constants."""
    names = ["" if array is None else f"x{index}" for index, array in enumerate(arguments)]
    given = [(name, a) for name, a in zip(names, arguments, strict=True) if a is not None]
    results = [f"y{index}" for index in range(outputs)]
    node = onnx.helper.make_node(op_type, names, results, name="subject", **attributes)
    inputs = dict(given[:fed])
    return make_model([node], inputs, results, dict(given[fed:]), opset=opset), inputs


def assert_same(found: list[Array], expected: list[Array], tolerance: float = 0) -> None:
    for got, wanted in zip(found, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if tolerance:
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, wanted)


def assert_like_reference(
    runner: Runner, model: onnx.ModelProto, inputs: dict[str, Array], tolerance: float = 0
) -> None:
    assert_same(runner.run(model, inputs), reference_session(model).run(None, inputs), tolerance)
