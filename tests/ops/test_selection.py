"""Sorting, and the operators whose results' sizes depend on the data."""

import numpy as np
import pytest

from tests.ops.compare import (
    ALL_TYPES,
    assert_like_reference,
    assert_same,
    ints,
    one_node,
    random,
)


def top_k(runner, x, count, **attributes):
    return runner.run(*one_node("TopK", x, ints(count), outputs=2, **attributes))


@pytest.mark.parametrize(
    ("shape", "count"),
    [
        ((300, 8), 2),
        ((5, 1), 1),
        ((3, 1024), 1024),
        ((3, 1025), 1000),
        ((2, 9000), 9000),
        ((2, 24_000), 300),
        ((1, 672_000), 300),
        ((4, 7), 0),
    ],
)
def test_top_k_is_stable(runner, shape, count):
    x = np.round(random(shape) * 100)
    order = np.argsort(-x, kind="stable")[:, :count]
    assert_same(top_k(runner, x, count), [np.take_along_axis(x, order, 1), order])


@pytest.mark.parametrize("dtype", [dtype for dtype in ALL_TYPES if dtype != "bool"])
def test_top_k_orders_every_type(runner, dtype):
    x = random((1500, 2), dtype)
    if x.dtype.kind == "f":
        x[:6, 0] = [0.0, np.nan, -0.0, np.inf, -np.nan, -np.inf]
    order = np.argsort(x, axis=0, kind="stable")
    found = top_k(runner, x, 1500, axis=0, largest=0)
    assert_same(found, [np.take_along_axis(x, order, 0), order])


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_non_zero(runner, share):
    x = np.random.default_rng(0).random((7, 90, 41)) < share
    assert_like_reference(runner, *one_node("NonZero", x))


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [None, 1])
def test_unique(runner, axis, is_sorted):
    x = np.random.default_rng(0).integers(-1, 1, (3, 1200, 3)) * (2**40 + 1)
    node = one_node("Unique", x, outputs=4, axis=axis, sorted=is_sorted)
    assert_like_reference(runner, *node)


def suppression(pictures, classes, count, size, *settings, **attributes):
    rng = np.random.default_rng(0)
    centres = rng.integers(0, 640, (pictures, count, 2))
    sizes = rng.integers(0, size, (pictures, count, 2))
    halves = (centres, sizes) if attributes else (centres + sizes, centres)
    scores = rng.random((pictures, classes, count), np.float32) ** 40
    limit, *thresholds = settings
    return one_node(
        "NonMaxSuppression",
        np.concatenate(halves, axis=2).astype(np.float32),
        scores,
        ints(limit),
        *(np.array([threshold], np.float32) for threshold in thresholds),
        fed=2,
        **attributes,
    )


def test_suppression_for_a_detector(runner):
    node = suppression(1, 80, 8400, 200, 100, 0.45, 0.25, center_point_box=1)
    assert_like_reference(runner, *node)


def test_suppression_of_a_batch(runner):
    assert_like_reference(runner, *suppression(3, 2, 700, 300, 150, 0.3))


def test_suppression_that_keeps_nearly_all(floor_runner):
    assert_like_reference(floor_runner, *suppression(1, 1, 12_000, 12, 2**63 - 1, 0.4))


def test_suppression_along_a_chain(runner):
    """Each box overlaps only its neighbours, so each decision hangs on all before it."""
    starts = np.arange(300, dtype=np.float32)
    boxes = np.stack([starts, 0 * starts, starts + 2, 0 * starts + 1], axis=1)[None]
    node = one_node("NonMaxSuppression", boxes, -starts[None, None], ints(300), fed=2)
    assert_same(runner.run(*node), [ints(*([0, 0, box] for box in range(0, 300, 2)))])


def test_suppression_of_everything(runner):
    assert_like_reference(runner, *suppression(1, 2, 50, 100, 10, 0.5, 2))
