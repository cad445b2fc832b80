"""Quantised operators give the same integers as NumPy and ONNX Runtime, in either precision."""

import numpy as np
import pytest

from tests.ops.single_node import assert_same, check_node, floats, node_model, run_node
from tests.support.jobs import reference_session


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def test_quotients_next_to_ties(runner):
    scales = np.abs(floats(64)) + np.float32(0.01)
    ties = (np.arange(-128, 128, dtype=np.float32)[:, None] + np.float32(0.5)) * scales
    x = np.concatenate([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    expected = np.clip(np.rint(x / scales) + 3, -128, 127).astype(np.int8)
    found = run_node(runner, "QuantizeLinear", x, scales, np.full(64, 3, np.int8), fed=2)
    assert_same(found, [expected])


def test_blocks_that_do_not_divide_the_axis(runner):
    scales, zeros = np.abs(floats(3, 4, 2)) / 20, integers(np.uint8, 3, 4, 2)
    options = {"axis": 1, "block_size": 3}
    check_node(runner, "QuantizeLinear", floats(3, 10, 2), scales, zeros, **options)
    check_node(runner, "DequantizeLinear", integers(np.uint8, 3, 10, 2), scales, zeros, **options)


@pytest.mark.parametrize("x", [floats(50, 70), floats(9) + 5, np.zeros(4, np.float32)])
def test_dynamic_quantisation(runner, x):
    check_node(runner, "DynamicQuantizeLinear", x, outputs=3)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("depth", "fed"), [(259, 4), (1500, 1), (17001, 4)])
def test_the_largest_sums_are_exact(runner, depth, fed, precision):
    left = integers(np.uint8, 2, 5, depth) | 0xF0
    right = integers(np.int8, depth, 9) & 0x0F | 0x70
    left[0, 0], right[:, 0] = 255, 127
    zeros = np.int8([-128, *range(8)])
    model, inputs = node_model("MatMulInteger", [left, right, np.uint8(0), zeros], fed=fed)
    expected = left.astype(np.int32) @ (right.astype(np.int32) - zeros)
    assert_same(runner.run(model, inputs, "--precision", precision), [expected])


@pytest.mark.parametrize(
    "shapes",
    [
        ((9,), (2, 9, 5), (), (2, 1, 5)),
        ((2, 3, 9), (9,), (2, 3, 1), ()),
        ((2, 1, 2, 1, 2, 3, 9), (3, 2, 9, 5), (3,), (5,)),
        ((3, 0), (0, 5), (), ()),
        ((3, 9), (9, 5), (3, 9), (9, 1)),
    ],
    ids=["row", "column", "many_batch_axes", "no_terms", "zero_points_along_the_sum"],
)
def test_shapes_of_operands_and_zero_points(runner, shapes):
    types = [np.uint8, np.int8] * 2
    arrays = [np.array(integers(dtype, *shape)) for dtype, shape in zip(types, shapes, strict=True)]
    left, right, left_zeros, right_zeros = (array.astype(np.int32) for array in arrays)
    if left_zeros.ndim == 1:
        left_zeros = left_zeros[:, None]
    expected = (left - left_zeros) @ (right - right_zeros)
    assert_same(run_node(runner, "MatMulInteger", *arrays, fed=4), [expected])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (70, 1), (6, 6), (80, 2)])
def test_conv_integer(runner, channels, groups, precision):
    x = integers(np.uint8, 2, channels, 6, 5) | 0xC0
    weights = integers(np.uint8, 6, channels // groups, 3, 3) | 0xC0
    arrays = [x, weights, np.uint8(7), np.uint8(2)]
    model, inputs = node_model("ConvInteger", arrays, group=groups, pads=[1, 0, 1, 2])
    expected = reference_session(model).run(None, inputs)
    assert_same(runner.run(model, inputs, "--precision", precision), expected)


def test_qlinear_products_with_a_scale_for_each_channel(runner):
    scales = np.abs(floats(6)) / 100
    left = np.float32(0.02), np.uint8(120)
    right = scales, np.full(6, 130, np.uint8)
    result = np.float32(0.2), np.uint8(100)
    x, weights = integers(np.uint8, 2, 4, 7, 40), integers(np.uint8, 6, 4, 3, 3)
    bias = integers(np.int16, 6).astype(np.int32)
    check_node(runner, "QLinearConv", x, *left, weights, *right, *result, bias, pads=[1] * 4)
    check_node(runner, "QLinearMatMul", x, *left, integers(np.uint8, 40, 6), *right, *result)
