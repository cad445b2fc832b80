"""Elementwise operators and casts at the edges of their types, against NumPy in float64 and
Python's exact integers."""

import itertools
import math
import operator

import numpy as np
import pytest
from onnx import helper

from tests.support.jobs import JobError, make_model

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "float32", "float64"]


def run_each(runner, operators, inputs):
    """Runs (type, attributes) pairs side by side, each on all the inputs."""
    names = [f"y{index}" for index in range(len(operators))]
    nodes = [
        helper.make_node(op, list(inputs), [name], **attributes)
        for (op, attributes), name in zip(operators, names, strict=True)
    ]
    try:
        model = make_model(nodes, inputs, names, opset=26)
        return runner.run(model, inputs)
    except JobError as error:
        if "no float64 arithmetic" in str(error):
            pytest.skip(str(error))
        raise


def wrapped(numbers, dtype):
    return np.array([number % 2**64 for number in numbers], np.uint64).astype(dtype)


def integer_samples(dtype):
    bits = np.iinfo(dtype).bits
    rng = np.random.default_rng(bits)
    edges = [0, 1, 2, 3, 7, bits // 2, bits - 1, bits, 2 ** (bits // 2), 2 ** (bits - 1) - 1]
    edges += [int(rng.integers(2**63)) >> shift for shift in range(0, 60, 7)]
    return wrapped([*edges, *(-edge for edge in edges), 2 ** (bits - 1)], dtype)


def quotient(x, y):
    return 0 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def integer_power(x, y):
    return 0 if y < 0 and abs(x) != 1 else pow(x, abs(y), 2**64)


INTEGER_STEPS = [
    ("Add", {}, operator.add),
    ("Sub", {}, operator.sub),
    ("Mul", {}, operator.mul),
    ("Div", {}, quotient),
    ("Mod", {}, lambda x, y: x % y if y else 0),
    ("Mod", {"fmod": 1}, lambda x, y: x - quotient(x, y) * y if y else 0),
    ("Pow", {}, integer_power),
    ("Min", {}, min),
    ("Max", {}, max),
    ("BitwiseAnd", {}, operator.and_),
    ("BitwiseOr", {}, operator.or_),
    ("BitwiseXor", {}, operator.xor),
    ("BitShift", {"direction": "LEFT"}, lambda x, y: x << min(y % 2**64, 64)),
    ("BitShift", {"direction": "RIGHT"}, lambda x, y: x >> min(y % 2**64, 64)),
    ("Equal", {}, operator.eq),
    ("Less", {}, operator.lt),
    ("GreaterOrEqual", {}, operator.ge),
]
INTEGER_FUNCTIONS = {
    "Neg": operator.neg,
    "Abs": abs,
    "BitwiseNot": operator.invert,
    "Sign": lambda x: (x > 0) - (x < 0),
}


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integer_arithmetic_is_exact(runner, dtype):
    x = integer_samples(dtype)
    found = run_each(runner, [step[:2] for step in INTEGER_STEPS], {"x": x[:, None], "y": x})
    for (op, _, function), result in zip(INTEGER_STEPS, found, strict=True):
        expected = itertools.starmap(function, itertools.product(x.tolist(), repeat=2))
        np.testing.assert_array_equal(result.ravel(), wrapped(expected, result.dtype), op)

    found = run_each(runner, [(op, {}) for op in INTEGER_FUNCTIONS], {"x": x})
    for (op, function), result in zip(INTEGER_FUNCTIONS.items(), found, strict=True):
        np.testing.assert_array_equal(result, wrapped(map(function, x.tolist()), dtype), op)


def float_samples(dtype, count):
    """Both signs of the special values, and of magnitudes from tiny to large."""
    rng = np.random.default_rng(count)
    edges = [0, 0.5, 1, 1.5, 2, 2.5, 3, 13.24, 88.5, np.inf, np.nan]
    spread = np.exp(rng.uniform(-9, 9, count))
    samples = np.concatenate([edges, spread, rng.uniform(0, 3, count), [1e-15, 1e15]])
    return np.concatenate([samples, -samples]).astype(dtype)


def expect_close(found, expected, units, what):
    """Within `units` of the type's relative precision. Devices may flush subnormal numbers."""
    if found.dtype == bool:
        np.testing.assert_array_equal(found, expected, what)
        return
    limits = np.finfo(found.dtype)
    rounded = expected.astype(found.dtype)
    tolerance = float(limits.eps) * (np.minimum(units, 1) if found.dtype == np.float16 else units)
    right = np.isclose(found, rounded, tolerance, 2 * float(limits.tiny), equal_nan=True)
    wrong = [(at, found.flat[at], rounded.flat[at]) for at in np.flatnonzero(~right)[:4]]
    assert not wrong, what


# The error allowed, in units of the type's precision. Vulkan's exp() may lose 2|x| more.
FUNCTIONS = {
    "Neg": (np.negative, 0),
    "Abs": (np.abs, 0),
    "Floor": (np.floor, 0),
    "Ceil": (np.ceil, 0),
    "Round": (np.round, 0),
    "Sign": (np.sign, 0),
    "IsNaN": (np.isnan, 0),
    "IsInf": (np.isinf, 0),
    "Reciprocal": (np.reciprocal, 3),
    "Sqrt": (np.sqrt, 4),
    "Exp": (np.exp, 4),
    "Log": (np.log, 12),
    "Sin": (np.sin, 4),
    "Cos": (np.cos, 4),
    "Tan": (np.tan, 8),
    "Asin": (np.arcsin, 8),
    "Acos": (np.arccos, 8),
    "Atan": (np.arctan, 6),
    "Sinh": (np.sinh, 16),
    "Cosh": (np.cosh, 8),
    "Tanh": (np.tanh, 8),
    "Asinh": (np.arcsinh, 16),
    "Acosh": (np.arccosh, 16),
    "Atanh": (np.arctanh, 16),
    "Erf": (np.vectorize(math.erf), 16),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 8),
    "Elu": (lambda x: np.where(x < 0, np.expm1(x), x), 12),
}
EXPONENTIAL = ("Exp", "Sinh", "Cosh", "Sigmoid")
PERIODIC = ("Sin", "Cos", "Tan")


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_floats(runner, dtype):
    x = float_samples(dtype, 500)
    wide = x.astype(np.float64)
    found = run_each(runner, [(op, {}) for op in FUNCTIONS], {"x": x})
    for (op, (function, units)), result in zip(FUNCTIONS.items(), found, strict=True):
        growth = 2 * np.minimum(np.nan_to_num(np.abs(wide)), 750) * (op in EXPONENTIAL)
        chosen = np.abs(x) != 1e15 if op in PERIODIC and dtype == "float64" else slice(None)
        expect_close(result[chosen], function(wide)[chosen], (units + growth)[chosen], op)


def test_sines_of_large_angles(runner):
    x = (np.geomspace(4e3, 3e38, 2000) * np.resize([1, -1], 2000)).astype(np.float32)
    sine, cosine = run_each(runner, [("Sin", {}), ("Cos", {})], {"x": x})
    expect_close(sine, np.sin(x.astype(np.float64)), 4, "Sin")
    expect_close(cosine, np.cos(x.astype(np.float64)), 4, "Cos")


FLOAT_STEPS = [
    ("Add", {}, np.add, 0),
    ("Sub", {}, np.subtract, 0),
    ("Mul", {}, np.multiply, 0),
    ("Div", {}, np.divide, 3),
    ("Mod", {"fmod": 1}, np.fmod, 0),
    ("Min", {}, np.minimum, 0),
    ("Max", {}, np.maximum, 0),
    ("Equal", {}, np.equal, 0),
    ("Greater", {}, np.greater, 0),
    ("LessOrEqual", {}, np.less_equal, 0),
    ("Pow", {}, np.power, 8),
]


@pytest.mark.parametrize("dtype", FLOATS)
def test_arithmetic_of_floats(runner, dtype):
    x = float_samples(dtype, 12)
    wide = x.astype(np.float64)
    found = run_each(runner, [step[:2] for step in FLOAT_STEPS], {"x": x[:, None], "y": x})
    for (op, _, function, units), result in zip(FLOAT_STEPS, found, strict=True):
        expected = function(wide[:, None], wide)
        exponent = np.nan_to_num(np.abs(np.log(np.abs(expected))), posinf=0) if op == "Pow" else 0
        expect_close(result, expected, units * (1 + exponent), op)


def saturated(x, dtype):
    """Toward zero, saturating at 32 or 64 bits, then wrapped."""
    limits = np.iinfo(dtype if np.dtype(dtype).itemsize >= 4 else np.int32)
    bounded = (0 if math.isnan(value) else max(min(value, limits.max), limits.min) for value in x)
    return wrapped(map(int, bounded), dtype)


@pytest.mark.parametrize("source", ["bool", "int8", "int32", "uint32", "int64", "uint64", *FLOATS])
def test_casts(runner, source):
    if source in FLOATS:
        edges = [sign * 2.0**power for sign in (1, -1) for power in (31, 32, 40, 63, 64)]
        x = np.concatenate([float_samples(source, 20), np.array(edges).astype(source)])
    else:
        x = np.array([True, False]) if source == "bool" else integer_samples(source)
    targets = ["bool", *INTEGERS, *FLOATS]
    codes = [helper.np_dtype_to_tensor_dtype(np.dtype(target)) for target in targets]
    found = run_each(runner, [("Cast", {"to": code}) for code in codes], {"x": x})
    for target, result in zip(targets, found, strict=True):
        truncates = source in FLOATS and target in INTEGERS
        expected = saturated(x.tolist(), target) if truncates else x.astype(target)
        np.testing.assert_array_equal(result, expected, target, strict=True)


def test_powers_of_mixed_types_that_are_whole(runner):
    inputs = {"x": np.array([[2], [3], [-5], [10]], np.int32), "y": np.arange(5, dtype=np.float32)}
    (found,) = run_each(runner, [("Pow", {})], inputs)
    np.testing.assert_array_equal(found, inputs["x"] ** np.arange(5))


def test_empty_tensors_broadcast(runner):
    inputs = {"x": np.zeros((2, 0), np.float32), "y": np.ones((2, 1), np.float32)}
    assert run_each(runner, [("Add", {})], inputs)[0].shape == (2, 0)
