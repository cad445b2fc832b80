"""When models leave the device, and the memory that comes back."""

import shutil
from contextlib import ExitStack

import numpy as np
import pytest
from onnx import helper

from tests.client import models
from tests.conftest import watched_daemon
from tests.support.daemon import wait_for

X = models.rows(1)
COLUMNS = 8192
WEIGHT_BYTES = 32 * COLUMNS * 4


@pytest.fixture
def start(vkinfer, daemon_config, tmp_path):
    """A fresh daemon, and sessions of models with a mebibyte of weights."""

    class Rig:
        def __init__(self, daemon):
            self.daemon, self.admin = daemon, vkinfer.Client(daemon.socket)

        def file(self, seed):
            return models.linear(tmp_path, seed, COLUMNS)

        def open(self, source, **options):
            return vkinfer.InferenceSession(source, socket=self.daemon.socket, **options)

        def session(self, seed, **options):
            session = self.open(self.file(seed), **options)
            assert is_right(session, seed)
            return session

        def on_device(self):
            return [model["name"] for model in self.admin.loaded_models() if model["device_bytes"]]

    with ExitStack() as stack:
        yield lambda config="": Rig(stack.enter_context(watched_daemon(daemon_config + config)))


def is_right(session, seed, x=X):
    return models.is_linear(session.run(None, {"x": x})[0], x, seed)


def test_memory_is_back_where_it_began(start, vkinfer, tmp_path):
    rig = start()

    def memory():
        counters = rig.admin.status()["memory"]
        return {
            name: value
            for name, value in counters.items()
            if not name.startswith(("budget", "allowed", "from_host", "to_host"))
        }

    rig.daemon.json("gc", "--level", 0)
    began = memory()
    rig.admin.add_model("pinned", rig.file(1), pinned=True, warm=[{"x": (1, 32)}])
    sessions = [rig.open(vkinfer.Stored("pinned")), rig.session(2), rig.session(3)]
    assert is_right(sessions[0], 1, models.rows(3))
    assert memory()["weights_bytes"] >= 3 * WEIGHT_BYTES

    assert rig.daemon.json("unload", "pinned")["freed_bytes"] >= WEIGHT_BYTES
    assert rig.daemon.json("unload", tmp_path / "linear2.onnx")["freed_bytes"] >= WEIGHT_BYTES
    assert rig.on_device() == ["linear3.onnx"]
    assert is_right(sessions[1], 2)
    del sessions
    wait_for(lambda: rig.admin.status()["clients"]["connected"] == 1)
    assert rig.daemon.json("gc", "--level", 100)["freed_bytes"] > 0
    assert memory() == began
    assert [model["name"] for model in rig.admin.loaded_models()] == ["pinned"]


def test_levels_of_gc(start):
    rig = start()
    session = rig.session(1)
    for count in (2, 3, 4, 5):
        assert is_right(session, 1, models.rows(count))
    for level, plans in [(0, 5), (34, 2), (67, 1), (100, 0)]:
        rig.admin.gc(level)
        status = rig.admin.status()
        assert (status["plans"]["cached"], status["memory"]["cached_bytes"]) == (plans, 0)
        assert (status["memory"]["weights_bytes"] > 0) == (plans > 0)
    assert is_right(session, 1)


def test_clients_share_weights_and_ps_counts_them(start, tmp_path):
    rig = start()
    file = rig.file(1)
    copy = shutil.copy(file, tmp_path / "copy.onnx")
    assert rig.daemon.json("load", file)["weight_bytes"] == WEIGHT_BYTES
    sessions = [rig.open(file), rig.open(file), rig.open(copy)]
    assert all(is_right(session, 1) for session in sessions)
    assert rig.admin.status()["memory"]["weights_bytes"] == WEIGHT_BYTES
    [model] = rig.daemon.json("ps")["models"]
    assert (model["clients"], model["jobs"]) == (3, 3)
    assert model["device_bytes"] >= WEIGHT_BYTES
    assert model["expires_ms"] + model["idle_ms"] == pytest.approx(300_000, abs=5000)
    assert "linear1.onnx" in rig.daemon.cli("ps").stdout
    assert rig.daemon.json("unload", model["id"])["model_count"] == 1
    assert rig.on_device() == []


def test_idle_models_are_unloaded_unless_pinned(start):
    rig = start("[pools]\nidle_model_seconds = 1\n")
    pinned, held = rig.session(1, pinned=True), rig.session(2)
    rig.session(3)
    wait_for(lambda: rig.on_device() == ["linear1.onnx"] and len(rig.admin.loaded_models()) == 2)
    assert is_right(held, 2)
    del pinned
    wait_for(lambda: rig.admin.status()["memory"]["weights_bytes"] == 0)


def test_the_least_recently_used_model_makes_way(start):
    rig = start("[pools]\nbudget_bytes = 3900K\n")
    sessions = {1: rig.session(1, pinned=True), 2: rig.session(2), 3: rig.session(3)}
    assert is_right(sessions[2], 2)
    sessions[4] = rig.session(4)
    assert rig.on_device() == ["linear1.onnx", "linear2.onnx", "linear4.onnx"]
    assert is_right(sessions[3], 3)
    assert rig.on_device() == ["linear1.onnx", "linear3.onnx", "linear4.onnx"]

    rig.daemon.reload("[pools]\nbudget_bytes = 1K\n")
    wait_for(lambda: rig.on_device() == ["linear1.onnx"])
    assert is_right(sessions[2], 2)


def test_out_of_memory_evicts_then_refuses_that_job_alone(start, vkinfer, tmp_path):
    rig = start("[limits]\ndevice_bytes = 12M\n[pools]\nstaging_bytes = 256K\n")
    sessions = {seed: rig.session(seed) for seed in range(12)}
    assert rig.admin.status()["plans"]["evictions"] > 0

    nodes = [helper.make_node("Gather", ["table", "x"], ["y"])]
    ports = [models.port("x", [1], np.int64)], [models.port("y", [1, 1024])]
    huge = models.save(tmp_path / "huge.onnx", nodes, *ports, table=np.ones((4096, 1024), "f"))
    with pytest.raises(vkinfer.Error, match="16 MiB needed") as caught:
        rig.open(huge).run(None, {"x": np.int64([1])})
    assert caught.value.code == vkinfer.ErrorCode.NO_DEVICE_MEMORY
    assert all(is_right(session, seed) for seed, session in sessions.items())
    assert rig.admin.status()["jobs"]["failed"] == 1
