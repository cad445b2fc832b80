"""Priorities, deadlines and cancellation, through Python and the command line."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper

from tests.support.jobs import make_model

ENDLESS = {"x": np.zeros(1, np.float32)}
SHORT = {"x": np.ones(1, np.float32)}


@pytest.fixture
def doubling(tmp_path):
    """Doubles x until it reaches 8."""
    port = helper.make_tensor_value_info
    body = helper.make_graph(
        [
            helper.make_node("Add", ["before", "before"], ["after"]),
            helper.make_node("Less", ["after", "bound"], ["again"]),
        ],
        "body",
        [
            port("turn", TensorProto.INT64, []),
            port("going", TensorProto.BOOL, []),
            port("before", TensorProto.FLOAT, [1]),
        ],
        [port("again", TensorProto.BOOL, [1]), port("after", TensorProto.FLOAT, [1])],
    )
    nodes = [
        helper.make_node("Constant", [], ["bound"], value_float=8.0),
        helper.make_node("Less", ["x", "bound"], ["go"]),
        helper.make_node("Loop", ["", "go", "x"], ["y"], body=body),
    ]
    path = tmp_path / "doubling.onnx"
    path.write_bytes(make_model(nodes, SHORT, ["y"]).SerializeToString())
    return path


def test_a_deadline_ends_a_run_and_the_session_goes_on(vkinfer, doubling):
    session = vkinfer.InferenceSession(doubling, priority="background", deadline_ms=50)
    with pytest.raises(vkinfer.Error, match="deadline") as caught:
        session.run(None, ENDLESS)
    assert caught.value.code == vkinfer.ErrorCode.DEADLINE

    options = vkinfer.RunOptions(deadline_ms=None, priority="urgent")
    assert_array_equal(session.run(None, SHORT, options)[0], [8])


def test_terminate_cancels_from_another_thread(vkinfer, daemon, doubling):
    session, options = vkinfer.InferenceSession(doubling), vkinfer.RunOptions()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(session.run, None, ENDLESS, options)
        while not run.done() and not daemon.json("status")["jobs"]["active"]:
            time.sleep(0.01)
        options.terminate = True
        assert run.exception().code == vkinfer.ErrorCode.CANCELLED
    assert_array_equal(session.run(None, SHORT)[0], [8])


def test_command_line(daemon, doubling):
    late = daemon.cli("run", doubling, *daemon.input_options(ENDLESS), "--deadline", 50)
    assert late.returncode == 1
    assert "deadline" in late.stderr

    options = [*daemon.input_options(SHORT), "--priority", "urgent", "--no-batching"]
    assert_array_equal(daemon.run(doubling, *options)[0], [8])
    assert daemon.cli("run", doubling, "--priority", "soon").returncode == 2
