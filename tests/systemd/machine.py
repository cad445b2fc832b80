"""A real systemd with the installed programs and units, in namespaces of its own. Needs root."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PATIENCE_SECONDS = 120
NAMESPACES = ["--pid", "--mount", "--cgroup", "--net", "--ipc", "--uts"]
UNITS = "etc/systemd/system"
USERS = "g render -\ng video -\nu root 0\nu member -\nu stranger -\nm member vkinfer\n"


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.2)


@dataclass
class Machine:
    pid: int
    shared: Path  # /shared inside

    def run(self, *command: object, user: str = "root") -> subprocess.CompletedProcess[str]:
        enter = ["nsenter", "--target", self.pid, *NAMESPACES, "--root", "--wd"]
        become = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"]
        return subprocess.run(
            list(map(str, [*enter, *become, *command])),
            env={"PATH": "/usr/local/bin:/usr/bin:/usr/sbin"},
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )

    def must(self, *command: object, user: str = "root") -> str:
        result = self.run(*command, user=user)
        assert result.returncode == 0, f"{command}: {result.stderr}"
        return result.stdout

    def show(self, name: str, unit: str = "vkinferd.service") -> str:
        return self.run("systemctl", "show", "--value", "--property", name, unit).stdout.strip()


def write_files(root: Path, build: Path, drop_in: str) -> None:
    install = ["make", "-s", "-C", build, "install", f"DESTDIR={root}"]
    subprocess.run(list(map(str, install)), check=True, capture_output=True)
    files = {
        "etc/sysusers.d/test.conf": USERS,
        f"{UNITS}/vkinferd.service.d/test.conf": drop_in,
        **{f"{UNITS}/{name}.target": "[Unit]\n" for name in ("sysinit", "basic", "sockets")},
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@contextmanager
def child_cgroup() -> Iterator[Path]:
    """systemd manages all that it sees of the hierarchy, so it is shown an empty branch."""
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    top = next(Path(fields[1]) for fields in mounts if fields[2] == "cgroup2")
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    group = Path(tempfile.mkdtemp(prefix="vkinfer-test-", dir=top / own))
    group.chmod(0o755)
    try:
        yield group
    finally:
        wait_until(lambda: "populated 0" in (group / "cgroup.events").read_text(), "the shutdown")
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)


@contextmanager
def boot(build: Path, drop_in: str) -> Iterator[Machine]:
    """`drop_in` amends the service. The build must have the default prefix."""
    with tempfile.TemporaryDirectory(prefix="vkinfer-") as name, child_cgroup() as group:
        folder = Path(name)
        write_files(folder / "files", build, drop_in)
        (folder / "shared").mkdir()
        (folder / "shared").chmod(0o1777)
        join = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', group]
        unshare = ["unshare", *NAMESPACES, "--fork", "--kill-child", "--propagation", "private"]
        command = [*join, *unshare, Path(__file__).with_name("boot"), folder]

        with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL) as process:
            try:
                yield wait_for_socket(process, group, folder / "shared")
            finally:
                process.kill()
                for log in (folder / "shared").glob("*.log"):
                    print(log.read_text())


def wait_for_socket(process: subprocess.Popen[bytes], group: Path, shared: Path) -> Machine:
    """Nothing is run inside before systemd has moved to its own cgroup, on the new root."""
    first = group / "init.scope/cgroup.procs"
    wait_until(lambda: process.poll() or (first.exists() and first.read_text()), "systemd")
    assert process.poll() is None, "systemd did not start"
    machine = Machine(int(first.read_text().split()[0]), shared)
    wait_until(lambda: machine.show("ActiveState", "vkinferd.socket") == "active", "the socket")
    return machine
