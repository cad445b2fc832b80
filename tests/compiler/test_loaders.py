"""Products take in the steps before and after them, and give ONNX Runtime's results."""

import numpy as np
import pytest

from tests.compiler.nets import Net, count
from tests.ops.compare import ints
from tests.ops.single_node import floats

full = pytest.mark.full
BOTH = ["fp32", "fp16"]


def elementwise(plan):
    return [
        dispatch["label"]
        for dispatch in plan["dispatches"]
        if "elementwise" in dispatch["shader"]
        and not dispatch["label"].endswith(("input", "output"))
    ]


def normalised(net, x, channels):
    statistics = [1 + floats(channels, seed=seed) ** 2 for seed in range(4)]
    return net.Relu(net.BatchNormalization(x, *statistics))


def gated(net, x, channels):
    pooled = net.ReduceMean(x, ints(2, 3))
    return net.Mul(x, net.Sigmoid(net.conv(pooled, channels, channels)))


LOADERS = {
    "norm": normalised,
    "gate": gated,
    "leaky": lambda net, x, _: net.LeakyRelu(x),
    "unbounded at zero": lambda net, x, _: net.Reciprocal(net.Add(net.Abs(x), np.float32(1))),
}


def residual_block(loader, size=1, batch=1, channels=24, scale=1, **attributes):
    """The input is read again, so the loader cannot be the first convolution's program."""
    net = Net(x=floats(batch, 4, 9, 7))
    x = net.Mul(net.conv("x", 4, channels), np.float32(scale))
    y = net.conv(loader(net, x, channels), channels, channels, size, **attributes)
    net.conv(net.Add(y, net.conv(x, channels, channels, size, **attributes)), channels, 4)
    return net


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        pytest.param(name, precision, marks=() if name == "norm" else full)
        for name in LOADERS
        for precision in BOTH
    ],
)
def test_a_convolution_applies_the_steps_before_it(check, name, precision):
    assert elementwise(check(residual_block(LOADERS[name]), precision)) == []


@full
@pytest.mark.parametrize("precision", BOTH)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("leaky", {"size": 3, "pads": [1] * 4}),
        ("norm", {"size": 3, "pads": [1] * 4}),
        ("unbounded at zero", {"size": 3, "pads": [1] * 4}),
        ("norm", {"size": 2, "strides": [2, 2]}),
        ("norm", {"channels": 20}),
        ("gate", {"batch": 3}),
    ],
)
def test_padding_odd_channels_and_batches(check, name, options, precision):
    check(residual_block(LOADERS[name], **options), precision)


@pytest.mark.parametrize("factor", [1e6, pytest.param(1e-9, marks=full)])
def test_what_a_loader_makes_may_not_fit_in_halves(check, factor):
    net = Net(x=floats(1, 4, 9, 7))
    x = net.conv("x", 4, 24)
    scaled = net.Relu(net.Mul(x, np.full((24, 1, 1), factor, "f4")))
    y = net.Mul(net.conv(scaled, 24, 24), np.float32(1 / factor))
    net.conv(net.Add(y, x), 24, 4)
    check(net, "fp16")


def weights(rows, columns, seed):
    return floats(rows, columns, seed=seed) / np.float32(rows**0.5)


def silu(net, x):
    return net.Mul(x, net.Sigmoid(x))


def rms_norm(net, x, width):
    square = net.ReduceMean(net.Mul(x, x), ints(-1))
    return net.Mul(net.Div(x, net.Sqrt(net.Add(square, np.float32(1e-5)))), floats(width) / 2 + 1)


def two_products(net, x, width, hidden):
    gate, up = (net.MatMul(x, weights(width, hidden, seed)) for seed in (1, 2))
    return net.Mul(silu(net, gate), up)


def one_product(net, x, width, hidden):
    both = net.Add(net.MatMul(x, weights(width, 2 * hidden, 1)), floats(2 * hidden))
    return net.Mul(net.cut(both, -1, 0, hidden), silu(net, net.cut(both, -1, hidden, 2 * hidden)))


def gated_layer(unit, rows, width=136, hidden=44):
    net = Net(x=floats(1, rows, 16))
    x = rms_norm(net, net.MatMul("x", weights(16, width, 0)), width)
    net.MatMul(unit(net, x, width, hidden), weights(hidden, 8, 3))
    return net


@pytest.mark.parametrize(
    ("unit", "rows", "precision"),
    [
        (two_products, 1, "fp32"),
        pytest.param(two_products, 7, "fp16", marks=full),
        pytest.param(one_product, 2, "fp32", marks=full),
        pytest.param(one_product, 1, "fp16", marks=full),
    ],
)
def test_a_norm_and_a_gated_unit_of_few_rows_are_one_dispatch(check, unit, rows, precision):
    plan = check(gated_layer(unit, rows), precision)
    assert (count(plan, "product"), count(plan, "normalise"), elementwise(plan)) == (3, 0, [])


@pytest.mark.parametrize(
    ("unit", "hidden", "precision"),
    [
        (two_products, 44, "fp16"),
        pytest.param(one_product, 200, "fp16", marks=full),
        pytest.param(two_products, 44, "fp32", marks=full),
        pytest.param(two_products, 43, "fp16", marks=full),
    ],
)
def test_a_gated_unit_of_many_rows(check, unit, hidden, precision):
    plan = check(gated_layer(unit, 37, hidden=hidden), precision)
    if count(plan, "product_matrix") > 0:
        assert elementwise(plan) == []


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_rotary_embedding_is_one_dispatch(check, interleaved):
    net = Net(x=floats(2, 5, 16))
    x = net.Transpose(
        net.Reshape(net.MatMul("x", weights(16, 48, 0)), ints(2, 5, 3, 16)), perm=[0, 2, 1, 3]
    )
    if interleaved:
        odd, even = (net.cut(x, 3, start, 16, 2) for start in (1, 0))
        parts = [net.Unsqueeze(part, ints(4)) for part in (net.Neg(odd), even)]
        turned = net.Reshape(net.Concat(*parts, axis=4), ints(2, 3, 5, 16))
    else:
        turned = net.Concat(net.Neg(net.cut(x, 3, 8, 16)), net.cut(x, 3, 0, 8), axis=3)
    rotated = net.Add(net.Mul(turned, floats(5, 16, seed=1)), net.Mul(floats(5, 16, seed=2), x))
    net.MatMul(rotated, weights(16, 4, 3))
    assert len(elementwise(check(net))) == 1


def requantised(net, x, scale, zero):
    scale = np.float32(scale)
    return net.DequantizeLinear(net.QuantizeLinear(x, scale, zero), scale, zero)


def quantised_conv(net, x, channels, zero, size=3, **attributes):
    """The scales are powers of two, so ONNX Runtime's floats are exact too."""
    shape = channels, channels // attributes.get("group", 1), size, size
    codes = np.random.default_rng(len(net.nodes)).integers(256, size=shape).astype(zero.dtype)
    scales = np.float32(2.0 ** -(10 + np.arange(channels) % 2))
    filters = net.DequantizeLinear(codes, scales, np.full(channels, zero), axis=0)
    return net.Conv(x, filters, pads=[size // 2] * 4, **attributes)


@pytest.mark.parametrize(
    ("zero", "weight_zero", "channels", "groups", "precision"),
    [
        (np.uint8(121), np.int8(0), 32, 1, "fp32"),
        pytest.param(np.int8(-3), np.uint8(128), 32, 1, "fp16", marks=full),
        pytest.param(np.uint8(0), np.uint8(99), 32, 1, "fp32", marks=full),
        pytest.param(np.uint8(121), np.int8(0), 3, 1, "fp16", marks=full),
        pytest.param(np.uint8(121), np.int8(0), 36, 3, "fp32", marks=full),
        pytest.param(np.uint8(121), np.int8(0), 32, 32, "fp16", marks=full),
    ],
)
def test_a_quantised_block_is_its_convolutions(
    check, zero, weight_zero, channels, groups, precision
):
    net = Net(x=floats(2, channels, 6, 7))
    x = requantised(net, "x", 2**-5, zero)
    y = requantised(net, quantised_conv(net, x, channels, weight_zero, group=groups), 2**-4, zero)
    y = requantised(net, quantised_conv(net, y, channels, weight_zero, group=groups), 2**-4, zero)
    y = requantised(net, net.Add(y, x), 2**-3, zero)
    requantised(net, quantised_conv(net, y, channels, weight_zero, 1), 2**-4, zero)
    plan = check(net, precision, tolerance=1e-9)
    assert len(elementwise(plan)) == 1
    if (channels, groups) == (32, 1) and weight_zero != 99:
        assert plan["weight_bytes"] <= 1.15 * 32 * 32 * (9 + 9 + 1)


@full
def test_scales_that_are_no_powers_of_two_move_few_results_by_a_step(check):
    zero = np.uint8(121)
    net = Net(x=floats(2, 32, 6, 7))
    x = requantised(net, "x", 0.031, zero)
    y = net.Add(quantised_conv(net, x, 32, np.int8(0)), floats(32, 1, 1))
    requantised(net, net.Add(requantised(net, y, 0.057, zero), x), 0.083, zero)
    check(net, tolerance=2e-3)


@full
def test_weights_that_more_batches_share_than_a_tensor_can_hold(check):
    net = Net(x=floats(1030, 1, 2048))
    net.MatMul("x", floats(2048, 1024))
    check(net)


def twice_read(*shape):
    """A product's result that is read again, so that no steps can be that product's program."""
    net = Net(x=floats(*shape))
    first = net.MatMul("x", floats(shape[-1], shape[-1]))
    return net, first


SUMS = {
    "masked rows": lambda net, x: net.ReduceSum(net.Mul(x, floats(2, 37, 1)), ints(1)),
    "masked columns": lambda net, x: net.ReduceSum(net.Mul(x, floats(2, 37, 1)), ints(2)),
    "dot products": lambda net, x: net.ReduceSum(net.Mul(x, net.Relu(x)), ints(2)),
    "weighted": lambda net, x: net.ReduceMax(net.Mul(x, floats(24)), ints(2)),
    "two axes": lambda net, x: net.ReduceMean(net.Relu(x), ints(0, 2)),
}


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        pytest.param(name, precision, marks=() if name == "masked rows" else full)
        for name in SUMS
        for precision in BOTH
    ],
)
def test_a_sum_applies_the_steps_before_it(check, name, precision):
    net, x = twice_read(2, 37, 24)
    net.Add(SUMS[name](net, x), net.ReduceMin(x))
    assert [label for label in elementwise(check(net, precision)) if "Add" not in label] == []


@pytest.mark.parametrize("precision", ["fp32", pytest.param("fp16", marks=full)])
@pytest.mark.parametrize("width", [24, pytest.param(22, marks=full)])
def test_a_norm_applies_the_steps_before_it(check, width, precision):
    net, x = twice_read(2, 5, width)
    mixed = net.Add(net.Mul(net.Relu(x), floats(5, 1)), floats(2, 5, width))
    net.MatMul(net.Add(net.LayerNormalization(mixed, floats(width)), x), floats(width, 4))
    assert elementwise(check(net, precision)) == []


def test_a_norm_reads_a_small_transposed_tensor_where_it_lies(check):
    net, x = twice_read(2, 12, 8)
    net.LayerNormalization(net.Transpose(x, perm=[0, 2, 1]), floats(12))
    assert count(check(net), "copy") == 0


@pytest.mark.parametrize(
    ("name", "precision", "dilation"),
    [
        ("norm", "fp32", 1),
        pytest.param("norm", "fp16", 2, marks=full),
        pytest.param("unbounded at zero", "fp16", 1, marks=full),
        pytest.param("leaky", "fp32", 2, marks=full),
    ],
)
def test_a_depthwise_convolution_applies_the_steps_before_it(check, name, precision, dilation):
    net = Net(x=floats(2, 4, 9, 7))
    x = net.conv("x", 4, 16)
    window = {"pads": [dilation] * 4, "dilations": [dilation] * 2, "group": 16}
    net.conv(net.Add(net.Conv(LOADERS[name](net, x, 16), floats(16, 1, 3, 3), **window), x), 16, 4)
    assert elementwise(check(net, precision)) == []
