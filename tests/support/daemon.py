"""A daemon of one's own, and the command-line client pointed at it."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SOURCE = Path(__file__).resolve().parents[2]
# `make check` and `./dev` set this variable.
BUILD = Path(os.environ.get("top_builddir", SOURCE / "build"))  # noqa: SIM112
START_SECONDS = 30
STOP_SECONDS = 30
WAIT_SECONDS = 60
COMMAND_SECONDS = 300


class CommandError(Exception):
    """The client failed. The text is what it said."""


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"not true after {WAIT_SECONDS} s")
        time.sleep(0.01)


@dataclass
class Daemon:
    build: Path
    folder: Path
    process: subprocess.Popen[bytes]

    @property
    def socket(self) -> Path:
        return self.folder / "socket"

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def cli(
        self, *arguments: object, timeout: float = COMMAND_SECONDS
    ) -> subprocess.CompletedProcess[str]:
        command = [self.build / "vkinfer", "--socket", self.socket, *arguments]
        return subprocess.run(
            list(map(str, command)), capture_output=True, text=True, timeout=timeout, check=False
        )

    def json(self, *arguments: object, timeout: float = COMMAND_SECONDS) -> Any:
        try:
            result = self.cli(*arguments, "--json", timeout=timeout)
        except subprocess.TimeoutExpired:
            raise CommandError(f"{arguments[0]} took more than {timeout:g} s") from None
        if result.returncode != 0:
            raise CommandError(result.stderr.strip() or f"exit status {result.returncode}")
        return json.loads(result.stdout)

    def input_options(self, inputs: dict[str, NDArray[Any]]) -> list[str]:
        """Saves the arrays, over those of the last call, and gives the options that name them."""
        options = []
        for index, (name, array) in enumerate(inputs.items()):
            path = self.folder / f"input{index}.npy"
            np.save(path, array)
            options += ["-i", f"{name}={path}"]
        return options

    def run(self, model: Path | str, *options: object) -> list[NDArray[Any]]:
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            reply = self.json("run", model, *options, "-o", folder)
            return [np.load(output["file"]) for output in reply["outputs"]]

    def processor_seconds(self) -> float:
        """The clock is that of clock_getcpuclockid(), which is finer than /proc's ticks."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def reload(self, config: str) -> str:
        """Replaces the configuration file, sends SIGHUP, and gives what the daemon logs of it."""
        start = len(self.log())
        (self.folder / "config").write_text(config)
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: " settings" in self.log()[start:])
        return self.log()[start:]

    def wait_until_listening(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(self.socket)) == 0:
                    return
            time.sleep(0.01)
        raise CommandError(f"the daemon did not start:\n{self.log()}")

    def wait_for_background(self, limit: float) -> None:
        deadline = time.monotonic() + limit
        while (status := self.json("status"))["tuning"]["running"] or status["plans"]["rehearsing"]:
            if time.monotonic() > deadline:
                raise CommandError(f"the daemon is still busy after {limit:g} s")
            time.sleep(0.05)

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()


@contextmanager
def start_daemon(
    *options: object,
    build: Path = BUILD,
    config: str = "",
    state: Path | None = None,
    environment: dict[str, str] | None = None,
    wrapper: Sequence[object] = (),
) -> Iterator[Daemon]:
    """Tuning is off unless `options` say otherwise. `config` is the configuration file's text."""
    with tempfile.TemporaryDirectory(prefix="vkinfer-") as name:
        folder = Path(name)
        (folder / "config").write_text(config)
        command = [
            *wrapper,
            build / "vkinferd",
            *("--socket", folder / "socket"),
            *("--state-dir", state or folder / "state"),
            *("--config", folder / "config"),
            *("--tune", "off"),
            *options,
        ]
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                stdout=log,
                stderr=log,
                env=os.environ | (environment or {}),
            )
        daemon = Daemon(build, folder, process)
        try:
            daemon.wait_until_listening()
            yield daemon
        finally:
            daemon.stop()
