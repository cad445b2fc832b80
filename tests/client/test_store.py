"""Stored models."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

from tests.client import models
from tests.conftest import watched_daemon
from tests.support.daemon import SOURCE, start_daemon, wait_for

X = models.rows(2)


def runs_as(daemon, name, seed):
    [y] = daemon.run(name, *daemon.input_options({"x": X}))
    return models.is_linear(y, X, seed)


def loaded(daemon):
    return {model["name"]: model for model in daemon.json("ps")["models"]}


def test_models_and_options_survive_a_restart(daemon_config, tmp_path):
    state, source = tmp_path / "state", tmp_path / "source"
    source.mkdir()
    split = onnx.load(models.linear(source, 1))
    onnx.save(split, source / "split.onnx", save_as_external_data=True, location="data")
    shapes = ["--shape", "x=2x32", "--shape", "x=5x32"]
    with start_daemon(config=daemon_config, state=state) as daemon:
        daemon.json("add", "split", source / "split.onnx")
        daemon.json("add", "kept", models.linear(source, 2), "--pinned", *shapes)
        daemon.json("add", "half", models.linear(source, 3), "--precision", "fp16")
        daemon.json("add", "gone", models.linear(source, 4))
        daemon.json("rm", "gone")
        before = daemon.json("ls")["models"]
    shutil.rmtree(source)

    with start_daemon(config=daemon_config, state=state) as daemon:
        half, kept, _ = after = daemon.json("ls")["models"]
        assert after == before
        assert (half["precision"], kept["pinned"]) == ("fp16", True)
        assert [job["inputs"][0]["shape"] for job in kept["warm"]] == [[2, 32], [5, 32]]
        assert "x=2x32; x=5x32" in daemon.cli("ls").stdout
        wait_for(lambda: daemon.json("status")["plans"]["builds"] == 2)
        assert list(loaded(daemon)) == ["kept"]
        assert runs_as(daemon, "kept", 2)
        assert daemon.json("status")["plans"]["builds"] == 2
        assert runs_as(daemon, "split", 1)
        wide = daemon.json("plan", "half", "--precision", "fp32")
        assert daemon.json("plan", "half")["weight_bytes"] < wide["weight_bytes"]
        assert "neither a file nor a stored model" in daemon.cli("run", "gone").stderr
        assert len(list((state / "models").iterdir())) == 3
        assert daemon.stop() == 0, daemon.log()


def test_a_model_replaced_under_load_fails_no_job(vkinfer, daemon_config, tmp_path):
    versions, clients = 8, 4
    files = [models.linear(tmp_path, seed) for seed in range(versions)]
    acknowledged, seen, done = [0], [-1] * clients, threading.Event()

    def client(number):
        session = None
        while not done.is_set():
            if number == 0 or not session:
                session = vkinfer.InferenceSession(vkinfer.Stored("live"), socket=daemon.socket)
            least = max(acknowledged[0], seen[number])
            x = models.rows(1, number)
            [y] = session.run(None, {"x": x})
            [seen[number]] = [seed for seed in range(versions) if models.is_linear(y, x, seed)]
            assert seen[number] >= least

    with watched_daemon(daemon_config) as daemon, ThreadPoolExecutor(clients) as pool:
        admin = vkinfer.Client(daemon.socket)
        admin.add_model("live", files[0])
        running = [pool.submit(client, number) for number in range(clients)]
        try:
            for seed in range(1, versions):
                assert (
                    admin.add_model("live", files[seed], warm=[{"x": (1, 32)}])["version"]
                    == seed + 1
                )
                acknowledged[0] = seed
                wait_for(lambda: min(seen) == acknowledged[0] or any(f.done() for f in running))
        finally:
            done.set()
        for future in running:
            future.result()
        assert admin.status()["jobs"]["failed"] == 0
        wait_for(lambda: len(admin.loaded_models()) == 1)
        assert len(list((daemon.folder / "state/models").iterdir())) == 1


def test_handles_after_another_signature_and_after_removal(vkinfer, tmp_path):
    admin = vkinfer.Client()
    admin.add_model("shifting", models.linear(tmp_path, 1))
    old = vkinfer.InferenceSession(vkinfer.Stored("shifting"))
    admin.add_model("shifting", models.linear(tmp_path, 2, columns=8))
    new = vkinfer.InferenceSession(vkinfer.Stored("shifting"))
    admin.gc(100)
    assert models.is_linear(old.run(None, {"x": X})[0], X, 1)
    assert models.is_linear(new.run(None, {"x": X})[0], X, 2)

    admin.remove_model("shifting")
    with pytest.raises(vkinfer.Error, match="'shifting' was removed") as caught:
        old.run(None, {"x": X})
    assert caught.value.code == vkinfer.ErrorCode.NOT_FOUND
    admin.add_model("shifting", models.linear(tmp_path, 3))
    assert models.is_linear(old.run(None, {"x": X})[0], X, 3)


def test_a_refused_add_changes_nothing(daemon, tmp_path):
    good, other = models.linear(tmp_path, 1), models.linear(tmp_path, 2)
    daemon.json("add", "steady", good)
    before = daemon.json("ls")
    (tmp_path / "short.onnx").write_bytes(other.read_bytes()[:-100])
    nodes = [onnx.helper.make_node("Reshape", ["x", "shape"], ["y"])]
    ports = [models.port("x", ["batch", 32])], [models.port("y", None)]
    thirds = models.save(tmp_path / "thirds.onnx", nodes, *ports, shape=np.int64([3, -1]))
    for arguments, cause in [
        (["steady", models.unsupported(tmp_path)], "Frobnicate"),
        (["steady", tmp_path / "short.onnx"], "vkinfer: "),
        (["steady", other, "--shape", "x=1x31"], "'x'"),
        (["steady", thirds, "--shape", "x=2x32"], "warming"),
        (["a/b", other], "no slash"),
        (["", other], "cannot be a model's name"),
        (["line\nbreak", other], "control character"),
        (["n" * 128, other], "127 bytes"),
    ]:
        result = daemon.cli("add", *arguments)
        assert result.returncode == 1
        assert cause in result.stderr
    assert "no model is stored under the name 'absent'" in daemon.cli("rm", "absent").stderr
    assert daemon.json("ls") == before
    assert len(list((daemon.folder / "state/models").iterdir())) == len(before["models"])
    assert runs_as(daemon, "steady", 1)


def test_names_stay_text(daemon, tmp_path):
    names = ["..", "x'); DROP TABLE models; --", 'say "%s" \\', "Größe 顔", "größe 顔"]
    for seed, name in enumerate(names):
        daemon.json("add", name, models.linear(tmp_path, seed))
    assert set(names) <= {model["name"] for model in daemon.json("ls")["models"]}
    for seed, name in enumerate(names):
        assert runs_as(daemon, name, seed)
    assert 'vkinfer_jobs_total{model="say \\"%s\\" \\\\"} 1\n' in daemon.cli("metrics").stdout


def test_files_of_the_first_release_are_still_read(daemon_config, tmp_path):
    fixtures = SOURCE / "tests/fixtures/0.1"
    shutil.copytree(fixtures / "state", tmp_path / "state", copy_function=shutil.copyfile)
    for folder in [tmp_path / "state", *(tmp_path / "state").glob("**/")]:
        folder.chmod(0o700)
    exported = json.loads((fixtures / "cache.json").read_text())["entries"]

    def entries():
        daemon.json("cache", "export", tmp_path / "cache")
        return json.loads((tmp_path / "cache").read_text())["entries"]

    with start_daemon(config=daemon_config, state=tmp_path / "state") as daemon:
        assert daemon.json("ls") == json.loads((fixtures / "ls.json").read_text())
        [y] = daemon.run("plain", *daemon.input_options({"x": X}))
        [reference] = (
            path for path in fixtures.glob("state/models/*") if len(list(path.iterdir())) == 1
        )
        expected = onnxruntime.InferenceSession(reference / "model.onnx").run(None, {"x": X})
        assert_allclose([y], expected, atol=1e-4)
        assert_allclose(daemon.run("split", *daemon.input_options({"x": X})), expected, atol=1e-4)
        assert entries() == exported
        assert daemon.json("cache", "clear")["entry_count"] == len(exported) > 0
        daemon.json("cache", "import", fixtures / "cache.json")
        assert entries() == exported
        assert "aside" not in daemon.log()
