"""What lies between a model's products takes few dispatches, and gives ONNX Runtime's results."""

import math

import numpy as np
import pytest

from tests.compiler import proofs
from tests.compiler.nets import Net, count
from tests.ops.compare import ints
from tests.ops.single_node import floats
from tests.support.daemon import BUILD

full = pytest.mark.full
LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize(
    ("order", "growth", "precision"),
    [
        (1, 8, "fp32"),
        pytest.param(1, 8, "fp16", marks=full),
        pytest.param(-1, 8, "fp32", marks=full),
        pytest.param(1, 3, "fp32", marks=full),
    ],
)
def test_a_dense_block_copies_nothing(check, order, growth, precision):
    net = Net(x=floats(2, 4, 5, 6))
    parts = [net.conv("x", 4, growth)]
    for _ in range(4):
        channels = growth * len(parts)
        joined = net.Concat(*parts[::order], axis=1)
        statistics = [1 + floats(channels, seed=seed) ** 2 for seed in range(4)]
        parts.append(
            net.conv(net.Relu(net.BatchNormalization(joined, *statistics)), channels, growth)
        )
    net.conv(net.Relu(net.Concat(*parts[::order], axis=1)), 5 * growth, 4)
    assert count(check(net, precision), "copy") == 0


def test_a_channel_shuffle_is_one_dispatch(check):
    net = Net(x=floats(2, 4, 5, 6))
    x = net.conv("x", 4, 16)
    for _ in range(3):
        x = net.Concat(net.cut(x, 1, 0, 8), net.conv(net.cut(x, 1, 8, 16), 8, 8), axis=1)
        x = net.Transpose(net.Reshape(x, ints(2, 2, 8, 5, 6)), perm=[0, 2, 1, 3, 4])
        x = net.Reshape(x, ints(2, 16, 5, 6))
    net.conv(x, 16, 4)
    plan = check(net)
    assert count(plan, "elementwise") - count(plan, "read input") - count(plan, "output") == 3


def group_norm(net, x, shape, groups, spelling):
    scale, shift = floats(shape[1]), floats(shape[1], seed=1)
    if spelling == "operator":
        return net.GroupNormalization(x, scale, shift, num_groups=groups)
    own = np.ones(groups, "f4"), np.zeros(groups, "f4")
    if spelling == "weighted":
        own = floats(groups), floats(groups, seed=1)
    x = net.InstanceNormalization(net.Reshape(x, ints(0, groups, -1)), *own)
    return net.Add(
        net.Mul(net.Reshape(x, ints(0, *shape[1:])), scale[:, None, None]), shift[:, None, None]
    )


@pytest.mark.parametrize(
    ("channels", "groups", "spelling", "precision"),
    [
        (16, 4, "exported", "fp32"),
        pytest.param(16, 4, "exported", "fp16", marks=full),
        pytest.param(6, 2, "weighted", "fp32", marks=full),
        pytest.param(12, 3, "operator", "fp32", marks=full),
        pytest.param(8, 1, "exported", "fp32", marks=full),
        pytest.param(8, 8, "operator", "fp16", marks=full),
    ],
)
def test_a_group_norm_reads_its_input_twice(check, channels, groups, spelling, precision):
    shape = (2, channels, 41, 43)
    net = Net(x=floats(2, 4, 41, 43))
    x = net.Add(net.conv("x", 4, channels), floats(channels, 1, 1))
    x = group_norm(net, x, shape, groups, spelling)
    net.conv(net.Mul(x, net.Sigmoid(x)), channels, 4)
    plan = check(net, precision)
    assert (count(plan, "copy"), count(plan, "Sigmoid")) == (0, 1)
    assert count(plan, "reduce") == (1 if groups in (1, channels) else 2)


def test_jobs_with_a_group_norm_are_batched():
    net = Net(x=floats(1, 8, 41, 43))
    group_norm(net, net.Relu("x"), (1, 8, 41, 43), 2, "exported")
    verdicts = proofs.check([("group norm", net.model(), net.inputs)], BUILD, [3])
    assert verdicts == {"proved and confirmed": 1}


@pytest.mark.parametrize("size", [(12, 11), pytest.param((400, 300), marks=full)])
def test_moments_keep_a_small_spread_around_a_large_mean(runner, size):
    x = floats(1, 3, *size)
    x[0, 0] += 1000
    x[0, 1, 0, 0] = 1e4
    x[0, 2] = 12345.678
    net = Net(x=x)
    net.InstanceNormalization("x", np.ones(3, "f4"), np.zeros(3, "f4"))
    centred = x - x.mean((2, 3), np.float64, keepdims=True)
    expected = centred / np.sqrt((centred**2).mean((2, 3), keepdims=True) + 1e-5)
    np.testing.assert_allclose(runner.run(net.model(), net.inputs)[0], expected, 1e-5, 5e-4)


def upsampled(net, x, *scales):
    return net.Resize(x, "", np.float32([1, 1, *scales]), mode="nearest")


@pytest.mark.parametrize(
    ("scales", "border", "attributes", "precision"),
    [
        ((2, 2), None, {"pads": [1] * 4}, "fp32"),
        ((1, 4), "reflect", {"strides": [1, 3]}, "fp32"),
        pytest.param((2, 2), None, {"pads": [1] * 4}, "fp16", marks=full),
        pytest.param((8, 2), None, {"dilations": [2, 1]}, "fp32", marks=full),
        pytest.param((2, 1), "edge", {"pads": [1] * 4, "group": 16}, "fp32", marks=full),
        pytest.param((2, 2), "constant", {"group": 2}, "fp16", marks=full),
    ],
)
def test_a_convolution_upsamples_by_itself(check, scales, border, attributes, precision):
    net = Net(x=floats(2, 4, 15, 17))
    x = upsampled(net, net.conv("x", 4, 16), *scales)
    if border:
        x = net.Pad(x, ints(0, 0, 2, 3, 0, 0, 1, 2), np.float32(0.5), mode=border)
    net.conv(x, 16 // attributes.get("group", 1), 16, 3, **attributes)
    plan = check(net, precision)
    assert count(plan, "copy") + count(plan, "pad") == 0


@pytest.mark.parametrize(
    ("size", "pads", "precision"),
    [
        ((3, 3), [1, 1, 1, 1], "fp32"),
        pytest.param((3, 3), [1, 1, 1, 1], "fp16", marks=full),
        pytest.param((3, 3), [0, 2, 1, 0], "fp32", marks=full),
        pytest.param((5, 4), [2, 1, 2, 3], "fp32", marks=full),
    ],
)
def test_taps_on_one_pixel_of_a_doubled_picture_are_added_up(check, size, pads, precision):
    net = Net(x=floats(2, 4, 23, 25))
    x = upsampled(net, net.conv("x", 4, 144), 2, 2)
    net.Relu(net.Conv(x, floats(8, 144, *size) / 36, floats(8), pads=pads))
    direct = 2 * (2 * 8 * 46 * 50) * 144 * size[0] * size[1]
    assert sum(d["flops"] for d in check(net, precision)["dispatches"]) < 0.6 * direct


@pytest.mark.exhaustive
def test_a_convolution_that_upsamples_is_split_past_the_buffer_range(check, floor_runner):
    net = Net(x=floats(1, 1, 521, 520))
    x = net.conv(upsampled(net, net.conv("x", 1, 4), 4, 4), 4, 8, 3, pads=[1] * 4)
    net.ReduceMax(x, ints(1))
    assert count(check(net, on=floor_runner), "(Conv)") > 2


def rolled(net, x, shift):
    for axis in (1, 2):
        x = net.Concat(net.cut(x, axis, shift, 99), net.cut(x, axis, 0, shift), axis=axis)
    return x


@pytest.mark.parametrize(
    ("size", "shift", "border", "precision"),
    [
        (7, 2, "constant", "fp32"),
        pytest.param(8, 2, None, "fp16", marks=full),
        pytest.param(6, 0, "reflect", "fp32", marks=full),
    ],
)
def test_shifted_windows_are_one_gather_each_way(check, size, shift, border, precision):
    net = Net(x=floats(2, size, size, 16))
    stream = net.MatMul("x", floats(16, 16) / 4)
    x = net.LayerNormalization(stream, floats(16))
    if border:
        x = net.Pad(x, ints(0, 0, 0, 0, 0, 8 - size, 8 - size, 0), np.float32(3), mode=border)
    x = rolled(net, x, shift) if shift else x
    x = net.Transpose(net.Reshape(x, ints(2, 2, 4, 2, 4, 16)), perm=[0, 1, 3, 2, 4, 5])
    x = net.MatMul(floats(16, 16, seed=1) / 4, net.Reshape(x, ints(8, 16, 16)))
    x = net.Transpose(net.Reshape(x, ints(2, 2, 2, 4, 4, 16)), perm=[0, 1, 3, 2, 4, 5])
    x = net.Reshape(x, ints(2, 8, 8, 16))
    x = rolled(net, x, -shift) if shift else x
    x = net.Add(stream, net.cut(net.cut(x, 1, 0, size), 2, 0, size))
    net.LayerNormalization(x, floats(16))
    plan = check(net, precision, symbolic=True)
    # The one copy transposes the windows for the product that mixes their rows.
    assert count(plan, "gather") == 2 and count(plan, "copy") + count(plan, "pad") <= 1
    assert count(plan, "(Add)") == 0


@full
def test_merged_patches_are_one_gather(check):
    net = Net(x=floats(2, 6, 4, 16))
    x = net.MatMul("x", floats(16, 16))
    corners = [net.cut(net.cut(x, 1, i, 99, 2), 2, j, 99, 2) for j in (0, 1) for i in (0, 1)]
    net.LayerNormalization(net.Concat(*corners, axis=-1), floats(64))
    plan = check(net)
    assert (count(plan, "gather"), count(plan, "copy")) == (1, 0)


@pytest.mark.parametrize(
    ("left", "right", "axis"),
    [
        ((2, 50, 1, 32), (2, 1, 60, 32), 3),
        pytest.param((1, 90, 3), (80, 1, 3), 2, marks=full),
        pytest.param((16, 40, 1), (16, 1, 64), 0, marks=full),
        pytest.param((16, 1, 64), (1, 40, 64), 2, marks=full),
    ],
)
def test_distances_store_no_differences(check, left, right, axis):
    net = Net(x=floats(*left), y=floats(*right))
    difference = net.Sub("x", "y")
    net.Sqrt(net.ReduceSum(net.Pow(difference, np.float32(2)), ints(axis)))
    assert count(check(net), "Sub") == 0


@pytest.mark.parametrize(
    ("scale", "use", "narrow"),
    [
        (1, "norm", True),
        (1e6, "norm", False),
        (1e-8, "norm", False),
        (99, "angle", False),
        (1, "output", False),
    ],
)
def test_embeddings_are_halves_where_they_fit(check, scale, use, narrow):
    table = floats(1024, 64) * np.float32(scale)
    net = Net(x=ints(3, -1, 500))
    x = net.Gather(table, "x")
    if use == "norm":
        net.LayerNormalization(x, floats(64), epsilon=1e-30)
    if use == "angle":
        net.Sin(x)
    assert (check(net, "fp16")["weight_bytes"] < table.nbytes) == narrow


def masked_attention(queries, keys, make_mask):
    net = Net(q=floats(2, queries, 16), k=floats(2, 16, keys), v=floats(2, keys, 16, seed=1))
    net.MatMul(net.Softmax(make_mask(net, net.MatMul("q", "k"))), "v")
    return net


def positions(net, name, axis):
    size = net.Gather(net.Shape(name), np.int64(axis))
    return net.Range(np.int64(0), size, np.int64(1))


def triangle(net, scores):
    ones = net.Expand(np.float32(1), net.Shape(scores, start=1))
    hidden = net.Equal(net.Trilu(ones, upper=0), np.float32(0))
    return net.Add(scores, net.Where(hidden, np.float32(-np.inf), np.float32(0)))


def neighbours(net, scores):
    apart = net.Sub(net.Unsqueeze(positions(net, "q", 1), ints(1)), positions(net, "k", 2))
    return net.Where(net.Greater(net.Abs(apart), np.int64(9)), LOWEST, scores)


def stored(seen, hidden=LOWEST):
    return lambda net, scores: net.Add(scores, np.where(seen, np.float32(0), np.float32(hidden)))


CAUSAL = np.tri(70, 70, dtype=bool)
WITH_A_HOLE = CAUSAL & (np.arange(70 * 70).reshape(70, 70) != 50 * 70 + 20)


@pytest.mark.parametrize(
    ("queries", "keys", "make_mask", "dropped", "precision"),
    [
        (70, 70, triangle, True, "fp32"),
        pytest.param(70, 70, triangle, True, "fp16", marks=full),
        (70, 70, neighbours, True, "fp32"),
        (70, 70, stored(CAUSAL.T), True, "fp32"),
        (70, 70, stored(np.ones_like(CAUSAL)), True, "fp32"),
        (70, 70, stored(WITH_A_HOLE), False, "fp32"),
        (70, 70, stored(CAUSAL, -5), False, "fp32"),
        # The first query sees no key.
        (70, 70, stored(np.tri(70, 70, -1, bool)), False, "fp32"),
        pytest.param(3, 200, stored(np.tri(3, 200, 197, bool)), True, "fp32", marks=full),
        pytest.param(130, 70, triangle, True, "fp32", marks=full),
        pytest.param(100, 260, neighbours, True, "fp16", marks=full),
        pytest.param(100, 70, neighbours, False, "fp32", marks=full),
    ],
)
def test_a_known_band_is_not_stored(check, queries, keys, make_mask, dropped, precision):
    net = masked_attention(queries, keys, make_mask)
    plan = check(net, precision, symbolic=True, tolerance=1e-2 if precision == "fp16" else None)
    (attention,) = (d for d in plan["dispatches"] if "attention" in d["shader"])
    operands = 2 * 2 * (queries + keys) * 16 * 4
    assert (attention["bytes"] <= operands + 4 * queries) == dropped


def test_a_folded_mask_of_queries_leaves_that_of_keys_small(check):
    def padding(net, scores):
        net.inputs["real"] = np.arange(70) < 50
        return net.Where(net.And(np.ones((70, 1), bool), "real"), scores, LOWEST)

    plan = check(masked_attention(70, 70, padding))
    (attention,) = (d for d in plan["dispatches"] if "attention" in d["shader"])
    assert attention["bytes"] < 4 * (4 * 2 * 70 * 16 + 70 * 70)


@pytest.mark.parametrize(
    ("compare", "hidden", "dropped", "precision"),
    [
        ("band", -np.inf, True, "fp32"),
        pytest.param("band", -np.inf, True, "fp16", marks=full),
        pytest.param("causal", -np.inf, True, "fp32", marks=full),
        pytest.param("band", LOWEST, False, "fp32", marks=full),
    ],
)
def test_a_band_beside_padding_is_not_stored(check, compare, hidden, dropped, precision):
    """Some queries have only padding in their band."""
    net = Net(q=floats(2, 90, 16), k=floats(2, 16, 90), v=floats(2, 90, 16, seed=1))
    net.inputs["real"] = np.stack([np.arange(90) < 60, np.arange(90) >= 15])[:, None]
    apart = net.Sub(positions(net, "k", 2), net.Unsqueeze(positions(net, "q", 1), ints(1)))
    near = net.Abs(apart) if compare == "band" else apart
    seen = net.And(net.LessOrEqual(near, np.int64(9 * (compare == "band"))), "real")
    mask = net.Where(seen, np.float32(0), np.float32(hidden))
    weights = net.Softmax(net.Add(net.MatMul("q", "k"), mask))
    net.MatMul(net.Where(net.IsNaN(weights), np.float32(0), weights), "v")
    plan = check(net, precision, symbolic=True, tolerance=1e-2 if precision == "fp16" else None)
    (attention,) = (d for d in plan["dispatches"] if "attention" in d["shader"])
    assert (attention["bytes"] < 4 * (4 * 2 * 90 * 16 + 90 * 90)) == dropped


@pytest.mark.parametrize(("curve", "exact"), [("Erf", math.erf), ("Tanh", math.tanh)])
def test_one_more_than_a_curve_is_as_close_as_a_float_sum(runner, curve, exact):
    sizes = np.concatenate([np.linspace(0, 9, 2000), [1e-20, 40, 1e4, 3e38, np.inf, np.nan]])
    net = Net(x=np.float32([sizes, -sizes]))
    net.Add(getattr(net, curve)(net.Div("x", np.float32(2))), np.float32(1))
    [found] = runner.run(net.model(), net.inputs)
    expected = 1 + np.vectorize(exact)(net.inputs["x"].astype(np.float64) / 2)
    np.testing.assert_allclose(found, expected, rtol=0, atol=4 * np.finfo(np.float32).eps)
