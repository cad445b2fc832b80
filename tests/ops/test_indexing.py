"""Gather and Scatter at sizes, types and duplicates that ONNX's own cases leave out."""

import numpy as np
import pytest

from tests.compiler.nets import Net
from tests.ops.compare import (
    ALL_TYPES,
    assert_like_reference,
    assert_same,
    ints,
    one_node,
    random,
)
from tests.support.jobs import JobError, declare

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def indices_into(size, shape):
    return np.random.default_rng(1).integers(-size, size, shape)


@pytest.mark.parametrize("dtype", ALL_TYPES)
@pytest.mark.parametrize("width", [7, 24])
def test_gather_rows(runner, dtype, width):
    table, indices = random((50, width), dtype), indices_into(50, (3, 11))
    found = runner.run(*one_node("Gather", table, indices, fed=2))
    assert_same(found, [table[indices]])


@pytest.mark.parametrize("indices", [ints(7, 4, 1), ints(-1, 0, 1), ints(2, 2), np.int64(-3)])
def test_gather_at_constant_indices(runner, indices):
    assert_like_reference(runner, *one_node("Gather", random((3, 9, 5)), indices, axis=1))


@pytest.mark.parametrize(
    ("dtype", "queries", "keys"),
    [("float32", 304, 320), ("float16", 16, 6000), ("uint8", 300, 324), ("int32", 301, 320)],
)
def test_many_elements_that_each_have_an_index(runner, dtype, queries, keys):
    """As DeBERTa adds up its two biases, one of them transposed."""
    net, parts = Net(), []
    for name, shape in ("a", (3, queries, keys)), ("b", (3, keys, queries)):
        table, indices = random((*shape[:2], 40), dtype), indices_into(40, shape)
        net.inputs |= {f"table_{name}": table, f"indices_{name}": indices}
        parts.append(np.take_along_axis(table, indices, 2))
    first, second = (net.GatherElements(f"table_{x}", f"indices_{x}", axis=2) for x in "ab")
    net.Max(first, net.Transpose(second, perm=[0, 2, 1]))
    expected = np.maximum(parts[0], parts[1].transpose(0, 2, 1))
    assert_same(runner.run(net.model(), net.inputs), [expected])

    indices[2, keys - 1, queries - 2] = 40
    with pytest.raises(JobError, match="out of range"):
        runner.run(net.model(), net.inputs)


def test_table_past_the_buffer_range(floor_runner):
    table = np.arange(35_000 * 1024, dtype=np.int32).reshape(-1, 1024)
    indices = ints(0, 32_766, 32_767, 32_768, 34_999, -1, -35_000, 5)
    model, _ = one_node("Gather", table, indices, fed=0)
    model.graph.initializer.pop()
    model.graph.input.append(declare("x1", indices))
    assert_same(floor_runner.run(model, {"x1": indices}), [table[indices]])


@pytest.mark.parametrize("index", [5, -6, 2**32, 2**32 - 1, -(2**63)])
@pytest.mark.parametrize("op_type", ["Gather", "ScatterElements"])
def test_index_out_of_range(runner, op_type, index):
    updates = [random(2)] if op_type == "ScatterElements" else []
    with pytest.raises(JobError, match=r"subject.*out of range") as caught:
        runner.run(*one_node(op_type, random(5), ints(0, index), *updates, fed=2))
    assert caught.value.code == "bad_data"


def test_each_part_of_a_tuple_is_checked(runner):
    with pytest.raises(JobError, match="out of range"):
        runner.run(*one_node("GatherND", random((4, 3)), ints([0, 3]), fed=2))


@pytest.mark.parametrize(
    ("dtype", "reduction"),
    [(dtype, "add") for dtype in ("int8", "uint16", "int64", "float64", "bool")]
    + [("uint64", "mul"), ("float16", "max"), ("int32", "min")],
)
def test_scatter_combines_duplicates(runner, dtype, reduction):
    data, updates = random((6, 5), dtype), random((300, 5), dtype, seed=1)
    indices = indices_into(5, (300, 5))
    expected = data.copy()
    UFUNCS[reduction].at(expected, (indices, np.arange(5)), updates)
    node = one_node("ScatterElements", data, indices, updates, fed=3, reduction=reduction)
    assert_same(runner.run(*node), [expected], 1e-12 if dtype == "float64" else 0)


def test_scatter_of_many_updates_to_one_element(runner):
    updates = random(70_000, np.int32)
    indices = np.zeros((70_000, 1), np.int64)
    node = one_node("ScatterND", np.zeros(2, np.int32), indices, updates, fed=3, reduction="add")
    assert_same(runner.run(*node), [np.array([updates.sum(dtype=np.int32), 0], np.int32)])


@pytest.mark.parametrize("fed", [1, 3])
def test_last_update_wins(runner, fed):
    data, indices, updates = random((9, 3)), indices_into(9, (200, 1)), random((200, 3), seed=1)
    expected = data.copy()
    for (row,), update in zip(indices, updates, strict=True):
        expected[row] = update
    assert_same(runner.run(*one_node("ScatterND", data, indices, updates, fed=fed)), [expected])


def test_col2im_with_every_attribute(runner):
    attributes = {"strides": [2, 3], "dilations": [2, 1], "pads": [1, 0, 2, 1]}
    node = one_node("Col2Im", random((2, 18, 16)), ints(9, 10), ints(3, 2), **attributes)
    assert_like_reference(runner, *node, tolerance=1e-6)
