"""A model is what its files held when it was opened, and reaches no file outside its folder."""

import gc
import os
import shutil
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.client import models
from tests.client.test_durability import with_mounts
from tests.support.daemon import start_daemon, wait_for

COLUMNS = 256  # so that the weights stay in their file
SETTLED_SECONDS = 2


def export(path, seed, location=None, columns=COLUMNS):
    """Writes in place, so a file that exists keeps its inode."""
    with tempfile.TemporaryDirectory() as scratch:
        model = onnx.load(models.linear(Path(scratch), seed, columns))
    path.parent.mkdir(parents=True, exist_ok=True)
    if location:
        [weight] = model.graph.initializer
        (path.parent / location).parent.mkdir(exist_ok=True)
        (path.parent / location).write_bytes(weight.raw_data)
        onnx.external_data_helper.set_external_data(weight, location)
        weight.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    return path


def is_right(session, seed, rows=1):
    x = models.rows(rows)
    return models.is_linear(session.run(None, {"x": x})[0], x, seed)


def map_weights(path, seed):
    offset = path.read_bytes().index(models.weights(seed, COLUMNS).tobytes())
    return np.memmap(path, np.float32, "r+", offset, (32, COLUMNS))


def overwrite(mapping, seed):
    """It reads first, after which a write to a tmpfs does not even fault."""
    assert np.isfinite(mapping).all()
    mapping[:] = models.weights(seed, COLUMNS)


def settle(*paths):
    latest = max(path.stat().st_ctime for path in paths)
    time.sleep(max(0, int(latest) + SETTLED_SECONDS + 0.05 - time.time()))


def bytes_read(daemon):
    return int(Path(f"/proc/{daemon.process.pid}/io").read_text().split()[1])


def nameless_files(daemon):
    """Where the daemon's copies are."""
    links = []
    for fd in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        try:
            links.append(str(fd.readlink()))
        except FileNotFoundError:
            continue
    return [link for link in links if link.endswith("(deleted)")]


@pytest.fixture
def folders(tmp_path):
    """One on the tests' own file system, and one on a tmpfs."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as in_memory:
        yield [tmp_path, Path(in_memory)]


@pytest.fixture(autouse=True)
def tidy(daemon):
    yield
    gc.collect()
    daemon.json("gc", "--level", 100)


@pytest.mark.parametrize("location", [None, "data"])
def test_each_session_keeps_its_export(daemon, vkinfer, tmp_path, location):
    path = tmp_path / "model.onnx"
    sessions = {seed: vkinfer.InferenceSession(export(path, seed, location)) for seed in (1, 2, 3)}
    weights = tmp_path / (location or path.name)
    changes = [
        lambda: overwrite(map_weights(weights, 3), 4),
        lambda: os.truncate(weights, 10),
        weights.unlink,
    ]
    for rows, change in enumerate(changes, 1):
        change()
        daemon.json("gc", "--level", 100)
        assert daemon.json("status")["memory"]["weights_bytes"] == 0
        for seed, session in sessions.items():
            assert is_right(session, seed, rows)


def test_a_new_load_sees_writes_through_a_mapping(vkinfer, folders):
    """The mappings outlast every load, and their pages are dirty before the files settle."""
    cases = []
    for folder in folders:
        for path, location in [(folder / "whole.onnx", None), (folder / "split.onnx", "data")]:
            export(path, 1, location)
            cases.append((path, map_weights(folder / (location or path.name), 1)))
    for seed in range(2, 7):
        for _, mapping in cases:
            overwrite(mapping, seed)
        if seed == 4:
            settle(*(Path(mapping.filename) for _, mapping in cases))
        for path, _ in cases * 2:
            assert is_right(vkinfer.InferenceSession(path), seed), (path, seed)


def test_a_settled_file_is_not_read_again(daemon, vkinfer, tmp_path):
    path = export(tmp_path / "model.onnx", 1, "data", columns=1 << 13)
    if os.popen(f"stat -f -c %T {tmp_path}").read().strip() not in ("ext2/ext3", "xfs", "btrfs"):
        pytest.skip("this file system's times may prove nothing")

    def read_by_a_check():
        """The count is the process's, and a compilation reads the driver's cache."""
        daemon.wait_for_background(60)
        before = bytes_read(daemon)
        daemon.json("check", path, "--no-plan")
        return bytes_read(daemon) - before

    size = (tmp_path / "data").stat().st_size
    assert read_by_a_check() >= size
    settle(path)
    read_by_a_check()
    assert read_by_a_check() < size / 10

    times = (tmp_path / "data").stat()
    (tmp_path / "data").write_bytes(models.weights(2, 1 << 13).tobytes())
    os.utime(tmp_path / "data", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert is_right(vkinfer.InferenceSession(path), 2)


def test_bytes_and_stored_models_need_no_copy(daemon, vkinfer, tmp_path):
    def copies():
        return [link for link in nameless_files(daemon) if link.startswith(str(daemon.folder))]

    path = export(tmp_path / "model.onnx", 1)
    session = vkinfer.InferenceSession(path)
    assert copies()
    del session
    wait_for(lambda: daemon.json("gc", "--level", 100) and not copies())

    daemon.json("add", "stored", export(path, 2))
    sessions = [
        vkinfer.InferenceSession(vkinfer.Stored("stored")),
        vkinfer.InferenceSession(export(path, 3).read_bytes()),
    ]
    assert is_right(sessions[0], 2)
    assert is_right(sessions[1], 3)
    wait_for(lambda: not copies())
    daemon.json("rm", "stored")


@contextmanager
def sessions_of(vkinfer, daemon):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VKINFER_SOCKET", str(daemon.socket))
        yield vkinfer.InferenceSession


def test_copies_count_against_their_user(vkinfer, tmp_path):
    config = "[access]\nlimit_owner = yes\nuser_model_bytes = 80K\n"
    paths = [export(tmp_path / f"{seed}.onnx", seed) for seed in range(3)]
    with start_daemon(config=config) as daemon, sessions_of(vkinfer, daemon) as new_session:
        sessions = [new_session(path) for path in paths[:2]]
        assert is_right(sessions[0], 0)
        with pytest.raises(vkinfer.Error, match="user_model_bytes"):
            new_session(paths[2])
        assert is_right(new_session(paths[1]), 1)

        del sessions[0]
        wait_for(lambda: any(model["clients"] == 0 for model in daemon.json("ps")["models"]))
        assert is_right(new_session(paths[2]), 2)
        assert is_right(sessions[0], 1, rows=2)
        assert daemon.stop() == 0, daemon.log()


@pytest.mark.parametrize(
    ("read_only", "place"), [('"$0"', "/var/tmp/"), ('"$0" /var/tmp', "/memfd:vkinfer-copy")]
)
def test_copies_go_where_there_is_room(vkinfer, tmp_path, read_only, place):
    state = tmp_path / "state"
    state.mkdir()
    script = (
        f'for f in {read_only}; do mount --bind "$f" "$f" && mount -o remount,bind,ro "$f"; done'
    )
    with (
        start_daemon(state=state, wrapper=with_mounts(state, script)) as daemon,
        sessions_of(vkinfer, daemon) as new_session,
    ):
        session = new_session(export(tmp_path / "model.onnx", 1))
        export(tmp_path / "model.onnx", 2)
        assert is_right(session, 1)
        assert any(link.startswith(place) for link in nameless_files(daemon))
        assert daemon.stop() == 0, daemon.log()


def test_a_restart_gives_the_same_model_or_an_error(vkinfer, tmp_path):
    socket = tmp_path / "socket"
    paths = [export(tmp_path / name / "model.onnx", 1, "data") for name in ("kept", "mapped")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VKINFER_SOCKET", str(socket))
        with start_daemon() as first:
            socket.symlink_to(first.socket)
            kept, mapped = map(vkinfer.InferenceSession, paths)
        export(tmp_path / "new.onnx", 2).rename(paths[0])
        overwrite(map_weights(tmp_path / "mapped/data", 1), 2)
        with start_daemon() as second:
            socket.unlink()
            socket.symlink_to(second.socket)
            assert is_right(kept, 1)
            with pytest.raises(vkinfer.Error, match="its files have changed"):
                is_right(mapped, 1)


def move_and_link(path, place, absolute=False):
    place.parent.mkdir(parents=True, exist_ok=True)
    path.rename(place)
    path.symlink_to(place if absolute else os.path.relpath(place, path.parent))


REPOSITORY = "hub/models--a--b"
SNAPSHOT = f"{REPOSITORY}/snapshots/0f3/onnx"
MODEL, DATA = f"{SNAPSHOT}/model.onnx", f"{SNAPSHOT}/parts/data"
BLOBS = [(MODEL, f"{REPOSITORY}/blobs/1"), (DATA, f"{REPOSITORY}/blobs/2")]

# Each pair moves a file or a folder, and leaves a link in its place.
INSIDE = {
    "a file": [(DATA, f"{SNAPSHOT}/other")],
    "a folder": [(f"{SNAPSHOT}/parts", f"{SNAPSHOT}/..data/parts")],
    "the model's folder itself": [(SNAPSHOT, "elsewhere")],
    "the model alone": [(MODEL, "elsewhere/model.onnx")],
    "a cache": BLOBS,
    "a cache that shares the data": [*BLOBS, (BLOBS[1][1], "hub/blobs/ab/ab12")],
    "a cache that shares the model": [*BLOBS, (BLOBS[0][1], "hub/blobs/cd/cd34")],
}
OUTSIDE = {
    "a file": [(DATA, "private/data")],
    "a folder": [(f"{SNAPSHOT}/parts", "private")],
    "a second link": [(DATA, f"{SNAPSHOT}/other"), (f"{SNAPSHOT}/other", "private/data")],
    "a folder with a longer name": [(DATA, f"{SNAPSHOT}2/data")],
    "both files": [(MODEL, "private/model.onnx"), (DATA, "private/data")],
    "blobs without the model": BLOBS[1:],
    "another repository's blobs": [BLOBS[0], (DATA, "hub/models--c--d/blobs/2")],
    "a blob that is a link": [*BLOBS, (BLOBS[1][1], "private/data")],
    "a blob that links to another repository": [*BLOBS, (BLOBS[1][1], "hub/models--c--d/blobs/2")],
    "blobs that are a link": [*BLOBS, (f"{REPOSITORY}/blobs", "private")],
    "shared blobs, directly": [BLOBS[0], (DATA, "hub/blobs/ab/ab12")],
}


def lay_out(root, moves, absolute=False):
    export(root / MODEL, 1, "parts/data")
    (root / "hub/blobs").mkdir()
    (root / "hub/blobs/.huggingface-shared-blobs").touch()
    for path, place in moves:
        move_and_link(root / path, root / place, absolute)
    assert (root / DATA).is_file()
    return root / MODEL


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("case", INSIDE)
def test_links_that_stay_inside(vkinfer, tmp_path, case, absolute):
    assert is_right(vkinfer.InferenceSession(lay_out(tmp_path, INSIDE[case], absolute)), 1)


@pytest.mark.parametrize("case", OUTSIDE)
def test_links_that_leave(daemon, vkinfer, tmp_path, case):
    path = lay_out(tmp_path, OUTSIDE[case])
    with pytest.raises(vkinfer.Error, match="outside the model's folder"):
        vkinfer.InferenceSession(path)
    assert "outside the model's folder" in daemon.cli("add", "leak", path).stderr
    assert daemon.json("ls")["models"] == []


def test_hard_links(daemon, vkinfer, tmp_path):
    path = export(tmp_path / "a/model.onnx", 1, "data")
    (tmp_path / "private").hardlink_to(tmp_path / "a/data")
    (tmp_path / "private").chmod(0o644)
    assert is_right(vkinfer.InferenceSession(path), 1)
    (tmp_path / "private").chmod(0o600)
    assert "hard link to a private file" in daemon.cli("add", "leak", path).stderr

    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=os.link)
    assert is_right(vkinfer.InferenceSession(tmp_path / "b/model.onnx"), 1)


def test_a_link_that_comes_and_goes(vkinfer, tmp_path):
    path = export(tmp_path / "model/model.onnx", 1, "parts/data")
    export(tmp_path / "private/model.onnx", 2, "data")
    parts, folder, link = (path.parent / name for name in ("parts", "folder", "link"))
    link.symlink_to("../private")
    done = threading.Event()

    def swap():
        while not done.is_set():
            for source, target in [(parts, folder), (link, parts), (parts, link), (folder, parts)]:
                source.rename(target)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        for _ in range(200):
            try:
                session = vkinfer.InferenceSession(path)
            except vkinfer.Error:
                continue
            assert is_right(session, 1)
    finally:
        done.set()
        swapper.join()
    assert is_right(vkinfer.InferenceSession(path), 1)
