"""Checks and times buffers on a real device: chained models, copies, and sharing with CUDA."""

import ctypes
import importlib
import statistics
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx.helper import make_node

from tests.bench.parts import Figure, Part, WrongResultError, make_parser, run_parts
from tests.support.daemon import SOURCE, start_daemon
from tests.support.jobs import make_model

Array = NDArray[Any]

SHAPE = (1, 3, 640, 640)
COPY_BYTES = 256 << 20
REPEATS = 30
CUDA_OPAQUE_FD = 1
CUDA_DEDICATED = 1


@contextmanager
def connect(arguments: Namespace) -> Iterator[tuple[Any, Any]]:
    """The package of the source tree, on the build's library; and a client of a new daemon."""
    ctypes.CDLL(str(arguments.build / ".libs/libvkinfer.so.0"))
    sys.path.insert(0, str(SOURCE / "client/python"))
    vkinfer = importlib.import_module("vkinfer")
    with start_daemon(build=arguments.build) as daemon:
        yield vkinfer, vkinfer.Client(daemon.socket)


def load(vkinfer: Any, client: Any, operator: str) -> Any:
    model = make_model([make_node(operator, ["x"], ["y"])], {"x": noise(0)}, ["y"])
    return vkinfer.InferenceSession(model.SerializeToString(), client=client)


def noise(seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal(SHAPE, np.float32)


def require_equal(found: Array, expected: Array, what: str) -> None:
    if not np.array_equal(found, expected):
        raise WrongResultError(what)


def median_us(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def bytes_to_host(client: Any) -> int:
    return int(client.status()["memory"]["to_host_bytes"])


def run_chain(first: Any, second: Any) -> None:
    event = first.submit()
    second.run(after=[event])


def chain(arguments: Namespace) -> Iterator[Figure]:
    """Two models, with the tensor between them in each kind of memory."""
    with connect(arguments) as (vkinfer, client):
        sessions = [load(vkinfer, client, operator) for operator in ("Neg", "Relu")]
        x, y = client.tensor(SHAPE), client.tensor(SHAPE)
        kinds = {kind: client.tensor(SHAPE, kind=kind) for kind in ("host", "shared", "device")}
        if "external_memory" in client.status()["device"]["features"]:
            kinds["exportable"] = client.tensor(SHAPE, exportable=True)
        for seed, (kind, between) in enumerate(kinds.items()):
            x.write(noise(seed))
            y.fill(np.nan)
            first = sessions[0].bind({"x": x}, {"y": between})
            second = sessions[1].bind({"x": between}, {"y": y})
            before = bytes_to_host(client)
            run_chain(first, second)
            moved = bytes_to_host(client) - before
            require_equal(y.read(), np.maximum(-noise(seed), 0), kind)
            if kind == "device" and moved:
                raise WrongResultError(f"{moved} bytes went to the host")
            yield Figure(f"{kind}: moved to the host", moved, "bytes")
            yield Figure(f"{kind}: both jobs", median_us(partial(run_chain, first, second)), "us")


def copies(arguments: Namespace) -> Iterator[Figure]:
    with connect(arguments) as (_, client):
        data = np.random.default_rng(0).integers(0, 2**63, COPY_BYTES // 8).view(np.uint8)
        path = [client.buffer(COPY_BYTES, kind) for kind in ("host", "device", "shared", "host")]
        path[0].write(data)
        for source, target in pairwise(path):
            target.fill(0xFF)
            rate = COPY_BYTES / median_us(partial(target.copy_from, source)) / 1e3
            yield Figure(f"{source.kind} to {target.kind}", rate, "GB/s")
        for buffer in path[2:]:
            with buffer.lock("r") as found:
                require_equal(found, data, f"the {buffer.kind} buffer")
        yield Figure("a fill of 4 bytes", median_us(partial(client.buffer(4).fill, 1)), "us")


def images(arguments: Namespace) -> Iterator[Figure]:
    """A job from one padded image to another, in each kind of memory."""
    with connect(arguments) as (vkinfer, client):
        session = load(vkinfer, client, "Relu")
        height, width = SHAPE[2:]
        for seed, kind in enumerate(("host", "shared", "device")):
            source = client.image("rgb8", width, height, kind, pitches=[3 * width + 5])
            target = client.image("bgr8", width, height, kind, pitches=[4 * width])
            pixels = np.random.default_rng(seed).integers(0, 256, source.shape, np.uint8)
            source.write(pixels)
            target.fill((1, 2, 3))
            job = session.bind({"x": source}, {"y": target})
            job.run()
            require_equal(target.read(), pixels[..., ::-1], kind)
            yield Figure(f"{kind}: a job", median_us(job.run), "us")


class CudaMemory(ctypes.Structure):
    """CUDA_EXTERNAL_MEMORY_HANDLE_DESC."""

    _fields_ = (
        ("type", ctypes.c_int),
        ("handle", ctypes.c_int64 * 2),
        ("size", ctypes.c_uint64),
        ("flags", ctypes.c_uint),
        ("reserved", ctypes.c_uint * 16),
    )


class CudaRange(ctypes.Structure):
    """CUDA_EXTERNAL_MEMORY_BUFFER_DESC."""

    _fields_ = (
        ("offset", ctypes.c_uint64),
        ("size", ctypes.c_uint64),
        ("flags", ctypes.c_uint),
        ("reserved", ctypes.c_uint * 16),
    )


class Cuda:
    """The driver's interface, with a context on the device of one UUID."""

    def __init__(self, uuid: bytes) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        count, context = ctypes.c_int(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGetCount", ctypes.byref(count))
        device = [self.uuid_of(index) for index in range(count.value)].index(uuid)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxSetCurrent", context)

    def call(self, name: str, *arguments: object) -> None:
        if result := getattr(self.library, name)(*arguments):
            raise RuntimeError(f"{name} gave the CUDA error {result}")

    def uuid_of(self, device: int) -> bytes:
        uuid = ctypes.create_string_buffer(16)
        self.call("cuDeviceGetUuid", uuid, device)
        return uuid.raw

    def map(self, memory: Any) -> ctypes.c_uint64:
        flags = CUDA_DEDICATED if memory.dedicated else 0
        described = CudaMemory(CUDA_OPAQUE_FD, (memory.fd, 0), memory.allocation_bytes, flags)
        imported, address = ctypes.c_void_p(), ctypes.c_uint64()
        whole = ctypes.byref(CudaRange(0, memory.nbytes))
        self.call("cuImportExternalMemory", ctypes.byref(imported), ctypes.byref(described))
        self.call("cuExternalMemoryGetMappedBuffer", ctypes.byref(address), imported, whole)
        return address

    def write(self, address: ctypes.c_uint64, array: Array) -> None:
        self.call("cuMemcpyHtoD_v2", address, array.ctypes, ctypes.c_size_t(array.nbytes))
        self.call("cuCtxSynchronize")

    def read(self, address: ctypes.c_uint64, array: Array) -> Array:
        self.call("cuMemcpyDtoH_v2", array.ctypes, address, ctypes.c_size_t(array.nbytes))
        return array


def cuda(arguments: Namespace) -> Iterator[Figure]:
    """CUDA writes a job's input and reads its output, both in the daemon's exported memory."""
    with connect(arguments) as (vkinfer, client):
        x, y = (client.tensor(SHAPE, exportable=True) for _ in range(2))
        job = load(vkinfer, client, "Neg").bind({"x": x}, {"y": y})
        memories = [tensor.buffer.export() for tensor in (x, y)]
        driver = Cuda(memories[0].device_uuid)
        source, target = map(driver.map, memories)
        for seed in range(REPEATS):
            poison, data = np.full(SHAPE, np.nan, np.float32), noise(seed)
            driver.write(target, poison)
            driver.write(source, data)
            job.run()
            require_equal(driver.read(target, poison), -data, f"run {seed}")
        yield Figure("runs that CUDA fed and read, all right", REPEATS)


PARTS: dict[str, Part] = {part.__name__: part for part in (chain, copies, images, cuda)}

if __name__ == "__main__":
    sys.exit(run_parts(PARTS, make_parser(__doc__, PARTS).parse_args()))
