"""A gateway of one's own, with a socket that stands for systemd's."""

import os
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Thread

import onnx

from tests.support.daemon import BUILD, CommandError, Daemon, wait_for

PATIENCE_SECONDS = 120
LISTENING = re.compile(r"listening on (\w+://\S+)\n")


@dataclass
class Gateway:
    process: subprocess.Popen[bytes]
    folder: Path
    url: str = ""
    notices: list[str] = field(default_factory=list)

    @property
    def address(self) -> str:
        return self.url.partition("://")[2]

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def status(self) -> str:
        """What `systemctl status` would show."""
        return ["", *(text[7:] for text in self.notices if text.startswith("STATUS="))][-1]

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE_SECONDS)
        finally:
            self.process.kill()


@contextmanager
def start_gateway(*command: object, environment: dict[str, str] | None = None) -> Iterator[Gateway]:
    """Unless the caller has ended it, it must stop cleanly. Its XDG folders are new ones."""
    with (
        tempfile.TemporaryDirectory(prefix="vkinfer-") as name,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        folder = Path(name)
        systemd.bind(f"{name}/notify")
        own = {"NOTIFY_SOCKET": f"{name}/notify", "XDG_RUNTIME_DIR": name, "XDG_STATE_HOME": name}
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen(
                list(map(str, command)), stderr=log, env=os.environ | own | (environment or {})
            )
        gateway = Gateway(process, folder)

        def listen() -> None:
            while notice := systemd.recv(1 << 16):
                gateway.notices.append(notice.decode().strip())

        listener = Thread(target=listen)
        listener.start()
        try:
            wait_for(lambda: process.poll() is not None or LISTENING.search(gateway.log()))
            wait_for(lambda: process.poll() is not None or "READY=1" in gateway.notices)
            if not (listening := LISTENING.search(gateway.log())):
                raise CommandError(f"the gateway did not start:\n{gateway.log()}")
            gateway.url = listening[1]
            yield gateway
            if process.returncode is None and gateway.stop() != 0:
                raise CommandError(f"the gateway did not stop cleanly:\n{gateway.log()}")
        finally:
            gateway.stop()
            systemd.shutdown(socket.SHUT_RD)
            listener.join()


def kserve_command(daemon_socket: Path, *options: object, build: Path = BUILD) -> list[object]:
    return [
        build / "vkinfer-kserve",
        "--socket",
        daemon_socket,
        "--listen",
        "127.0.0.1:0",
        *options,
    ]


def store_model(daemon: Daemon, name: str, model: onnx.ModelProto) -> None:
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        daemon.json("add", name, file.name)


def make_certificate(certificate: Path, key: Path) -> None:
    """Self-signed, for 127.0.0.1."""
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    files = [
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-out",
        str(certificate),
        "-keyout",
        str(key),
    ]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
