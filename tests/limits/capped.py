"""A daemon under caps on memory and processor time, and what a refusal may cost it."""

import os
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

from tests.support.daemon import Daemon, start_daemon
from tests.support.jobs import JobError, Runner, make_model

MIB = 1 << 20
# Of processor time, which does not depend on what else the machine does.
SECONDS_MAX = 5
GROWTH_MAX = 400 * MIB
# A daemon that does not refuse dies at these, rather than take the whole machine.
HARD_GROWTH_MAX = 2048 * MIB
HARD_SECONDS_MAX = 60
X = np.array([-1.5], np.float32)


def memory(daemon: Daemon, field: str) -> int:
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    [kib] = re.findall(rf"{field}:\s*(\d+) kB", status)
    return int(kib) << 10


def expect_service(daemon: Daemon) -> None:
    model = make_model([make_node("Abs", ["x"], ["y"])], {"x": X}, ["y"])
    assert Runner(daemon.build, daemon.socket).run(model, {"x": X})[0] == 1.5


def is_sanitized(daemon: Daemon) -> bool:
    return "libasan" in Path(f"/proc/{daemon.process.pid}/maps").read_text()


@contextmanager
def capped_daemon(config: str) -> Iterator[Daemon]:
    # AddressSanitizer reserves terabytes, so it has to enforce the cap itself.
    sanitizer = f"{os.environ.get('ASAN_OPTIONS', '')}:hard_rss_limit_mb={HARD_GROWTH_MAX // MIB}"
    with start_daemon(config=config, environment={"ASAN_OPTIONS": sanitizer}) as running:
        expect_service(running)
        if not is_sanitized(running):
            cap = memory(running, "VmData") + HARD_GROWTH_MAX
            resource.prlimit(running.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield running
        assert running.stop() == 0, running.log()


@contextmanager
def little_cost(daemon: Daemon, allowance: int = 1) -> Iterator[None]:
    pid = daemon.process.pid
    peak_from_now = "5"
    Path(f"/proc/{pid}/clear_refs").write_text(peak_from_now)
    seconds, resident = daemon.processor_seconds(), memory(daemon, "VmRSS")
    ceiling = resource.prlimit(pid, resource.RLIMIT_CPU)[1]
    resource.prlimit(pid, resource.RLIMIT_CPU, (int(seconds) + HARD_SECONDS_MAX, ceiling))
    yield
    allowance *= 4 if is_sanitized(daemon) else 1
    assert daemon.processor_seconds() - seconds < SECONDS_MAX * allowance
    growth = memory(daemon, "VmHWM") - resident
    assert growth < GROWTH_MAX * allowance, f"{growth // MIB} MiB"
    expect_service(daemon)


@contextmanager
def refusal(
    daemon: Daemon, words: str, code: str = "limit", allowance: int = 1
) -> Iterator[Runner]:
    with little_cost(daemon, allowance):
        with pytest.raises(JobError, match=words) as caught:
            yield Runner(daemon.build, daemon.socket)
        assert caught.value.code == code


def field(number: int, payload: bytes) -> bytes:
    """Of a protobuf message, for those that protobuf's own writers refuse or take long over."""
    length = bytearray()
    size = len(payload)
    while size >= 0x80:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + payload
