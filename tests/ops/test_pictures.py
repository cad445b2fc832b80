"""Pools, resizes, warps and transposed convolutions, against ONNX Runtime."""

import numpy as np
import pytest

from tests.ops.single_node import assert_same, check_node, floats, node_model, run_node
from tests.support.jobs import JobError, reference_session

WINDOWS = [
    ((2, 3, 17), {"kernel_shape": [4], "strides": [3], "pads": [2, 1], "ceil_mode": 1}),
    ((1, 2, 11, 9), {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [1, 1, 2, 0]}),
    ((1, 2, 10, 7), {"kernel_shape": [3, 4], "strides": [2, 3], "auto_pad": "SAME_LOWER"}),
    ((2, 2, 5, 6, 7), {"kernel_shape": [3, 4, 3], "strides": [2, 1, 3], "ceil_mode": 1}),
    ((1, 2, 40, 33), {"kernel_shape": [21, 19], "strides": [7, 5], "pads": [3, 9, 10, 0]}),
]


@pytest.mark.parametrize(("shape", "window"), WINDOWS)
def test_pools(runner, shape, window):
    x = floats(*shape)
    check_node(runner, "MaxPool", x.round(), outputs=2, storage_order=len(shape) % 2, **window)
    check_node(runner, "AveragePool", x, **window)
    check_node(runner, "AveragePool", x, count_include_pad=1, **window)
    check_node(runner, "LpPool", x, p=len(shape) - 2, **window)


def test_a_window_past_the_edge_counts_no_padding_there(runner):
    x = np.float32([[[1, 2, 3, 4, 5]]])
    window = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    assert run_node(runner, "AveragePool", x, **window)[0].ravel().tolist() == [1.5, 3.5, 5]


def test_a_window_over_a_large_picture(runner):
    x = floats(1, 2, 300, 400) + 1
    expected = x.mean((2, 3), np.float64, keepdims=True).astype(np.float32)
    assert_same(run_node(runner, "AveragePool", x, kernel_shape=[300, 400]), [expected])


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float64])
def test_max_pool_types(runner, dtype):
    x = (floats(1, 2, 6, 7) * 30 - 20).astype(dtype)
    check_node(runner, "MaxPool", x, kernel_shape=[2, 2], pads=[1, 1, 1, 1])


TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest_resize(runner, transform, rounding):
    options = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
    for shape, sizes in (((20, 6, 14), (6, 20, 49)), ((3, 4, 5), (3, 8, 15))):
        check_node(runner, "Resize", floats(*shape), None, None, np.int64(sizes), **options)


@pytest.mark.parametrize("transform", [*TRANSFORMS, "half_pixel_symmetric"])
@pytest.mark.parametrize(
    "options",
    [
        {"mode": "linear"},
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
        {"mode": "linear", "antialias": 1},
    ],
)
def test_interpolating_resize(runner, transform, options):
    x, sizes = floats(2, 3, 23, 6), np.int64([2, 3, 5, 13])
    options = options | {"coordinate_transformation_mode": transform}
    check_node(runner, "Resize", x, None, None, sizes, **options)


@pytest.mark.parametrize(("opset", "mode"), [(9, "linear"), (10, "nearest"), (10, "linear")])
def test_old_resizes(runner, opset, mode):
    operator, scale = ("Resize", 0.7) if opset == 10 else ("Upsample", 1.5)
    scales = np.float32([1, 1, scale, 2.5])
    check_node(runner, operator, floats(1, 2, 10, 5), scales, opset=opset, mode=mode)


def test_nearest_half_pixel_floor(runner):
    found = run_node(
        runner, "Resize", np.int64([0, 1, 2, 3]), None, np.float32([2]), nearest_mode="floor"
    )
    assert found[0].tolist() == [0, 0, 0, 1, 1, 2, 2, 3]


def test_empty_tensors_stand_for_absent_inputs(runner):
    nothing, sizes = np.float32([]), np.int64([1, 1, 5, 7])
    check_node(runner, "Resize", floats(1, 1, 3, 4), nothing, nothing, sizes, opset=11, fed=4)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("padding", "corners"), [("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1)]
)
def test_grid_sample(runner, mode, padding, corners):
    options = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    check_node(runner, "GridSample", floats(2, 5, 6, 7), floats(2, 4, 9, 2), fed=2, **options)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_grid_between_pixels_takes_the_even_one(runner, dtype):
    x = np.arange(1, 10, dtype=dtype).reshape(1, 1, 1, 9)
    across = np.arange(-1.5, 10)
    grid = np.stack([across / 4 - 1, 0 * across], -1).astype(dtype).reshape(1, 1, -1, 2)
    (found,) = run_node(runner, "GridSample", x, grid, fed=2, mode="nearest", align_corners=1)
    nearest = np.rint(across)
    np.testing.assert_array_equal(found.ravel(), (nearest + 1) * (abs(nearest - 4) <= 4))


def test_a_grid_far_outside_reads_zeros(runner):
    grid = np.float32([[[[np.inf, 0], [0, -3e38], [np.nan, 0]]]])
    assert not run_node(runner, "GridSample", floats(1, 3, 4, 4), grid, fed=2)[0].any()


BOXES = np.float32([[1, 2, 17, 11], [-9, -7, 50, 41], [6, 5, 6.5, 5.5], [90, 80, 99, 95]])


@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize(("mode", "samples"), [("avg", 0), ("avg", 2), ("max", 0)])
def test_roi_align(runner, transform, mode, samples):
    options = {"mode": mode, "sampling_ratio": samples, "coordinate_transformation_mode": transform}
    options |= {"output_height": 3, "output_width": 4, "spatial_scale": 0.5}
    x, pictures = floats(2, 5, 9, 12), np.int64([1, 0, 1, 0])
    check_node(runner, "RoiAlign", x, BOXES, pictures, fed=3, **options)


@pytest.mark.parametrize("picture", [-1, 2, 2**32])
def test_a_box_of_no_picture_fails_the_job(runner, picture):
    with pytest.raises(JobError, match="batch index"):
        run_node(runner, "RoiAlign", floats(2, 1, 4, 4), BOXES[:1], np.int64([picture]), fed=3)


def test_max_roi_pool(runner):
    rois = np.hstack([np.float32([[1], [0], [1], [0]]), BOXES])
    options = {"pooled_shape": [3, 2], "spatial_scale": 0.5}
    check_node(runner, "MaxRoiPool", floats(2, 5, 9, 12), rois, fed=2, **options)


def test_deform_conv(runner):
    arrays = floats(2, 8, 7, 6), floats(6, 4, 3, 2), floats(2, 24, 4, 4), floats(6)
    options = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2]}
    mask = floats(2, 12, 4, 4)
    check_node(runner, "DeformConv", *arrays, mask, fed=5, pads=[1, 0, 1, 0], **options)


@pytest.mark.parametrize(
    ("shape", "window", "options"),
    [
        ((2, 6, 9), (16,), {"strides": [8], "pads": [4, 4]}),
        ((1, 6, 9), (2,), {"strides": [5], "pads": [7, 3], "output_padding": [4]}),
        ((1, 6, 5, 4), (3, 3), {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}),
        ((2, 6, 5, 4), (3, 2), {"strides": [2, 1], "dilations": [2, 3], "group": 2}),
        ((1, 6, 5, 4), (4, 5), {"strides": [3, 2], "auto_pad": "SAME_UPPER", "group": 6}),
        ((1, 6, 5, 4), (4, 5), {"strides": [3, 2], "auto_pad": "SAME_LOWER"}),
        ((1, 6, 5, 4), (3, 3), {"strides": [2, 2], "output_shape": [10, 8]}),
        ((2, 6, 3, 4, 2), (2, 3, 4), {"strides": [2, 2, 3], "pads": [0, 1, 2] * 2, "group": 3}),
    ],
)
def test_conv_transpose(runner, shape, window, options):
    bias = floats(3 * options.get("group", 1))
    check_node(runner, "ConvTranspose", floats(*shape), floats(6, 3, *window), bias, **options)


@pytest.mark.parametrize(
    ("operator", "others", "options"),
    [
        ("AveragePool", [], {"kernel_shape": [3, 3]}),
        ("Resize", [None, np.float32([1, 1, 2, 3])], {"mode": "cubic"}),
        ("GridSample", [floats(1, 3, 4, 2)], {}),
        ("RoiAlign", [BOXES, np.int64([0] * 4)], {"output_height": 2}),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 3e-3), (np.float64, 1e-5)])
def test_other_floats(runner, operator, others, options, dtype, tolerance):
    x = floats(1, 3, 6, 7)
    model, inputs = node_model(operator, [x, *others], **options)
    expected = reference_session(model).run(None, inputs)[0].astype(dtype)
    assert_same(
        run_node(runner, operator, x.astype(dtype), *others, **options), [expected], tolerance
    )


@pytest.mark.parametrize(
    ("operator", "others", "options", "message"),
    [
        ("MaxPool", [], {"kernel_shape": [9, 9]}, "does not fit"),
        ("Resize", [None, np.float32([1, 1, np.nan, 1])], {}, "not positive"),
        ("Resize", [None, np.float32([1, 1, 1e30, 1])], {}, "out of range"),
        ("Resize", [None, np.float32([2, 2])], {"axes": [2, -2]}, "twice"),
        ("GridSample", [floats(1, 3, 4, 3)], {}, "the grid has the shape"),
        ("ConvTranspose", [floats(3, 1, 2, 2)], {}, "do not fit"),
        ("ConvTranspose", [floats(2, 1, 2, 2)], {"pads": [4] * 4}, "would give"),
    ],
)
def test_bad_nodes_are_named(runner, operator, others, options, message):
    with pytest.raises(JobError, match=message):
        run_node(runner, operator, floats(1, 2, 4, 4), *others, **options)
