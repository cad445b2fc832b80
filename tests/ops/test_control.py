"""If, Loop and Scan give the same whether they are unrolled or run turn by turn."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.ops.compare import assert_like_reference, one_node, random


def declared(name, dtype=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_value_info(name, dtype, shape)


def loop_body(last_turn):
    nodes = [
        helper.make_node("Cast", ["turn"], ["step"], to=TensorProto.FLOAT),
        helper.make_node("Add", ["state", "step"], ["next"]),
        helper.make_node("Neg", ["next"], ["slice"]),
        helper.make_node("Constant", [], ["last"], value_int=last_turn),
        helper.make_node("Less", ["turn", "last"], ["more"]),
    ]
    inputs = [declared("turn", TensorProto.INT64, []), declared("go", TensorProto.BOOL, [])]
    outputs = [declared("more", TensorProto.BOOL, []), declared("next")]
    return helper.make_graph(
        nodes, "body", [*inputs, declared("state")], [*outputs, declared("slice", shape=[2, 3])]
    )


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(("count", "last_turn"), [(5, 9), (5, 2), (0, 9), (2**62, 3)])
def test_loop(runner, known, count, last_turn):
    arguments = np.array(count), np.array(True), random((2, 3))
    model, inputs = one_node("Loop", *arguments, fed=3, outputs=2, body=loop_body(last_turn))
    if known:
        for name in ("x0", "x1"):
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
        del model.graph.input[:2]
    assert_like_reference(runner, model, inputs)


@pytest.mark.parametrize("fed", [0, 1])
@pytest.mark.parametrize("condition", [False, True])
def test_if(runner, fed, condition):
    def branch(name, size):
        value = numpy_helper.from_array(random(size))
        node = helper.make_node("Constant", [], [name], value=value)
        return helper.make_graph([node], name, [], [declared(name)])

    branches = {"then_branch": branch("then", 3), "else_branch": branch("else", 5)}
    assert_like_reference(runner, *one_node("If", np.array(condition), fed=fed, **branches))


@pytest.mark.parametrize("length", [6, 2100])
def test_scan_backwards_along_an_inner_axis(runner, length):
    nodes = [
        helper.make_node("Max", ["state", "item"], ["next"]),
        helper.make_node("Sub", ["next", "item"], ["slice"]),
    ]
    body = helper.make_graph(
        nodes, "body", [declared("state"), declared("item")], [declared("next"), declared("slice")]
    )
    node = one_node(
        "Scan",
        random(3),
        random((3, length)),
        fed=2,
        outputs=2,
        body=body,
        num_scan_inputs=1,
        scan_input_axes=[-1],
        scan_input_directions=[1],
        scan_output_axes=[1],
        scan_output_directions=[1],
    )
    assert_like_reference(runner, *node)
