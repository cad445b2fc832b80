"""Crashes, and disks and files that fail."""

import errno
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.client import crashes, models
from tests.support.daemon import start_daemon, wait_for

X = models.rows(1)
NAMESPACE = ["unshare", "--user", "--map-root-user", "--mount"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    with start_daemon(state=folder / "state") as daemon:
        daemon.json("add", "kept", models.linear(folder, 1))
        daemon.json("tune", models.identity(folder, [4, 8]))
        return folder / "state", crashes.tuning_results(daemon)


@pytest.fixture
def state(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "state")


def runs_as(daemon, model, seed):
    [y] = daemon.run(model, *daemon.input_options({"x": X}))
    return models.is_linear(y, X, seed)


def with_mounts(state, script):
    """A wrapper under which the daemon alone sees what the script, given the folder, mounts."""
    if subprocess.run([*NAMESPACE, "mount", "-t", "tmpfs", "none", state], check=False).returncode:
        pytest.skip("there are no user namespaces to mount in")
    return [*NAMESPACE, "sh", "-c", f'{script} && exec "$@"', state]


def test_kill(tmp_path):
    assert crashes.run(tmp_path, rounds=4, seed=0)["results kept"] > 0


def test_full_disk(original, state, tmp_path):
    script = 'cd "$0" && mount -t tmpfs -o size=8m none "$0" && cp -r . "$0"'
    with start_daemon(state=state, wrapper=with_mounts(state, script)) as daemon:
        assert daemon.json("status")["tuning"]["persistent"]
        seen = Path(f"/proc/{daemon.process.pid}/root{state}")
        result = daemon.cli("add", "kept", models.linear(tmp_path, 2, columns=1 << 16))
        assert "No space left on device" in result.stderr
        assert len(list(seen.glob("models/*"))) == 1

        with pytest.raises(OSError, match=str(errno.ENOSPC)):
            (seen / "filler").write_bytes(bytes(8 << 20))
        for change in (["add", "kept", models.linear(tmp_path, 3)], ["rm", "kept"]):
            assert "disk is full" in daemon.cli(*change).stderr
        assert daemon.json("tune", models.identity(tmp_path, [5, 8]))["searched"] > 0
        assert "will be lost" in daemon.log()
        assert crashes.tuning_results(daemon) == original[1]
        assert runs_as(daemon, "kept", 1)

        (seen / "filler").unlink()
        assert daemon.json("add", "kept", tmp_path / "linear3.onnx")["version"] == 2
        assert runs_as(daemon, "kept", 3)
        assert daemon.stop() == 0, daemon.log()


def test_read_only_state(original, state, tmp_path):
    script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0"'
    with start_daemon(state=state, wrapper=with_mounts(state, script)) as daemon:
        for change in (["add", "kept", models.linear(tmp_path, 2)], ["rm", "kept"]):
            assert "readonly" in daemon.cli(*change).stderr
        assert crashes.tuning_results(daemon) == original[1]
        assert runs_as(daemon, "kept", 1)
        assert daemon.stop() == 0, daemon.log()


@pytest.mark.parametrize("start", [0, 4096])
def test_damaged_databases_are_set_aside(state, tmp_path, start):
    def damage(path):
        data = path.read_bytes()
        path.write_bytes(data[:start] + b"\xa5" * 4096 + data[start + 4096 :])
        return path.read_bytes()

    damage(state / "tuning.db")
    with start_daemon(state=state) as daemon:
        assert runs_as(daemon, "kept", 1)
        assert "tuning.db.set-aside" in daemon.log()

        for aside in ("models.db.set-aside", "models.db.set-aside-2"):
            damaged = damage(state / "models.db")
            assert daemon.json("ls")["models"] == []
            assert f"aside as {aside}:" in daemon.log()
            assert (state / aside).read_bytes() == damaged
            daemon.json("add", "new", models.linear(tmp_path, 2))
            assert runs_as(daemon, "new", 2)
        assert len(list(state.glob("models/*/model.onnx"))) == 3
        assert daemon.stop() == 0, daemon.log()


def test_an_emptied_database_is_reported(state):
    (state / "models.db").write_bytes(b"")
    with start_daemon(state=state) as daemon:
        wait_for(lambda: "no name leads to 1 of the folders" in daemon.log())
    assert len(list(state.glob("models/*/model.onnx"))) == 1


def test_a_later_releases_database_is_left_alone(state, tmp_path):
    with closing(sqlite3.connect(state / "models.db")) as database:
        database.execute("PRAGMA user_version = 99")
    before = (state / "models.db").read_bytes()
    with start_daemon(state=state) as daemon:
        assert "version 99" in daemon.cli("add", "new", models.linear(tmp_path, 2)).stderr
        assert runs_as(daemon, tmp_path / "linear2.onnx", 2)
    assert (state / "models.db").read_bytes() == before


def test_a_damaged_model_is_refused_until_it_is_added_again(state, tmp_path):
    [file] = state.glob("models/*/model.onnx")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    with start_daemon(state=state) as daemon:
        assert "'kept' is damaged" in daemon.cli("check", "kept").stderr
        daemon.json("add", "kept", models.linear(tmp_path, 1))
        assert runs_as(daemon, "kept", 1)
