"""A plan that is in use gets pipelines with its sizes compiled in."""

import onnx
import pytest

from tests.compiler.nets import Net
from tests.ops.compare import ints
from tests.ops.single_node import assert_same, floats
from tests.support.daemon import start_daemon
from tests.support.jobs import reference_session


def network(width):
    net = Net(x=floats(1, 3, 9, width))
    padded = net.Pad(net.Relu(net.conv("x", 3, 8, 3)), ints(0, 0, 1, 2, 0, 0, 0, 1), mode="edge")
    net.Softmax(padded)
    return net


@pytest.fixture
def run(tmp_path):
    """Checks a job, and then gives whether each of its plan's dispatches is baked."""
    model, path = network(8).model(symbolic=True), tmp_path / "model.onnx"
    onnx.save(model, path)

    def run(daemon, width):
        inputs = network(width).inputs
        options = daemon.input_options(inputs)
        assert_same(daemon.run(path, *options), reference_session(model).run(None, inputs), 1e-5)
        daemon.wait_for_background(120)
        return {"baked" in d["variant"] for d in daemon.json("plan", path, *options)["dispatches"]}

    return run


def test_the_first_plans_are_baked_at_once_and_later_ones_when_hot(run):
    with start_daemon(config="[tuning]\nbake = yes\nhot_jobs = 3\n") as daemon:
        for width in (8, 8, 9, 10, 11):
            assert run(daemon, width) == {True}
        assert [run(daemon, 12) for _ in range(4)] == [{False}, {False}, {True}, {True}]
        assert daemon.json("status")["tuning"]["searches"] == 0


@pytest.mark.parametrize("config", ["bake = no", "bake = yes\n[pools]\nidle_pipelines = 1"])
def test_a_plan_that_may_not_be_baked_goes_on_as_it_is(run, config):
    with start_daemon(config=f"[tuning]\n{config}\n") as daemon:
        assert run(daemon, 8) == run(daemon, 8) == {False}
