"""The shipped units. Those under a real systemd need root, and VKINFER_TEST_SYSTEMD=1."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

from tests.support.daemon import BUILD
from tests.support.jobs import make_model
from tests.systemd.machine import boot, wait_until

X = np.random.default_rng(1).standard_normal((3, 5), np.float32)
# The daemon finds its driver through a link, so that a test can take the driver away. The probe
# runs in the daemon's sandbox: a device that it may open has no driver behind it, and says so.
DROP_IN = """
[Service]
WatchdogSec=8
Environment=VK_ICD_FILENAMES=/shared/driver.json ASAN_OPTIONS=detect_leaks=0
StandardOutput=append:/shared/daemon.log
ExecStartPre=-cat /dev/dri/renderD128 /dev/nvidia0 /dev/nvidia-uvm /dev/camera
"""


def test_the_service_is_hardened():
    command = ["systemd-analyze", "security", "--offline=true", "--threshold=25"]
    unit = BUILD / "packaging/systemd/vkinferd.service"
    result = subprocess.run([*command, unit], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Overall exposure level" in result.stdout


def install_driver(machine):
    driver = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    (machine.shared / "driver.json").symlink_to(driver)


@pytest.fixture(scope="module")
def machine():
    if not os.environ.get("VKINFER_TEST_SYSTEMD"):
        pytest.skip("set VKINFER_TEST_SYSTEMD=1")
    with boot(BUILD, DROP_IN) as booted:
        model = make_model([make_node("Relu", ["x"], ["y"])], {"x": X}, ["y"])
        (booted.shared / "model.onnx").write_bytes(model.SerializeToString())
        np.save(booted.shared / "x.npy", X)
        install_driver(booted)
        yield booted


def run_job(machine, user):
    (machine.shared / "y.npy").unlink(missing_ok=True)
    job = ["run", "/shared/model.onnx", "-i", "/shared/x.npy", "-o", "/shared/y.npy"]
    return machine.run("vkinfer", "--socket", "/run/vkinfer/socket", *job, user=user)


def expect_service(machine):
    result = run_job(machine, "member")
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(np.load(machine.shared / "y.npy"), np.maximum(X, 0))


def test_the_first_client_starts_the_service(machine):
    machine.must("systemctl", "stop", "vkinferd.service")
    assert machine.show("MainPID") == "0"
    expect_service(machine)

    status = json.loads(machine.must("vkinfer", "status", "--json", user="member"))
    assert machine.show("ActiveState") == "active"
    assert status["pid"] == int(machine.show("MainPID"))
    assert "no GPU was found" in machine.show("StatusText")
    process = machine.must("cat", f"/proc/{status['pid']}/status").split("\n")
    assert {"NoNewPrivs:\t1", "Seccomp:\t2", f"CapBnd:\t{0:016}"} <= set(process)
    assert machine.must("stat", "-c", "%U", f"/proc/{status['pid']}") == "vkinfer\n"


def test_a_user_outside_the_group_is_refused(machine):
    result = run_job(machine, "stranger")
    assert result.returncode != 0
    assert "group" in result.stderr
    assert not (machine.shared / "y.npy").exists()


def test_the_sandbox_admits_gpus_and_no_other_device(machine):
    expect_service(machine)
    log = (machine.shared / "daemon.log").read_text()
    for node in ("dri/renderD128", "nvidia0", "nvidia-uvm"):
        assert f"/dev/{node}: No such device or address" in log
    assert "/dev/camera: Operation not permitted" in log


def test_the_watchdog_replaces_a_daemon_that_has_stopped(machine):
    expect_service(machine)
    pid = machine.show("MainPID")
    machine.must("systemctl", "kill", "--signal=STOP", "vkinferd.service")
    wait_until(lambda: machine.show("Result") == "watchdog", "the watchdog")
    wait_until(lambda: machine.show("ActiveState") == "active", "the restart")
    assert machine.show("MainPID") != pid
    expect_service(machine)


def test_a_missing_driver_is_tried_again_until_it_comes(machine):
    more_than_systemd_allows = 6
    machine.must("systemctl", "stop", "vkinferd.service")
    (machine.shared / "driver.json").unlink()
    assert machine.run("systemctl", "start", "vkinferd.service").returncode != 0
    assert "no Vulkan" in machine.show("StatusText")
    wait_until(lambda: int(machine.show("NRestarts")) >= more_than_systemd_allows, "restarts")

    install_driver(machine)
    wait_until(lambda: machine.show("ActiveState") == "active", "the start")
    expect_service(machine)
