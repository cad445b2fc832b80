"""The Debian packages under a real systemd. The tests share one machine, and run in this order."""

import json
import subprocess

import pytest

from tests.docs.pages import manual_examples
from tests.gateways.frigate import DETECTOR, PICTURE, SAVED, SEEN, Frigate, assert_sees
from tests.installed.machine import wait_for
from tests.installed.upscaling import check_upscaled
from tests.support.gateway import make_certificate

SERVICE = "vkinferd.service"


def upscale(machine, user, variables=""):
    """Gives the status of the daemon that did it."""
    machine.run("rm -f large.png", user)
    machine.run(f"{variables} vkinfer run /opt/upscaler.onnx -i /opt/small.png -o large.png", user)
    check_upscaled(machine.path(f"/home/{user}/large.png"))
    return json.loads(machine.run(f"{variables} vkinfer status --json", user))


def test_a_user_outside_the_group_is_refused(machine):
    result = machine.attempt("vkinfer --socket /run/vkinfer/socket status", "bob")
    assert result.returncode != 0
    assert "Permission denied" in result.stderr
    assert machine.show(SERVICE, "ActiveState") == "inactive"


def test_the_first_client_starts_the_daemon(machine):
    assert machine.show("vkinferd.socket", "SubState") == "listening"
    assert machine.show(SERVICE, "ActiveState") == "inactive"
    status = upscale(machine, "alice")
    assert str(status["pid"]) == machine.show(SERVICE, "MainPID")
    assert status["device"]["name"] in machine.show(SERVICE, "StatusText")
    assert machine.run(f"stat -c %U /proc/{status['pid']}/") == "vkinfer"
    assert "Seccomp:\t2" in machine.run(f"cat /proc/{status['pid']}/status")
    assert "serving" in machine.run(f"journalctl 'VKINFER_DEVICE={status['device']['name']}'")


def test_the_watchdog_replaces_a_hung_daemon(machine):
    machine.run("vkinfer add upscaler /opt/upscaler.onnx")
    machine.add_unit_file(f"{SERVICE}.d/test.conf", "[Service]\nWatchdogSec=8\n")
    machine.run(f"systemctl restart {SERVICE}")
    hung = machine.show(SERVICE, "MainPID")
    machine.run("sleep 10")
    assert machine.show(SERVICE, "MainPID") == hung

    machine.run(f"kill -STOP {hung}")
    wait_for(lambda: machine.show(SERVICE, "NRestarts") == "1", "a restart")
    assert "Watchdog timeout" in machine.run(f"journalctl -u {SERVICE}")
    assert str(upscale(machine, "alice")["pid"]) != hung
    machine.run("vkinfer run upscaler -i /opt/small.png -o stored.png", "alice")
    check_upscaled(machine.path("/home/alice/stored.png"))
    machine.add_unit_file(f"{SERVICE}.d/test.conf", "")


def test_a_missing_driver_is_tried_until_it_comes(machine):
    past_systemd_s_limit = 6
    drivers = "/usr/share/vulkan/icd.d"
    machine.run(f"systemctl stop {SERVICE}; mv {drivers} {drivers}.away")
    assert machine.attempt(f"systemctl start {SERVICE}").returncode != 0
    wait_for(lambda: "Vulkan" in machine.show(SERVICE, "StatusText"), "the cause")
    wait_for(lambda: int(machine.show(SERVICE, "NRestarts")) > past_systemd_s_limit, "restarts")
    machine.run(f"mv {drivers}.away {drivers}")
    upscale(machine, "alice")


def test_a_reload_keeps_the_daemon(machine):
    pid = machine.show(SERVICE, "MainPID")
    machine.run(f"systemctl reload {SERVICE}")
    wait_for(lambda: "reloaded" in machine.run(f"journalctl _PID={pid}"), "the reload")
    assert machine.show(SERVICE, "MainPID") == pid


def test_the_service_reaches_gpus_and_no_other_device(machine):
    gpus = ["/dev/dri/renderD128", "/dev/nvidia0", "/dev/nvidia-uvm"]
    probe = f"-/bin/sh -c 'cat {' '.join(gpus)} /dev/video0 2>%S/vkinfer/probe'"
    machine.add_unit_file(f"{SERVICE}.d/test.conf", f"[Service]\nExecStartPre={probe}\n")
    machine.run(f"systemctl restart {SERVICE}")
    machine.add_unit_file(f"{SERVICE}.d/test.conf", "")
    assert machine.run("cat /var/lib/vkinfer/probe").splitlines() == [
        *(f"cat: {path}: No such device or address" for path in gpus),
        "cat: /dev/video0: Operation not permitted",
    ]


def test_an_instance_has_its_own_device_socket_and_state(machine):
    machine.run("systemctl enable --now vkinferd@llvmpipe.socket vkinferd@absent.socket")
    status = upscale(machine, "alice", "VKINFER_SOCKET=/run/vkinfer-gpu/llvmpipe/socket")
    assert str(status["pid"]) == machine.show("vkinferd@llvmpipe.service", "MainPID")
    assert machine.run("ls /var/lib/vkinfer-gpu/llvmpipe")

    assert machine.attempt("systemctl start vkinferd@absent.service").returncode != 0
    assert "absent" in machine.show("vkinferd@absent.service", "StatusText")
    machine.run("systemctl disable --now vkinferd@absent.service")


def test_a_user_has_a_service_of_their_own(machine):
    variables = "XDG_RUNTIME_DIR=/run/bob"
    manager = f"""
        [Service]
        Type=notify
        User=bob
        Delegate=yes
        RuntimeDirectory=bob
        Environment={variables}
        ExecStart=/lib/systemd/systemd --user
    """
    machine.add_unit_file("bob.service", manager)
    machine.run("systemctl start bob.service")
    systemctl = f"{variables} systemctl --user"
    assert machine.attempt(f"{systemctl} is-enabled vkinferd.socket", "bob").stdout == "disabled\n"
    machine.run(f"{systemctl} enable --now vkinferd.socket", "bob")
    pid = upscale(machine, "bob", variables)["pid"]
    assert machine.run(f"{systemctl} show --value -p MainPID {SERVICE}", "bob") == str(pid)
    machine.run(f"{systemctl} stop vkinferd.socket", "bob")


@pytest.mark.parametrize("gateway", ["vkinfer-frigate", "vkinfer-kserve"])
def test_a_gateway_is_off_until_started(machine, gateway):
    assert machine.show(gateway, "UnitFileState") == "disabled"
    machine.run(f"systemctl start {gateway}")
    assert machine.show(gateway, "SubState") == "running"


def test_the_http_gateway_reaches_the_daemon(machine):
    request = "GET /v2/models/upscaler HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n"
    reply = machine.run(
        f"bash -c 'exec 3<>/dev/tcp/127.0.0.1/8000; printf \"{request}\" >&3; cat <&3'"
    )
    assert json.loads(reply.splitlines()[-1])["inputs"][0]["name"] == "picture"


def test_the_http_gateway_takes_the_manual_s_credentials(machine):
    [example] = manual_examples("vkinfer-kserve.8")
    settings = machine.path("/etc/vkinfer")
    (settings / "token").write_text("s3cret\n")
    make_certificate(settings / "cert.pem", settings / "key.pem")
    machine.add_unit_file(
        "vkinfer-kserve.service.d/test.conf", example.replace("0.0.0.0", "127.0.0.1")
    )
    machine.run("chmod 600 /etc/vkinfer/token; systemctl restart vkinfer-kserve")
    machine.add_unit_file("vkinfer-kserve.service.d/test.conf", "")

    def first_line(token):
        command = ["nsenter", f"--target={machine.pid}", "--net", "openssl", "s_client", "-quiet"]
        request = f"GET /v2/models/upscaler HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n"
        reply = subprocess.run(
            [*command, "127.0.0.1:8000"], input=request, capture_output=True, text=True, check=False
        )
        return reply.stdout.partition("\n")[0]

    assert " 200 " in first_line("s3cret")
    assert " 401 " in first_line("guess")
    machine.run("cd /etc/vkinfer; rm token cert.pem key.pem")


def test_the_detector_serves_and_its_failures_show(machine):
    frigate = Frigate(f"ipc://{machine.path('/run/vkinfer-frigate/socket')}")
    with frigate.socket:
        assert frigate.upload("scene.onnx", DETECTOR) == SAVED
        assert_sees(frigate.detect(PICTURE), SEEN)
        assert_sees(frigate.detect(PICTURE, "ssd"), [])
    wait_for(lambda: "'ssd'" in machine.show("vkinfer-frigate", "StatusText"), "the status")
    wait_for(lambda: "'ssd'" in machine.run("journalctl -u vkinfer-frigate -p err"), "the journal")
    assert machine.path("/var/lib/vkinfer-frigate/models/scene.onnx").read_bytes() == DETECTOR


def test_an_upgrade_keeps_the_settings_and_restarts_what_runs(machine):
    units = [SERVICE, "vkinferd@llvmpipe.service", "vkinfer-kserve.service"]
    before = {machine.show(unit, "MainPID") for unit in units}
    machine.run("sed -i 's/^#log_level = info/log_level = warning/' /etc/vkinfer/vkinferd.conf")
    machine.run("dpkg -i /opt/*.deb")
    upscale(machine, "alice")
    assert not {machine.show(unit, "MainPID") for unit in units} & {"0", *before}
    pid = machine.show(SERVICE, "MainPID")
    assert "serving" not in machine.run(f"journalctl _PID={pid}")
    assert "upscaler" in machine.run("vkinfer ls")


def test_removal_stops_everything_and_only_a_purge_deletes_models(machine):
    machine.run("dpkg --remove vkinfer")
    assert "vkinfer" not in machine.run("systemctl list-units --state=running,listening")
    assert machine.run("ls /var/lib/vkinfer")
    machine.run("dpkg --purge vkinfer")
    assert machine.run("find /etc/vkinfer* /var/lib/vkinfer* /var/cache/vkinfer* || true") == ""


def test_a_fresh_install_listens_at_once(machine):
    machine.run("dpkg -i /opt/*.deb")
    assert str(upscale(machine, "alice")["pid"]) == machine.show(SERVICE, "MainPID")
