"""What users may do to each other. The test's process takes on their ids to connect."""

import gc
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from functools import partial

import pytest

from tests.client import models
from tests.conftest import watched_daemon
from tests.support.daemon import wait_for

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

ALICE, BOB, CAROL, ADMINS = 61001, 61002, 61003, 61010
X = models.rows(1)
CONFIG = f"""[daemon]
socket_mode = 0666
[access]
admin_group = {ADMINS}
user_connections = 4
user_descriptors = 3
user_device_bytes = 1500K
"""


@pytest.fixture(scope="module")
def daemon(daemon_config):
    with watched_daemon(daemon_config + CONFIG) as running:
        running.folder.chmod(0o755)
        yield running


@pytest.fixture(autouse=True)
def tidy(daemon):
    yield
    gc.collect()
    wait_for(lambda: daemon.json("status")["clients"]["connected"] == 1)
    daemon.json("gc", "--level", 100)


@contextmanager
def acting_as(user, *groups):
    before = os.getegid(), os.getgroups()
    os.setgroups(groups)
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(before[0])
        os.setgroups(before[1])


def public_model(daemon, seed, columns=16):
    path = models.linear(daemon.folder, seed, columns)
    path.chmod(0o644)
    return path


def is_right(session, seed):
    return models.is_linear(session.run(None, {"x": X})[0], X, seed)


def test_what_is_shared_is_for_administrators(daemon, vkinfer):
    model = public_model(daemon, 1)
    daemon.json("add", "shared", model, "--pinned")
    (daemon.folder / "cache").touch(0o644)
    command = shutil.copy(daemon.build / "vkinfer", daemon.folder)

    def cli(user, groups, *arguments):
        return subprocess.run(
            [command, "--socket", daemon.socket, *arguments],
            user=user,
            group=user,
            extra_groups=groups,
            cwd=daemon.folder,
            env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    changes = [
        ["cache", "import", "cache"],
        ["cache", "clear"],
        ["gc"],
        ["unload", "shared"],
        ["add", "shared", model],
        ["rm", "shared"],
    ]
    daemon.json("cache", "export", daemon.folder / "cache")
    for change in changes:
        result = cli(ALICE, [BOB], *change)
        assert result.returncode == 1
        assert f"user {ALICE} may not" in result.stderr
    with acting_as(ALICE):
        assert is_right(vkinfer.InferenceSession(vkinfer.Stored("shared")), 1)
    for change in changes:
        assert cli(ALICE, [BOB, ADMINS], *change).stderr == ""


def test_a_users_model_is_out_of_anothers_reach(daemon, vkinfer):
    model = public_model(daemon, 2)
    with acting_as(ALICE):
        alice, session = vkinfer.Client(), vkinfer.InferenceSession(model)
    with acting_as(BOB):
        bob = vkinfer.Client()
    assert is_right(session, 2)
    [seen] = alice.loaded_models()
    assert f'model="linear2.onnx",user="{ALICE}"' in alice.metrics()
    assert "linear2" in daemon.cli("ps").stdout

    assert bob.loaded_models() == []
    assert "linear2" not in bob.metrics()
    attempts = [lambda: bob.unload_model(seen["id"])]
    for name in map(vkinfer.Stored, (seen["name"], seen["digest"], str(seen["id"]))):
        attempts += [partial(bob.unload_model, name), partial(vkinfer.InferenceSession, name)]
    for attempt in attempts:
        with acting_as(BOB), pytest.raises(vkinfer.Error) as caught:
            attempt()
        assert caught.value.code == vkinfer.ErrorCode.NOT_FOUND

    with acting_as(BOB):
        assert is_right(vkinfer.InferenceSession(model), 2)
    assert [(each["id"], each["users"]) for each in bob.loaded_models()] == [(seen["id"], [BOB])]
    with pytest.raises(vkinfer.Error, match="that another user holds"):
        bob.unload_model(model)
    wait_for(lambda: alice.loaded_models()[0]["clients"] == 1)
    assert alice.unload_model(model) > 0


def test_a_user_at_a_limit_leaves_others_alone(daemon, vkinfer):
    small = [public_model(daemon, seed) for seed in range(4)]
    with acting_as(ALICE):
        sessions = [vkinfer.InferenceSession(model) for model in small[:3]]
        with pytest.raises(vkinfer.Error, match="user_descriptors"):
            vkinfer.InferenceSession(small[3])
    gc.collect()
    wait_for(lambda: daemon.json("status")["clients"]["connected"] == 4)
    with acting_as(ALICE):
        last = vkinfer.Client()
        with pytest.raises(vkinfer.Error, match="user_connections"):
            vkinfer.Client()
    with acting_as(BOB):
        assert is_right(vkinfer.InferenceSession(small[3]), 3)
    assert all(is_right(session, seed) for seed, session in enumerate(sessions))
    assert last.status()["jobs"]["failed"] == 0


def test_a_users_device_memory(daemon, vkinfer):
    files = [public_model(daemon, seed, 8192 * scale) for seed, scale in enumerate((1, 1, 1, 2))]
    with acting_as(BOB):
        bystander = vkinfer.InferenceSession(files[0])
    with acting_as(ALICE):
        first, second, large = map(vkinfer.InferenceSession, files[1:])
    assert is_right(bystander, 0)
    assert is_right(first, 1)
    assert is_right(second, 2)
    on_device = [model["name"] for model in daemon.json("ps")["models"] if model["device_bytes"]]
    assert on_device == ["linear0.onnx", "linear2.onnx"]
    with pytest.raises(vkinfer.Error, match="user_device_bytes"):
        large.run(None, {"x": X})
    assert is_right(first, 1)


def test_descriptors_of_half_a_frame_count(daemon, vkinfer):
    def send_half(count):
        peer = socket.socket(socket.AF_UNIX)
        with acting_as(CAROL):
            peer.connect(str(daemon.socket))
        peer.settimeout(120)
        with open(os.devnull) as file:
            socket.send_fds(peer, [b"\x40\0\0\0\x08"], [file.fileno()] * count)
        return peer

    model = public_model(daemon, 5)
    with send_half(2), send_half(4) as second:
        assert b"user_descriptors" in second.recv(4096)
        with acting_as(BOB):
            assert is_right(vkinfer.InferenceSession(model), 5)
