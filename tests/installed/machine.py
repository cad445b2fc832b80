"""A real systemd, as the first process of private namespaces."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

PATIENCE_SECONDS = 180
NAMESPACES = ["--pid", "--mount", "--cgroup", "--net", "--ipc", "--uts"]
# Nothing inside may restart the computer, set its clock or reach its kernel.
CONFINE = [
    "setpriv",
    "--inh-caps=-all",
    "--bounding-set=-sys_boot,-sys_time,-sys_module,-sys_rawio,-syslog,-audit_control,-audit_read",
]


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.2)


@dataclass
class Machine:
    pid: int

    def path(self, inside: str) -> Path:
        return Path(f"/proc/{self.pid}/root{inside}")

    def attempt(self, script: str, user: str = "root") -> subprocess.CompletedProcess[str]:
        command = [
            *("nsenter", f"--target={self.pid}", *NAMESPACES),
            *(*CONFINE, f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env"),
            *("sh", "-ec", f"cd; {script}"),
        ]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
        )

    def run(self, script: str, user: str = "root") -> str:
        result = self.attempt(script, user)
        if result.returncode != 0:
            journal = self.attempt("journalctl -n 40").stdout
            raise RuntimeError(f"{script}\n{result.stdout}{result.stderr}{journal}")
        return result.stdout.strip()

    def show(self, unit: str, name: str) -> str:
        return self.run(f"systemctl show --value -p {name} {unit}")

    def add_unit_file(self, name: str, text: str) -> None:
        path = self.path(f"/etc/systemd/system/{name}")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        self.run("systemctl daemon-reload")


@contextmanager
def new_cgroup() -> Iterator[Path]:
    """Below our own, so that systemd takes it for the root and sees no other process."""
    mount = subprocess.check_output(["findmnt", "-nfo", "TARGET", "-t", "cgroup2"], text=True)
    own = Path("/proc/self/cgroup").read_text().partition("0::")[2].split()[0]
    group = Path(mount.strip() + own) / f"vkinfer-test-{os.getpid()}"
    group.mkdir()
    try:
        yield group
    finally:
        wait_for(lambda: "populated 0" in (group / "cgroup.events").read_text(), "systemd's end")
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)


def children(parent: subprocess.Popen[bytes]) -> list[int]:
    return list(
        map(int, Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split())
    )


def booted(launcher: subprocess.Popen[bytes]) -> Machine | None:
    if launcher.poll() is not None:
        raise RuntimeError(f"systemd did not start: status {launcher.returncode}")
    for child in children(launcher):
        # Until the child is systemd, a command would still see the computer's own root.
        with suppress(FileNotFoundError):
            if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
                return Machine(child)
    return None


@contextmanager
def boot(root: Path) -> Iterator[Machine]:
    with new_cgroup() as group, tempfile.TemporaryDirectory(prefix="vkinfer-") as mount_point:
        command = [
            *("sh", "-ec", 'echo $$ >"$0"; exec "$@"', group / "cgroup.procs"),
            *("setpriv", "--pdeathsig=KILL"),
            *("unshare", *NAMESPACES, "--propagation=private", "--fork", "--kill-child=KILL"),
            *(Path(__file__).with_name("boot"), root, mount_point, *CONFINE),
        ]
        launcher = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, start_new_session=True
        )
        try:
            wait_for(lambda: booted(launcher), "systemd")
            machine = booted(launcher)
            assert machine
            is_up = "systemctl is-active test.target"
            wait_for(lambda: machine.attempt(is_up).returncode == 0, "test.target")
            yield machine
        finally:
            # Never a shutdown. The namespace's processes all go with the first.
            if launcher.poll() is None:
                for child in children(launcher):
                    os.kill(child, signal.SIGKILL)
            launcher.kill()
            launcher.wait()
